"""The stages of a study's dvc.yaml, and which of them `dvc repro` would run. Nothing is written."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headwise.errors import HeadwiseError

CURRENT, WILL_RUN, MAY_RUN = "up to date", "will run", "may run"
DVC = "DVC itself"  # the name of its own work, in a list of stages
_COMMAND = re.compile(r"python pipeline/(\w+)\.py(?: ([\w-]+))?")
_NEVER_CHANGES = "ready.txt"  # of the taggers


@dataclass(frozen=True)
class Stage:
    name: str
    command: str
    script: str  # its name in pipeline/. A command of another form has none.
    run: str  # the script's argument, if it has one
    outs: tuple[Path, ...]
    needs: frozenset[str]  # the stages that write its inputs
    state: str


def read_stages(fingerprints: Path, fresh: Path) -> list[Stage]:
    """In the order in which they run. `fresh` holds what the first stage would now write to `fingerprints`."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.repo.reproduce import plan_repro

    stages: dict[str, Stage] = {}
    try:
        with Repo(".") as repo:
            graph = repo.index.graph
            for found in plan_repro(graph, list(repo.stage.load_all("dvc.yaml"))):
                if found.cmd:
                    before = [stages[each.addressing] for each in graph.successors(found) if each.cmd]
                    command = found.cmd if isinstance(found.cmd, str) else " && ".join(found.cmd)
                    known = _COMMAND.fullmatch(command)
                    script, run = known.groups("") if known else ("", "")
                    outs, needs = tuple(map(_path, found.outs)), frozenset(each.name for each in before)
                    state = _state(found, before, fingerprints.resolve(), fresh)
                    stages[found.addressing] = Stage(found.addressing, command, script, run, outs, needs, state)
    except DvcException as error:
        raise HeadwiseError(f"DVC cannot read this study: {error}") from None
    return list(stages.values())


def _path(file: Any) -> Path:
    return Path(file.fs_path).resolve()


def _state(stage: Any, before: list[Stage], fingerprints: Path, fresh: Path) -> str:
    def has_changed(dep: Any) -> bool:
        if not _path(dep).is_relative_to(fingerprints):
            return bool(dep.status())
        file = fresh / _path(dep).relative_to(fingerprints)
        return not file.is_file() or hashlib.md5(file.read_bytes()).hexdigest() != dep.hash_info.value

    def is_rewritten(dep: Path) -> bool:
        outs = (out for each in before if each.state != CURRENT for out in each.outs if out != fingerprints)
        return dep.name != _NEVER_CHANGES and any(dep.is_relative_to(out) or out.is_relative_to(dep) for out in outs)

    if stage.frozen:
        return CURRENT
    if stage.always_changed or stage.is_callback or stage.changed_stage():
        return WILL_RUN
    rewritten = [dep for dep in stage.deps if is_rewritten(_path(dep))]
    if any(out.status() for out in stage.outs) or any(has_changed(dep) for dep in stage.deps if dep not in rewritten):
        return WILL_RUN
    return MAY_RUN if rewritten else CURRENT
