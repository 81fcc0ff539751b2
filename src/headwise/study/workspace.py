"""Making a study's folder, switching its profile, and keeping data.dvc current."""

import difflib
import filecmp
import hashlib
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import headwise
from headwise.corpus.demo.generate import write_demo
from headwise.errors import HeadwiseError
from headwise.files import read_versioned, write_json
from headwise.study.requirements import requirements

_PLACEHOLDERS, PLACEHOLDERS_FORMAT = ".placeholders.json", 1
# What a killed process leaves beside its output must not count as a change of the folder that holds it.
# Nor may DVC read the dvc.yaml that an update has put aside.
_LEFTOVERS = "__pycache__\n.*.partial\n.*.old\n.*.unfinished\n.*.????????.lock\nstages.*.bak\n"
# Of the outputs, git holds the metrics and the plots' tables, so that a pull request shows how they changed.
_OUTPUTS = "/out/.*\n/out/*/*\n!/out/*/metrics/\n!/out/*/plots/\n"
_GITIGNORE = f"/.venv/\n/data\n{_OUTPUTS}/mlruns/*\n!/mlruns/README.md\n/mlflow.db\n/dvc_plots/\n/params.*.bak.yaml\n"
SHIPPED = Path("pipeline/shipped.yaml")  # This is the dvc.yaml that Headwise last gave the study, without any edits.
_RELEASED = ("78699acc6b8079b4", "56984b83fd71942f")  # The digests of dvc.yaml in the releases that wrote no such copy.


def template_folder() -> Path:
    """Find the files that a study starts from. They are in the package if it is installed, else in the repository."""
    package = Path(headwise.__file__).parent
    return package / "_study" if (package / "_study").is_dir() else package.parents[1]


def init_study(folder: Path) -> None:
    """Make a study of the demo profile in a new or empty folder, with git and DVC set up."""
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
    (folder / ".gitignore").write_text(_GITIGNORE + _LEFTOVERS)
    _write(folder, _own_files(folder))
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

    Profiles and sweeps are the user's settings, so only missing ones are added. Edits of dvc.yaml are kept.
    """
    if not all((folder / name).is_file() for name in ("dvc.yaml", "params.yaml", "pipeline/fingerprint.py")):
        raise HeadwiseError(f"{folder} is not a study. `headwise init DIR` makes one.")
    template, stages = template_folder(), _merged_stages(folder)

    def shipped(name: str) -> list[Path]:
        files = (file for file in sorted((template / name).rglob("*")) if "__pycache__" not in file.parts)
        return [file.relative_to(template) for file in files if file.is_file()]

    code = shipped("pipeline")
    added = [name for name in (*code, *shipped("profiles"), *shipped("sweeps")) if not (folder / name).exists()]
    replaced = [name for name in code if name not in added and not filecmp.cmp(template / name, folder / name, False)]
    backup = _first_free(folder, "stages.{}.bak")
    for source, target, names in ((folder, backup, replaced), (template, folder, replaced + added)):
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)
    written = [name.as_posix() for name in replaced + added]
    texts = {Path("dvc.yaml"): stages} | _own_files(folder)
    for ignore, wanted in ((".gitignore", _OUTPUTS + _LEFTOVERS), (".dvcignore", _LEFTOVERS)):
        lines = [line for line in _text(folder / ignore).splitlines() if line != "/out/"]
        texts[Path(ignore)] = "\n".join([*lines, *(line for line in wanted.splitlines() if line not in lines), ""])
    written += _write(folder, texts)
    lay_placeholders(folder)
    return written, backup if replaced else None


def _own_files(folder: Path) -> dict[Path, str]:
    """Give the texts by which a clone can repeat the study. A README or a workflow that is there already stays."""
    templates, python = Path(__file__).with_name("templates"), f"{sys.version_info.major}.{sys.version_info.minor}"
    once = {
        Path("README.md"): _text(templates / "README.md"),
        Path(".github/workflows/study.yml"): _text(templates / "workflow.yml").replace("PYTHON", python),
    }
    return {name: text for name, text in once.items() if not (folder / name).exists()} | {
        Path("requirements.txt"): requirements(_text(folder / "requirements.txt")),
        SHIPPED: _text(template_folder() / "dvc.yaml"),
    }


def _merged_stages(folder: Path) -> str:
    """Give this release's dvc.yaml with the user's edits. If git cannot merge the two, stop and show the difference."""
    own, base, new = folder / "dvc.yaml", folder / SHIPPED, template_folder() / "dvc.yaml"
    if _text(own) == _text(new) or hashlib.sha256(_text(own).encode()).hexdigest().startswith(_RELEASED):
        return _text(new)
    if base.is_file():
        merged = subprocess.run(
            ["git", "merge-file", "--stdout", own, base, new], capture_output=True, encoding="utf-8"
        )
        if not merged.returncode:
            return merged.stdout
    lines = (_text(file).splitlines(keepends=True) for file in (own, new))
    difference = "".join(difflib.unified_diff(next(lines), next(lines), "your dvc.yaml", "this release's"))
    shutil.copyfile(new, base)
    raise HeadwiseError(
        f"Your edits of dvc.yaml cannot be merged with this release's, so nothing was updated.\n{difference}\n"
        "Carry over the lines that you want, and run this again. It will then keep dvc.yaml as you leave it."
    )


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8") if file.is_file() else ""


def _write(folder: Path, texts: Mapping[Path, str]) -> list[str]:
    """Write the texts that differ from their files, and name those."""
    changed = [name for name, text in texts.items() if _text(folder / name) != text]
    for name in changed:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(texts[name], encoding="utf-8")
    return [name.as_posix() for name in changed]


def check_is_study(folder: Path) -> None:
    if not (folder / "dvc.yaml").is_file():
        raise HeadwiseError("This folder is not a study: it has no dvc.yaml. `headwise init DIR` makes one.")


def use_profile(name: str, study: Path = Path()) -> Path | None:
    """Write a profile to params.yaml. Return the copy of the old file, if it held edits."""
    check_is_study(study)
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


def lay_placeholders(study: Path) -> None:
    """Put empty folders in the place of what stages have yet to write, so that `dvc repro --dry` can list them.

    A dry run hashes each stage's dependencies, and stops at one that is missing. An empty folder has a hash, and git
    does not see it. If DVC cannot read the stages, nothing is laid, and its own commands will say why.
    """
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
        write_json(out / _PLACEHOLDERS, {"format": PLACEHOLDERS_FORMAT, "folders": names})
        for path in missing:
            path.mkdir()


def remove_placeholders(out: Path) -> None:
    """Remove those that are still empty. A real run starts with this."""
    if (out / _PLACEHOLDERS).exists():
        for name in reversed(read_versioned(out / _PLACEHOLDERS, PLACEHOLDERS_FORMAT)["folders"]):
            with suppress(OSError):
                (out / name).rmdir()
        (out / _PLACEHOLDERS).unlink()
