"""When a study repeats its costly stages, and whether their declared versions are still true."""

import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from ruamel.yaml import YAML
from safetensors.torch import load_file
from studies import edit, unpack

from headwise import stages
from headwise.corpus.splits import describe_splits
from headwise.errors import HeadwiseError
from headwise.study.training import train_seed
from headwise.study.versions import VERSIONS

PIPELINE = Path(__file__).parents[1] / "pipeline"
# The newest stored study, and the versions that made it.
RELEASE = "0.4.0"
STORED = {"prepare": 1, "train_taggers": 1, "training from scratch": 1, "fine-tuning": 1}
RAISE = "The results have changed. If that is meant, raise the version in study/versions.py."


@pytest.fixture(autouse=True)
def stored_study(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(RELEASE, tmp_path / "study"))


def fingerprints(scripts=PIPELINE):
    stages.write_fingerprints(stages.Study(), scripts)
    folder = Path("out/demo/fingerprints")
    return {file.relative_to(folder).as_posix()[:-4]: file.read_text() for file in folder.rglob("*.txt")}


def changed(before, after):
    return {name for name in before if after[name] != before[name]}


def assert_same_weights(today, stored, version):
    """A few weights may differ on another processor, since Adam magnifies the rounding in a gradient near 0."""
    moved = torch.cat([(today[name] - stored[name]).abs().flatten() > 1e-4 for name in stored])
    same = moved.float().mean() < 0.05
    assert same or VERSIONS[version] > STORED[version], RAISE


def test_prepare_gives_the_stored_splits():
    study = stages.Study()
    stored = describe_splits(study.splits)["data_hash"]
    stages.prepare(study)
    assert describe_splits(study.splits)["data_hash"] == stored or VERSIONS["prepare"] > STORED["prepare"], RAISE


def test_the_tagger_learns_the_stored_weights():
    import headwise.tagging.flair_tagger  # noqa: F401  (the stored file names its classes)

    def weights():
        return torch.load("out/demo/taggers/ner/model.pt", weights_only=False)["state_dict"]

    stored = weights()
    shutil.rmtree("out/demo/taggers")
    stages.train_taggers(stages.Study())
    assert_same_weights(weights(), stored, "train_taggers")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the stored weights are a processor's")
@pytest.mark.parametrize("name", ["copy", "mixed", "luong", "tuned"])
def test_a_model_learns_the_stored_weights(name, tmp_path):
    study = stages.Study()
    model = study.params.models[name]
    train_seed(study, model, 1, tmp_path / "today", tmp_path / "work")
    weights = [
        load_file(folder / "model.safetensors") for folder in (tmp_path / "today", study.model_folder(f"{name}-1"))
    ]
    assert_same_weights(*weights, "fine-tuning" if model.checkpoint else "training from scratch")


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_a_stored_study_has_the_fingerprints_that_dvc_recorded_for_its_costly_stages(release, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(release, tmp_path / release))
    fingerprints()
    locked = YAML().load(Path("dvc.lock"))["stages"]
    costly = [stage for name, stage in locked.items() if name.startswith(("prepare", "train"))]
    recorded = {each["path"]: each["md5"] for stage in costly for each in stage["deps"] if "finger" in each["path"]}
    assert len(recorded) == 7
    assert {path: hashlib.md5(Path(path).read_bytes()).hexdigest() for path in recorded} == recorded


def test_models_with_supervision_or_lora_have_the_fingerprints_that_0_4_0_wrote():
    supervised = {"training": {"supervision": [{"heads": ["cross.0.1"], "tag": "PER"}]}}
    edit(Path(), models={"copy": supervised, "tuned": {"lora": {}}})
    written = fingerprints()
    assert written["models/copy"] == "17769c3ed7242953  settings\n33dd03d241e7e219  tagging\n"
    assert "44c7bc294aacc432  lora code\n1ce64512b922ff61  settings\n" in written["models/tuned"]


@pytest.mark.parametrize(
    ("version", "repeated"),
    [
        ("prepare", {"prepare"}),
        ("train_taggers", {"train_taggers"}),
        ("training from scratch", {"models/copy", "models/mixed", "models/luong"}),
        ("fine-tuning", {"models/tuned"}),
    ],
)
def test_a_raised_version_repeats_its_own_stages(version, repeated, monkeypatch):
    before = fingerprints()
    monkeypatch.setitem(VERSIONS, version, VERSIONS[version] + 1)
    assert changed(before, fingerprints()) == repeated


def test_an_edited_script_trains_again_and_a_comment_does_not():
    before, script = fingerprints(Path("pipeline")), Path("pipeline/train.py")
    for addition, repeated in (("# A comment.", set()), ("SEED = 2", {"train"})):
        script.write_text(f"{script.read_text()}\n{addition}\n")
        assert changed(before, fingerprints(Path("pipeline"))) == repeated


def test_a_model_depends_on_its_prompts_its_tokenizer_and_an_adapters_base():
    files = {"prompt.txt": "{article}", "words/vocab.json": "{}", "whole/config.json": "{}"}
    for name, text in (files | {"adapter/adapter_config.json": '{"base_model_name_or_path": "./whole"}'}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    keys = {"checkpoint": "adapter", "prompt": "@prompt.txt", "tokenizer": "words"}
    edit(Path(), models={"tuned": keys}, pretrained={"given": keys})
    for name, text in files.items():
        before = fingerprints()
        Path(name).write_text(text + " ")
        assert changed(before, fingerprints()) == {"models/tuned", "pretrained/given"}


def test_a_setting_that_an_old_pipeline_would_not_notice_asks_for_the_update(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("0.3.0", tmp_path / "old"))
    edit(Path(), models={"tuned": {"dtype": "float16"}})
    with pytest.raises(HeadwiseError, match="init --update"):
        fingerprints(Path("pipeline"))
