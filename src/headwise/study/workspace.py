"""Making a study folder, switching its profile, and keeping data.dvc current."""

import filecmp
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import headwise
from headwise.corpus.demo.generate import write_demo
from headwise.errors import HeadwiseError
from headwise.study.placeholders import lay_placeholders

# What a killed process leaves beside its output must not count as a change of the folder that holds it.
# Nor may DVC read the dvc.yaml that an update has put aside.
_LEFTOVERS = "__pycache__\n.*.partial\n.*.old\n.*.unfinished\n.*.????????.lock\nstages.*.bak\n"
_GITIGNORE = f"/data\n/out/\n/mlruns/*\n!/mlruns/README.md\n/mlflow.db\n/dvc_plots/\n/params.*.bak.yaml\n{_LEFTOVERS}"


def template_folder() -> Path:
    """The files that a study starts from: inside the package when installed, else those of the repository."""
    package = Path(headwise.__file__).parent
    return package / "_study" if (package / "_study").is_dir() else package.parents[1]


def init_study(folder: Path) -> None:
    """A git and DVC repository with the pipeline, the profiles, the sweeps, the demo's settings and the demo corpus."""
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise HeadwiseError(f"{folder} exists and is not an empty folder. Name a new one.")
    if not shutil.which("git"):
        raise HeadwiseError("A study is a git repository, and git is not installed.")
    template = template_folder()
    (folder / "mlruns").mkdir(parents=True)
    for name in ("pipeline", "profiles", "sweeps"):
        shutil.copytree(template / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("dvc.yaml", "mlruns/README.md"):
        shutil.copyfile(template / name, folder / name)
    shutil.copyfile(template / "profiles/demo.yaml", folder / "params.yaml")
    (folder / ".gitignore").write_text(_GITIGNORE)
    _run(folder, "git", "init", "--quiet")
    _dvc(folder, "init")
    for option in ("core.analytics", "core.check_update"):
        _dvc(folder, "config", option, "false")
    (folder / ".dvcignore").write_text(_LEFTOVERS)
    write_demo(folder / "data")
    _dvc(folder, "add", "data")
    _run(folder, "git", "add", "--all")
    lay_placeholders(folder)


def update_study(folder: Path) -> tuple[list[str], Path | None]:
    """Give a study this release's stages. Return the files written, and the folder with those that they replaced.

    Profiles and sweeps are the user's settings, so only missing ones are added.
    """
    if not all((folder / name).is_file() for name in ("dvc.yaml", "params.yaml", "pipeline/fingerprint.py")):
        raise HeadwiseError(f"{folder} is not a study. `headwise init DIR` makes one.")
    template = template_folder()

    def shipped(name: str) -> list[Path]:
        files = (file for file in sorted((template / name).rglob("*")) if "__pycache__" not in file.parts)
        return [file.relative_to(template) for file in files if file.is_file()]

    code = [Path("dvc.yaml"), *shipped("pipeline")]
    added = [name for name in (*code, *shipped("profiles"), *shipped("sweeps")) if not (folder / name).exists()]
    replaced = [name for name in code if name not in added and not filecmp.cmp(template / name, folder / name, False)]
    backup = _first_free(folder, "stages.{}.bak")
    for source, target, names in ((folder, backup, replaced), (template, folder, replaced + added)):
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)
    written = [name.as_posix() for name in replaced + added]
    for file in (folder / ".gitignore", folder / ".dvcignore"):
        lines = file.read_text().splitlines() if file.exists() else []
        if missing := [line for line in _LEFTOVERS.splitlines() if line not in lines]:
            file.write_text("\n".join(lines + missing) + "\n")
            written.append(file.name)
    lay_placeholders(folder)
    return written, backup if replaced else None


def use_profile(name: str, study: Path = Path()) -> Path | None:
    """Write a profile to params.yaml. Return the copy of the old file, if it held edits."""
    if not (study / "dvc.yaml").is_file():
        raise HeadwiseError("This folder is not a study: it has no dvc.yaml. `headwise init DIR` makes one.")
    profiles = {file.stem: file.read_bytes() for file in sorted((study / "profiles").glob("*.yaml"))}
    if name not in profiles:
        raise HeadwiseError(f"There is no profile {name!r} in profiles/. Choose from: {', '.join(profiles)}.")
    params, backup = study / "params.yaml", None
    if params.exists() and params.read_bytes() not in profiles.values():
        backup = _first_free(study, "params.{}.bak.yaml")
        shutil.copyfile(params, backup)
    params.write_bytes(profiles[name])
    lay_placeholders(study)
    return backup


def version_corpus(folder: Path) -> bool:
    """Update data.dvc, if the folder is a study's corpus."""
    folder = folder.resolve()
    if folder.name != "data" or not all((folder.parent / name).exists() for name in ("data.dvc", ".dvc")):
        return False
    _dvc(folder.parent, "add", "data")
    lay_placeholders(folder.parent)
    return True


def reproduce(stage: str) -> None:
    """Bring a stage of the study in the working directory up to date. DVC's messages go to standard error."""
    dvc = ["dvc"] if shutil.which("dvc") else [sys.executable, "-m", "dvc"]
    if subprocess.run([*dvc, "repro", stage], stdout=2).returncode:
        raise HeadwiseError(f"`dvc repro {stage}` failed, as its message says.")


def _first_free(folder: Path, numbered: str) -> Path:
    return next(path for number in itertools.count(1) if not (path := folder / numbered.format(number)).exists())


def _dvc(folder: Path, *arguments: str) -> None:
    _run(folder, sys.executable, "-m", "dvc", *arguments)


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise HeadwiseError(f"`{' '.join(command)}` failed in {folder}:\n{done.stderr.strip()}")
