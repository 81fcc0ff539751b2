"""Empty folders in the place of what stages have yet to write, so that `dvc repro --dry` can list those stages.

A dry run runs nothing, but it hashes each stage's dependencies to look for the stage in the run cache, and stops at
one that is missing. An empty folder has a hash, is invisible to git, and can be removed without losing anything.
"""

import os
from contextlib import suppress
from pathlib import Path

from headwise.files import read_versioned, write_json

PLACEHOLDERS_FORMAT = 1
_LIST = ".placeholders.json"


def lay_placeholders(study: Path) -> None:
    """For the stages that params.yaml now asks for. If DVC cannot read those, its own commands will say why."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    remove_placeholders(out := study.resolve() / "out")
    needed = set[Path]()
    with suppress(DvcException), Repo(str(study.resolve())) as repo:
        needed = {Path(dep.fs_path) for stage in repo.index.stages for dep in stage.deps}
    paths = {each for path in needed for each in (path, *path.parents) if out in each.parents}
    if missing := sorted(path for path in paths if not os.path.lexists(path)):
        out.mkdir(exist_ok=True)
        names = [path.relative_to(out).as_posix() for path in missing]
        write_json(out / _LIST, {"format": PLACEHOLDERS_FORMAT, "folders": names})
        for path in missing:
            path.mkdir()


def remove_placeholders(out: Path) -> None:
    """Those that are still empty. A real run starts with this."""
    if (out / _LIST).exists():
        for name in reversed(read_versioned(out / _LIST, PLACEHOLDERS_FORMAT)["folders"]):
            with suppress(OSError):
                (out / name).rmdir()
        (out / _LIST).unlink()
