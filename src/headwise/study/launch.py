"""Start this script again as several processes under torchrun, on this host and on loopback."""

import os
import socket
import sys
import tempfile
import threading
from pathlib import Path

from filelock import FileLock

from headwise.errors import HeadwiseError
from headwise.jobs.torchrun import under_torchrun

HOST = "127.0.0.1"
_LAUNCHER_LOCK = "HEADWISE_LAUNCHER_LOCK"


def is_first_process() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"


def relaunch(processes: int) -> None:
    import torch
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    if 0 < (gpus := torch.cuda.device_count()) < processes:
        raise HeadwiseError(f"machines.processes is {processes}, but each needs a GPU and this host has {gpus}.")
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // processes)))
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo" if sys.platform == "linux" else "lo0")
    # torchrun's own store would listen on every interface. It joins one that already serves its port.
    door = socket.create_server((HOST, 0))
    port = door.getsockname()[1]
    store = torch.distributed.TCPStore(HOST, port, is_master=True, multi_tenant=True, master_listen_fd=door.detach())
    with tempfile.TemporaryDirectory() as folder, FileLock(lock := Path(folder, "launcher.lock")):
        os.environ[_LAUNCHER_LOCK] = str(lock)
        options = [f"--nproc-per-node={processes}", f"--master-addr={HOST}", f"--master-port={store.port}"]
        try:
            run.run(run.parse_args([*options, f"--log-dir={folder}", *sys.argv]))
        except ChildFailedError as error:
            rank, failure = error.get_first_failure()
            how = f"was ended by {failure.signal_name()}" if failure.exitcode < 0 else "failed, as its message says"
            raise HeadwiseError(f"Process {rank} of {processes} {how}.") from None
        except SignalException as error:
            raise HeadwiseError(f"Stopped by {error.sigval.name}.") from None


def end_with_launcher() -> None:
    """torchrun's processes outlive a kill -9, and would go on writing where the next run writes."""

    def watch(lock: str) -> None:
        try:
            FileLock(lock).acquire(poll_interval=0.2)
        finally:
            os._exit(1)

    if lock := os.environ.get(_LAUNCHER_LOCK):
        threading.Thread(target=watch, args=(lock,), daemon=True).start()
