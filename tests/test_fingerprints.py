"""Which edits to Headwise repeat which stages."""

import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import tiny
from studies import edit

from headwise.errors import HeadwiseError
from headwise.study.digests.kept import SAME_RESULTS, SHIPPED_SCRIPTS
from headwise.study.digests.modules import imported_modules
from headwise.study.digests.parts import HUB_ATTENTION, NEVER, PARTS, reach
from headwise.study.digests.source import PACKAGE, Sources, within
from headwise.study.fingerprint import part_digest, script_digest, write_fingerprints
from headwise.study.runs import Study
from headwise.training.train import train_model

ROOT = Path(__file__).parents[1]
TRAINING = {"train", "fine-tuning"}
DOCSTRING = '"""For steps counted from 1.'


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(PACKAGE, tmp_path / "headwise", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def released_study(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/fixtures/study-0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path / "study", filter="data")
    monkeypatch.chdir(tmp_path / "study")


def replace(file, old, new):
    assert old in file.read_text(), file
    file.write_text(file.read_text().replace(old, new))


def changed(package, among=PARTS):
    sources = Sources(package)
    return {part for part in among if reach(part, sources).digest()[:16] != part_digest(part)}


def test_the_table_of_code_that_gives_the_released_results_is_current():
    """If this fails, see "Changing code that training reaches" in docs/development.md."""
    assert {part: part_digest(part) for part in SAME_RESULTS} == SAME_RESULTS
    for stage, known in SHIPPED_SCRIPTS.items():
        assert script_digest(ROOT / f"pipeline/{stage}.py") in known


def test_edits_that_cannot_change_weights_change_no_digest(package):
    for file, old, new in (
        ("training/schedule.py", DOCSTRING, '# A comment.\n    """Other words.'),
        ("training/schedule.py", "width: int) -> float", "width: float) -> 'float'"),
        ("training/schedule.py", "    warmup =", "    if step < 0:\n        raise ValueError('New.')\n    warmup ="),
        ("training/census.py", "There are no", "Found no"),
        ("training/trainer.py", "may be many times as fast", "is faster"),
        ("training/train.py", "def _write_curves", "def unused():\n    return 1\n\n\ndef _write_curves"),
        ("config/params.py", "resamples: ", "draws: "),
        ("models/word/beam.py", "def beam_search", "@staticmethod\ndef beam_search"),
        ("console.py", "= 30", "= 31"),
    ):
        replace(package / file, old, new)
    (package / "text").rename(package / "prose")
    for file in package.rglob("*.py"):
        file.write_text(file.read_text().replace("headwise.text.", "headwise.prose."))
    shutil.rmtree(package / "report")
    assert changed(package) == set()
    (package / "models/hub/attention.py").write_text("")
    assert changed(package, [*TRAINING, "teacher"]) == {"teacher"}


@pytest.mark.parametrize(
    ("file", "old", "new", "parts"),
    [
        ("training/schedule.py", "width**-0.5", "width**-0.6", TRAINING),
        ("training/trainer.py", "from torch.utils.data import", "from elsewhere import", TRAINING),
        ("config/models.py", "= 0.998", "= 0.99", TRAINING),
        ("models/word/scores.py", 'name="cosine"', 'name="cos"', {"train"}),
        ("models/word/base.py", "xavier_uniform_", "xavier_normal_", {"train"}),
        ("models/hub/summarizer.py", "ids(articles, max_words,", "ids(articles, max_words - 1,", {"fine-tuning"}),
        ("training/losses.py", "[:, 1:], (0, 1)", "[:, 2:], (0, 2)", {"fine-tuning"}),
        ("training/lora.py", "manual_seed(seed)", "manual_seed(0)", {"lora"}),
        ("tagging/flair_embeddings.py", "= 0.15", "= 0.2", {"train_taggers"}),
    ],
)
def test_an_edit_that_changes_weights_changes_their_digest_alone(package, file, old, new, parts):
    replace(package / file, old, new)
    assert changed(package, [*TRAINING, "lora", "train_taggers"]) == parts


@pytest.mark.parametrize("name", ["mixed", "luong", "tuned"])
def test_all_that_runs_in_a_training_is_in_its_digest_or_set_apart_by_name(released_study, demo, tmp_path, name):
    settings = Study().params.models[name]
    ran, rows = set(), tiny.rows(demo, "validation")[:4]

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("headwise."):
            ran.add((named(frame), named(frame.f_back)))

    def named(frame):
        return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname.split('.<')[0]}"

    train_model(settings, rows, rows, tmp_path / "imports", seed=1, max_words=20)
    sys.setprofile(note)
    try:
        train_model(settings, rows, rows, tmp_path / "model", seed=1, max_words=20)
    finally:
        sys.setprofile(None)
    sources = Sources()
    found = {each for part in (TRAINING if settings.checkpoint else ["train"]) for each in reach(part, sources).digests}
    apart = (*NEVER, *HUB_ATTENTION)
    missed = {each for each, caller in ran if each not in found and caller in found and "__create_fn__" not in each}
    assert len(ran) > 50
    named_apart = {each for each in missed if any(f"*.{word}" in apart for word in each.split("."))}
    assert {each for each in missed - named_apart if not within(each, apart)} == set()


