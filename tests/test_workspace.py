"""What `headwise init` writes, and what `headwise init --update` keeps."""

import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
from dvc.repo import Repo
from packaging.requirements import Requirement
from studies import unpack

from headwise.errors import HeadwiseError
from headwise.study.requirements import requirements
from headwise.study.workspace import SHIPPED, update_study

ROOT = Path(__file__).parents[1]
TODAY = (ROOT / "dvc.yaml").read_text()
MINE = "  mine:\n    cmd: echo mine\n\n  prepare:\n"


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A study of an earlier release, whose report had no Data Docs."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "pipeline", "pipeline")
    shutil.copyfile(ROOT / "profiles/demo.yaml", "params.yaml")
    earlier = TODAY.replace("      - out/${profile}/validation\n", "")
    assert earlier != TODAY
    for file in (SHIPPED, Path("dvc.yaml")):
        file.write_text(earlier)
    return Path("dvc.yaml")


def test_an_update_keeps_the_users_stage_and_brings_the_releases_change(study):
    study.write_text(study.read_text().replace("  prepare:\n", MINE))
    Path("profiles").mkdir()
    mine = {"pipeline/fingerprint.py": "# edited", "profiles/demo.yaml": "x", ".dvcignore": "a", "README.md": "Ours."}
    for name, text in mine.items():
        Path(name).write_text(text)
    written, backup = update_study(Path())
    assert {"dvc.yaml", "pipeline/fingerprint.py", "sweeps/demo.yaml", "requirements.txt"} <= set(written)
    assert study.read_text() == TODAY.replace("  prepare:\n", MINE)
    assert [file.read_text() for file in backup.rglob("*.*")] == ["# edited"]
    assert (Path("profiles/demo.yaml").read_text(), Path("README.md").read_text()) == ("x", "Ours.")
    assert {"a", ".*.partial"} <= set(Path(".dvcignore").read_text().split())
    assert update_study(Path()) == ([], None)
    with Repo.init(no_scm=True) as repo:
        assert {stage.path for stage in repo.index.stages} == {str(study.resolve())}


@pytest.mark.parametrize("has_copy", [True, False])
def test_an_edit_that_cannot_be_merged_stops_the_update_and_is_shown(study, has_copy):
    edited = study.read_text().replace("plots: {cache: false}", "plots: {cache: true}")
    study.write_text(edited)
    Path("pipeline/tag.py").write_text("# edited")
    if not has_copy:
        SHIPPED.unlink()
    with pytest.raises(HeadwiseError, match=r"\n- .*cache: true}\n\+ .*/validation\n"):
        update_study(Path())
    assert (study.read_text(), Path("pipeline/tag.py").read_text()) == (edited, "# edited")
    assert "pipeline/tag.py" in update_study(Path())[0] and study.read_text() == edited


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_a_released_study_is_updated_and_git_then_holds_its_metrics_but_no_text(release, tmp_path):
    folder = unpack(release, tmp_path)
    (folder / ".gitignore").write_text("/data\n/out/\n")
    update_study(folder)
    assert (folder / "dvc.yaml").read_text() == TODAY
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    names = ["out/demo/metrics/copy-1.json", "out/demo/plots/loss.csv", "out/demo/audits/copy-1/articles.jsonl"]
    ignored = subprocess.run(["git", "check-ignore", *names], cwd=folder, capture_output=True, text=True).stdout
    assert ignored.split() == names[2:]


def test_the_requirements_are_the_installed_versions_and_keep_the_users_lines():
    lines = requirements("torch==1.0\n# ours\nour-package>=2\n").splitlines()
    assert lines[-2:] == ["# ours", "our-package>=2"]
    named = {each.name: each for each in map(Requirement, lines[1:-2])}
    assert len(named) == len(lines) - 3 and "pytest" not in named
    assert all(version(name) in named[name].specifier for name in ("torch", "transformers", "pydantic-core", "aiohttp"))
    assert named["headwise"].url.startswith("file://")
    assert requirements("\n".join(lines)).splitlines() == lines
