"""Run a command in this kit's study. The first call unpacks the kit, and later ones go on where it stopped.

python3 gpu-kit.zip dvc repro

The work lies in the folder $HEADWISE_KIT, or else in a temporary one. The command finds that folder in $KIT.
"""

# This file is the kit's __main__.py. It starts before anything is unpacked, so it needs only the standard library.
import bz2
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAMS = {"python": "", "dvc": "-m dvc", "headwise": "-m headwise"}


def main() -> None:
    archive, command = Path(sys.argv[0]), sys.argv[1:]
    if not command:
        sys.exit(__doc__)
    if (python := zipfile.Path(archive, "python.txt").read_text()) != "{}.{}".format(*sys.version_info):
        sys.exit(f"This kit's wheels are for Python {python}. Pack it again with this host's --python.")
    work = os.environ.get("HEADWISE_KIT") or Path(tempfile.gettempdir(), f"headwise-gpu-{os.getuid()}")
    kit = unpack(archive, Path(work).resolve())
    os.environ.update(
        KIT=str(kit),
        PATH=f"{kit / 'bin'}:{os.environ['PATH']}",
        PYTHONPATH=":".join(str(kit / name) for name in ("src", "site", "benchmarks/gpu_kit")),
        HEADWISE_CACHE=str(kit / "cache"),  # The stand-in's labels must not be taken for a real tagger's.
        HF_HUB_OFFLINE="1",
    )
    os.chdir(kit / "study")
    os.execvp(command[0], command)


def unpack(archive: Path, work: Path) -> Path:
    """Unpack into a folder that is named by the kit's digest, so that another kit never resumes this one's work."""
    if (kit := work / hashlib.sha256(archive.read_bytes()).hexdigest()[:16]).exists():
        return kit
    shutil.rmtree(partial := kit.with_suffix(".partial"), ignore_errors=True)
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(partial)
    for file in partial.glob("*.tar.xz"):
        with tarfile.open(file) as files:
            files.extractall(partial, filter="data")
    for name in ("bin", "study/data", "study/.dvc"):
        (partial / name).mkdir()
    with ThreadPoolExecutor() as pool:
        for split in ("train", "validation", "test"):
            parts = pool.map(bz2.decompress, map(Path.read_bytes, sorted(partial.glob(f"{split}/*"))))
            (partial / f"study/data/{split}.jsonl").write_bytes(b"".join(parts))
    (partial / "study/.dvc/config").write_text("[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n")
    for name, module in PROGRAMS.items():
        (program := partial / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {module} "$@"\n')
        program.chmod(0o755)
    subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", "src", "site"], cwd=partial, capture_output=True)
    return partial.rename(kit)


if __name__ == "__main__":
    main()