def test_other_stages_follow_old_paths_and_code_that_is_found_by_name(package, released_study):
    (package / "metrics/families/new.py").write_text("NEW = 1")
    (package / "jobs/new/templates").mkdir(parents=True)
    for name in ("__init__", "found", "unused"):
        (package / f"jobs/new/{name}.py").write_text("NEW = 1")
    with (package / "jobs/audit/run.py").open("a") as file:
        file.write("from importlib import import_module\nimport_module(f'headwise.jobs.{job}.found')\n")
    for script in (Path("pipeline/audit.py"), ROOT / "pipeline/audit.py"):
        found = {name.removeprefix("headwise.") for name in imported_modules(script, Sources(package))}
        assert {"jobs.audit.run", "metrics.families.new", "jobs.new.found", "jobs.new/templates"} <= found
        assert not found & {"jobs.new.unused", "training.train", "study.steps.train"}


def test_stage_scripts_import_one_module():
    for script in (ROOT / "pipeline").glob("*.py"):
        assert {line.split()[1] for line in script.read_text().splitlines() if "from headwise" in line} == {
            "headwise.stages"
        }


def test_a_model_that_learns_from_tags_has_the_list_that_the_release_wrote(released_study):
    edit(Path(), models={"copy": {"training": {"supervision": [{"heads": ["cross.0.1"], "tag": "PER"}]}}})
    for scripts in (Path("pipeline"), ROOT / "pipeline"):
        write_fingerprints(Study(), scripts)
        listed = Path("out/demo/fingerprints/models/copy.txt").read_text()
        assert listed == "17769c3ed7242953  settings\n33dd03d241e7e219  tagging\n"


def test_an_edited_script_trains_again_unless_only_its_words_changed(released_study):
    listed, script = Path("out/demo/fingerprints/train.txt"), Path("pipeline/train.py")
    before = listed.read_text()
    for old, new, same in (("Train one", "Fit one", True), ("seed=run.seed", "seed=run.seed + 1", False)):
        replace(script, old, new)
        write_fingerprints(Study(), Path("pipeline"))
        assert (listed.read_text() == before) == same


def test_a_model_depends_on_its_prompts_its_tokenizer_and_an_adapters_base(released_study):
    def lists():
        write_fingerprints(Study(), Path("pipeline"))
        return {file.stem: file.read_text() for file in Path("out/demo/fingerprints").glob("[mp]*/*.txt")}

    released = {file.stem: file.read_text() for file in Path("out/demo/fingerprints/models").iterdir()}
    assert lists() == released
    files = {"prompt.txt": "{article}", "words/vocab.json": "{}", "whole/config.json": "{}"}
    for name, text in (files | {"adapter/adapter_config.json": '{"base_model_name_or_path": "./whole"}'}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    keys = {"checkpoint": "adapter", "prompt": "@prompt.txt", "tokenizer": "words"}
    edit(Path(), models={"tuned": keys}, pretrained={"given": keys})
    for name in files:
        before = lists()
        Path(name).write_text(files[name] + " ")
        assert {name for name, listed in lists().items() if listed != before[name]} == {"tuned", "given"}
    edit(Path(), models={"tuned": {"dtype": "float16"}})
    with pytest.raises(HeadwiseError, match="init --update"):
        lists()
