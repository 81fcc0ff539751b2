"""Making a study folder, switching its profile, and keeping data.dvc current."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import headwise
from headwise.corpus.demo.generate import write_demo
from headwise.errors import HeadwiseError

_GITIGNORE = "/data\n/out/\n/mlruns/*\n!/mlruns/README.md\n/mlflow.db\n/dvc_plots/\n/params.*.bak.yaml\n__pycache__/\n"


def template_folder() -> Path:
    """The files that a study starts from: inside the package when installed, else those of the repository."""
    package = Path(headwise.__file__).parent
    return package / "_study" if (package / "_study").is_dir() else package.parents[1]


def init_study(folder: Path) -> None:
    """A git and DVC repository with the pipeline, the profiles, the demo's settings and the demo corpus."""
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise HeadwiseError(f"{folder} exists and is not an empty folder. Name a new one.")
    if not shutil.which("git"):
        raise HeadwiseError("A study is a git repository, and git is not installed.")
    template = template_folder()
    (folder / "mlruns").mkdir(parents=True)
    for name in ("pipeline", "profiles"):
        shutil.copytree(template / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("dvc.yaml", "mlruns/README.md"):
        shutil.copyfile(template / name, folder / name)
    shutil.copyfile(template / "profiles/demo.yaml", folder / "params.yaml")
    (folder / ".gitignore").write_text(_GITIGNORE)
    _run(folder, "git", "init", "--quiet")
    _dvc(folder, "init")
    for option in ("core.analytics", "core.check_update"):
        _dvc(folder, "config", option, "false")
    (folder / ".dvcignore").write_text("__pycache__\n")
    write_demo(folder / "data")
    _dvc(folder, "add", "data")
    _run(folder, "git", "add", "--all")


def use_profile(name: str, study: Path = Path()) -> Path | None:
    """Write a profile to params.yaml. Return the copy of the old file, if it held edits."""
    if not (study / "dvc.yaml").is_file():
        raise HeadwiseError("This folder is not a study: it has no dvc.yaml. `headwise init DIR` makes one.")
    profiles = {file.stem: file.read_bytes() for file in sorted((study / "profiles").glob("*.yaml"))}
    if name not in profiles:
        raise HeadwiseError(f"There is no profile {name!r} in profiles/. Choose from: {', '.join(profiles)}.")
    params, backup = study / "params.yaml", None
    if params.exists() and params.read_bytes() not in profiles.values():
        names = (study / f"params.{number}.bak.yaml" for number in itertools.count(1))
        backup = next(file for file in names if not file.exists())
        shutil.copyfile(params, backup)
    params.write_bytes(profiles[name])
    return backup


def version_corpus(folder: Path) -> bool:
    """Update data.dvc, if the folder is a study's corpus."""
    folder = folder.resolve()
    if folder.name != "data" or not all((folder.parent / name).exists() for name in ("data.dvc", ".dvc")):
        return False
    _dvc(folder.parent, "add", "data")
    return True


def _dvc(folder: Path, *arguments: str) -> None:
    _run(folder, sys.executable, "-m", "dvc", *arguments)


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise HeadwiseError(f"`{' '.join(command)}` failed in {folder}:\n{done.stderr.strip()}")
