"""Release 0.3.0's folders have no list of their files. They open, are replaced, and are named when damaged."""

import json
import re
import runpy
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from tiny import compare

import headwise
from headwise.errors import HeadwiseError
from headwise.jobs.attack.replay import saved_attack
from headwise.jobs.audit import run as auditing
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import Comparison
from headwise.jobs.intervene.report import InterventionResults
from headwise.results.ownership import write_list
from headwise.results.staging import claimed
from headwise.results.stored import read_curves
from headwise.study.report_tables import Published
from headwise.study.runs import Study

ROOT, OUT = Path(__file__).parents[1], Path("out/demo")
AUDIT, MODEL, INTERVENED = (OUT / kind / "copy-1" for kind in ("audits", "models", "interventions"))
HOLDS = {
    AUDIT: "audits",
    MODEL: "models",
    OUT / "models/tuned-1": "models",
    INTERVENED: "interventions",
    OUT / "comparison": "comparisons",
    OUT / "splits": "splits",
    OUT / "tags": "tags",
    OUT / "taggers": "taggers",
    OUT / "sweeps/sweep/results": "sweep results",
    Path("tables"): Published.WHAT,
}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(ROOT / "tests/fixtures/study-0.3.0.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return folder


@pytest.fixture(autouse=True)
def released_study(unpacked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "study"))


def stage(script, *arguments):
    runpy.run_path(str(script))["main"](Study(), *arguments)


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_its_folders_open():
    audit = Audit(AUDIT)
    # Four articles; one layer of two heads, in the encoder, the decoder and between them.
    assert (len(audit.heads), len(audit.scores), len(audit.norm_weighted.heads)) == (6, 24, 6)
    assert len(InterventionResults(INTERVENED).tables["verdicts"]) == 6
    for found in (Comparison(OUT / "comparison"), Published(Path("tables"))):
        assert found.tables["runs"]["run"].tolist() == ["copy-1", "mixed-1", "luong-1", "tuned-1"]


def test_each_folder_is_known_by_its_exact_file_names():
    for folder, holds in HOLDS.items():
        with claimed(folder, holds):
            (folder / "figures").mkdir(exist_ok=True)
            (folder / "figures/mine.svg").write_text("mine")
        with pytest.raises(HeadwiseError, match=r"holds figures/mine.svg, [^.]*\. Move"), claimed(folder, holds):
            pass


def test_the_splits_keep_their_bytes():
    before, beside = contents(OUT / "splits"), set(OUT.iterdir())
    stage(ROOT / "pipeline/prepare.py")
    assert contents(OUT / "splits") == before
    assert set(OUT.iterdir()) == beside


def test_its_audit_is_replaced_whatever_happens_meanwhile(monkeypatch, no_pages):
    before, record_scores = contents(AUDIT), auditing.record_scores

    def meanwhile(*arguments):
        (AUDIT / "norm/mine.txt").write_text("mine")
        with ThreadPoolExecutor() as other, pytest.raises(HeadwiseError, match="Another Headwise command"):
            other.submit(headwise.audit, MODEL, "data", AUDIT, limit=1, norm_weighted=True).result()
        return record_scores(*arguments)

    monkeypatch.setattr(auditing, "record_scores", meanwhile)
    stage(ROOT / "pipeline/audit.py", "copy-1")
    assert (AUDIT / "norm/mine.txt").read_text() == "mine"
    listed = json.loads((AUDIT / ".headwise-files.json").read_text())["files"]
    assert set(listed) == {name for name in before if "figures/" not in name and not name.endswith("report.html")}
    assert contents(AUDIT.with_name(".copy-1.earlier-1.old")) == before  # an edit to one of these could not be seen
    with pytest.raises(HeadwiseError, match="holds norm/mine.txt"):
        stage(ROOT / "pipeline/audit.py", "copy-1")

    scores = bytearray((AUDIT / "scores.parquet").read_bytes())
    scores[scores.index(Audit(AUDIT).scores["entropy"].dropna().to_numpy()[:1].tobytes())] ^= 1
    (AUDIT / "scores.parquet").write_bytes(scores)
    with pytest.raises(HeadwiseError, match="scores.parquet cannot be read"):
        _ = Audit(AUDIT).scores


def test_its_other_results_are_replaced(monkeypatch):
    monkeypatch.setattr("headwise.jobs.runner.write_report", lambda *_: None)
    folders = (OUT / "comparison", OUT / "interventions/mixed-1")
    runs = Comparison(OUT / "comparison").tables["runs"].filter(regex="(?<!_low)(?<!_high)$")
    stage(ROOT / "pipeline/compare.py")
    stage(ROOT / "pipeline/intervene.py", "mixed-1")
    again, untested = Comparison(OUT / "comparison").tables["runs"][list(runs)], ["pos_heads", "entity_heads"]
    assert again[untested].isna().all(axis=None)  # four articles are too few for a count
    pd.testing.assert_frame_equal(again.drop(columns=untested), runs.drop(columns=untested))
    assert all((folder / ".headwise-files.json").exists() for folder in folders)


DAMAGE = {
    "empty": lambda data: b"",
    "cut in half": lambda data: data[: len(data) // 2],
    "last bytes lost": lambda data: data[:-4],
    "last line lost": lambda data: b"".join(data.splitlines(keepends=True)[:-1]),
    "zeros": lambda data: bytes(len(data)),
    "other JSON": lambda data: b'{"format": 1}\n',
}


def is_named_however_damaged(file, read):
    whole = file.read_bytes()
    for damage in DAMAGE.values():
        file.write_bytes(damage(whole))
        with pytest.raises(HeadwiseError, match=re.escape(file.name)):
            read()


@pytest.mark.parametrize("name", ["run.json", "heads.csv", "scores.parquet", "articles.jsonl", "rows.npz"])
def test_compare_names_a_damaged_file(name):
    is_named_however_damaged(AUDIT / name, lambda: compare([AUDIT, OUT / "audits/mixed-1"], Path("new")))
    assert not Path("new").exists()


@pytest.mark.parametrize("name", ["run.json", "heads.csv"])
def test_ablate_names_a_damaged_file_of_its_audit(name):
    is_named_however_damaged(AUDIT / name, lambda: headwise.ablate(str(MODEL), "data", Path("new"), audit=AUDIT))


@pytest.mark.parametrize("name", ["run.json", "attack.csv", "attack.npz"])
def test_a_replay_names_a_damaged_file(name):
    (row,) = InterventionResults(INTERVENED).table("attack")
    is_named_however_damaged(INTERVENED / name, lambda: saved_attack(INTERVENED, row["id"], row["name"]))


def test_with_a_list_any_change_to_a_table_is_named():
    for folder, read in (
        (MODEL, lambda: read_curves(MODEL / "curves.csv")),
        (Path("tables"), lambda: Published(Path("tables")).tables),
    ):
        write_list(folder, HOLDS[folder])
        is_named_however_damaged(min(folder.glob("*.csv")), read)


def test_heads_may_be_sorted_and_given_roles_but_not_repeated(capsys):
    write_list(AUDIT, "audits")
    heads = pd.read_csv(file := AUDIT / "heads.csv").assign(role=list("abcdef"))
    heads[::-1].to_csv(file, index=False)
    assert Audit(AUDIT).heads["role"].tolist() == list("abcdef")
    assert "heads.csv has changed since Headwise wrote it" in capsys.readouterr().err
    heads.iloc[[0, 0, 2, 3, 4, 5]].to_csv(file, index=False)
    with pytest.raises(HeadwiseError, match="heads.csv .* lacks the head encoder.0.1"):
        _ = Audit(AUDIT).heads
