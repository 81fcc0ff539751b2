"""Accidents at exact moments, for the processes that `studies.rigged` starts."""

import functools
import json
import os
import pkgutil
import signal
import time
from pathlib import Path


def before(name, action, call=1):
    """Run `action` before the given call of `module:function` or `module:Class.method`."""
    owner, attribute = name.rsplit("." if "." in name.split(":")[1] else ":", 1)
    owner, calls = pkgutil.resolve_name(owner), []
    original = getattr(owner, attribute)

    @functools.wraps(original)
    def hooked(*arguments, **options):
        calls.append(None)
        if len(calls) == call:
            action()
        return original(*arguments, **options)

    setattr(owner, attribute, hooked)


def kill():
    """kill -9 this stage, and the `dvc repro` that runs it, which its study's lock file names."""
    locks = Path(".dvc/tmp/rwlock")
    for pid in {each["pid"] for each in json.loads(locks.read_text())["write"].values()} if locks.exists() else ():
        os.kill(pid, signal.SIGKILL)
    kill_self()


def kill_self():
    print("killed on purpose", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def pause(marker):
    """Write this process's id, and wait until the file is gone."""
    Path(f"{marker}.new").write_text(str(os.getpid()))
    Path(f"{marker}.new").replace(marker)
    while Path(marker).exists():
        time.sleep(0.05)
