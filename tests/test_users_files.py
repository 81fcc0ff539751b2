"""A folder is replaced by one command at a time, and a user's files outlive that."""

import hashlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from headwise.corpus import store
from headwise.corpus.demo.generate import write_demo
from headwise.errors import HeadwiseError
from headwise.results.staging import claimed, staged_folder
from headwise.study.report_tables import publish_results

LIST = ".headwise-files.json"
NAMES = ("heads.csv", "figures/a.svg", "norm/figures/a.svg")


def save(file, text="mine"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def write(out, text, names=NAMES, holds="audits"):
    with staged_folder(out, holds) as folder:
        for name in names:
            save(folder / name, text)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != LIST)
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


@pytest.fixture
def out(tmp_path):
    write(tmp_path / "A", "old")
    return tmp_path / "A"


def test_what_headwise_wrote_is_listed_and_replaced(out):
    files = dict.fromkeys(NAMES, hashlib.sha256(b"old").hexdigest())
    assert json.loads((out / LIST).read_text()) == {"format": 1, "holds": "audits", "files": files}
    (out / "figures/a.svg").unlink()
    write(out, "new", ["heads.csv"])
    assert contents(out.parent) == {"A/heads.csv": "new"}


@pytest.mark.parametrize("name", [*NAMES, "notes.txt", "figures/mine.svg", "norm/x/y/mine.csv", ".hidden"])
def test_a_foreign_or_changed_file_stops_the_command_at_its_start(out, name):
    save(out / name)
    with pytest.raises(HeadwiseError, match=f"holds {name}, which {'has changed' if name in NAMES else 'is no part'}"):
        write(out, "new")
    assert contents(out) == dict.fromkeys(NAMES, "old") | {name: "mine"}


def test_files_saved_during_the_run_are_kept_and_stay_the_users(out, capsys):
    with claimed(out, "audits"):
        for name in ("heads.csv", "figures/mine.svg", "extra/inside.txt"):
            save(out / name)
        write(out, "new", [*NAMES, "extra"])
    mine = ("heads.kept-1.csv", "figures/mine.svg", "extra.kept-1/inside.txt")
    assert contents(out) == dict.fromkeys([*NAMES, "extra"], "new") | dict.fromkeys(mine, "mine")
    assert "heads.csv (now heads.kept-1.csv)" in capsys.readouterr().err
    with pytest.raises(HeadwiseError, match="figures/mine.svg"):
        write(out, "newer")


def test_a_link_is_kept_and_not_followed(out, tmp_path):
    save(tmp_path / "paper/draft.tex")
    with claimed(out, "audits"):
        (out / "paper").symlink_to(tmp_path / "paper")
        write(out, "new")
    assert (out / "paper").is_symlink() and contents(tmp_path / "paper") == {"draft.tex": "mine"}


def test_another_kind_a_part_and_an_input_are_not_replaced(out):
    with pytest.raises(HeadwiseError, match="no part of earlier comparisons"):
        write(out, "new", holds="comparisons")
    with pytest.raises(HeadwiseError, match="is part of the results in"):
        write(out / "norm", "new")
    with pytest.raises(HeadwiseError, match="is read by this command"), claimed(out, "audits", [out / "heads.csv"]):
        pass
    assert contents(out) == dict.fromkeys(NAMES, "old")


@pytest.mark.parametrize(
    ("text", "message"), [("{", "is damaged"), ("[]", "is damaged"), ('{"format": 2}', "has format 2")]
)
def test_a_list_that_cannot_be_read_is_named(out, text, message):
    (out / LIST).write_text(text)
    with pytest.raises(HeadwiseError, match=f"{LIST}.* {message}"):
        write(out, "new")


@pytest.mark.parametrize("second", ["A", "link", "A/inside", "."])
def test_a_second_command_is_refused_and_the_first_ends_well(out, second):
    (out.parent / "link").symlink_to(out)
    with claimed(out, "audits"), ThreadPoolExecutor() as other:
        with pytest.raises(HeadwiseError, match="Another Headwise command is writing"):
            other.submit(write, out.parent / second, "second").result()
        other.submit(write, out.with_name("B"), "beside").result()
        write(out, "first")
    assert contents(out) == dict.fromkeys(NAMES, "first")


KILLED = """
import os, pathlib
from headwise.results import staging
staging.carry_over = lambda *arguments: os.kill(os.getpid(), 9)
with staging.staged_folder(pathlib.Path("A"), "audits") as folder:
    pathlib.Path("A/mine.txt").write_text("mine")
    (folder / "heads.csv").write_text("new")
"""


def test_a_kill_after_the_swap_frees_the_lock_and_loses_no_file(out):
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=out.parent).returncode == -9
    with pytest.raises(HeadwiseError, match="holds mine.txt"):
        write(out, "newer")
    assert contents(out.parent) == {"A/heads.csv": "new", "A/mine.txt": "mine"}


@pytest.mark.parametrize("replace", [False, True])
def test_a_file_saved_during_an_import_is_kept(tmp_path, monkeypatch, replace):
    write_demo(data := tmp_path / "data", sizes={"test": 1})
    if replace:
        save(data / "before.txt")
    save(source := tmp_path / "news.jsonl", '{"article": "Rain fell all day.", "summary": "Rain."}\n')
    write_manifest = store.write_manifest

    def meanwhile(*arguments, **facts):
        save(data / "during.txt")
        return write_manifest(*arguments, **facts)

    monkeypatch.setattr(store, "write_manifest", meanwhile)
    store.import_corpus(source, data, replace=replace)
    assert set(contents(data)) == {"corpus.json", "train.jsonl", "validation.jsonl", "test.jsonl", "during.txt"}


def test_an_edited_demo_corpus_is_not_replaced(demo, tmp_path):
    save(Path(shutil.copytree(demo, tmp_path / "data"), "test.jsonl"))
    with pytest.raises(HeadwiseError, match="other than the demo corpus: test.jsonl"):
        write_demo(tmp_path / "data")


def test_published_results_replace_no_other_table(tmp_path):
    file, results = tmp_path / "results.csv", pd.DataFrame({"model": ["copy"], "seed": [1], "rouge1": [30]})
    file.write_text("model,seed,rouge1\nold,2,20\n")
    publish_results(results, file)
    assert file.read_text() == "model,seed,rouge1\ncopy,1,30\n"
    file.write_text("model,seed,rouge1,my notes\n")
    with pytest.raises(HeadwiseError, match="results.csv has other columns"):
        publish_results(results, file)
