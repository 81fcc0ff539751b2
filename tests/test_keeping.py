"""Weights that are kept along the way, and the clock of a training that was stopped."""

import time

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from test_fine_tuning import ON_THE_CPU, PROMPT, adapter, same
from test_fine_tuning import train as fine_tune
from test_training import train
from transformers import TrainerCallback

from headwise.config import Training, validated
from headwise.errors import HeadwiseError
from headwise.models.loading import load_model


class Watch(TrainerCallback):
    """Copies the weights at each step, and stops at one."""

    def __init__(self, stop=None):
        self.stop, self.weights = stop, {}

    def on_step_end(self, args, state, control, model, **_):
        self.weights[state.global_step] = {name: each.cpu().clone() for name, each in model.state_dict().items()}
        if state.global_step == self.stop:
            raise KeyboardInterrupt

    on_train_begin = on_step_end


def kept(folder):
    return {int(each.name.split("-")[1]): each for each in folder.glob("checkpoint-*")}


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def plain(demo, tmp_path_factory):
    """Seven steps with dropout, which keep nothing."""
    folder, watch = tmp_path_factory.mktemp("plain") / "m", Watch()
    train(demo, folder, steps=7, validate_every=2, options={"callbacks": [watch]})
    return folder, watch.weights


@ON_THE_CPU
@pytest.mark.parametrize(("damaged", "said"), [(None, "Resuming at step 4"), (3, "Resuming at step 2")])
def test_a_stopped_training_keeps_the_weights_of_each_step_and_ends_as_one_that_keeps_none(
    demo, plain, tmp_path, capsys, damaged, said
):
    out, work, settings = tmp_path / "m", tmp_path / "work", {"steps": 7, "validate_every": 2, "keep_every": 3}
    with pytest.raises(KeyboardInterrupt):
        train(demo, out, **settings, options={"work": work, "callbacks": [Watch(stop=6)]})
    if damaged:
        file = work / f"kept/checkpoint-{damaged}/model.safetensors"
        file.write_bytes(file.read_bytes()[:-10])
    train(demo, out, **settings, options={"work": work})
    assert said in capsys.readouterr().err
    assert sorted(kept(out)) == [0, 3, 6, 7] and not kept(plain[0]) and not work.exists()
    for step, folder in kept(out).items():
        assert same({name: each.cpu() for name, each in load_model(folder).model.state_dict().items()}, plain[1][step])
    assert same(weights(out), weights(plain[0]))


@ON_THE_CPU
def test_lora_keeps_adapters_that_start_as_the_base_and_have_the_prompt(language_model, tmp_path):
    keys = {"prompt": PROMPT, "lora": {"rank": 2, "dropout": 0.1}}
    fine_tune(language_model, tmp_path / "plain", **keys)
    best = fine_tune(language_model, tmp_path / "m", training={"keep_every": 2}, **keys)["best_step"]
    assert same(adapter(tmp_path / "plain"), adapter(tmp_path / "m"))
    assert same(adapter(tmp_path / "m"), adapter(kept(tmp_path / "m")[best]))
    start = load_model(tmp_path / "m/checkpoint-0")
    assert same(start.model.state_dict(), load_model(language_model).model.state_dict())
    assert "On {title}: {article}" in start.facts["prompt"]


def test_unused_the_setting_leaves_no_trace_and_too_many_checkpoints_are_refused():
    assert "keep" not in str(Training(keep_early=2).model_dump())
    assert Training(keep_every=200).model_dump()["keep_every"] == 200
    assert Training(steps=900, keep_every=400, keep_early=2).kept_steps == [0, 100, 200, 400, 800, 900]
    assert Training(steps=3, keep_every=8, keep_early=9).kept_steps == [0, 1, 2, 3]
    assert Training(steps=4, keep_every=3, copy_warmup={"steps": 2}).kept_steps == [0, 3, 6]
    with pytest.raises(HeadwiseError, match="over 1,000 copies.*raise it to 200"):
        validated(Training, {"keep_every": 199}, "The test")


def test_the_times_cover_every_sitting_and_not_the_pause_between(demo, tmp_path, monkeypatch):
    """The clocks are turned forward: by 1,000 seconds at each step, and by a day while training is stopped."""
    passed = {"working": 0, "paused": 0}
    for name, parts in (("monotonic", passed), ("time", passed), ("process_time", ["working"])):
        real = getattr(time, name)
        monkeypatch.setattr(time, name, lambda real=real, parts=parts: real() + sum(map(passed.get, parts)))

    class Slow(TrainerCallback):
        def on_step_begin(self, *_, **__):
            passed["working"] += 1000

    began, work = time.time(), tmp_path / "work"
    with pytest.raises(KeyboardInterrupt):
        train(demo, tmp_path / "m", validate_every=2, options={"work": work, "callbacks": [Slow(), Watch(stop=5)]})
    passed["paused"] = 86_400
    record = train(demo, tmp_path / "m", validate_every=2, options={"work": work, "callbacks": [Slow()]})
    assert [record["seconds"] // 1000, record["cpu_seconds"] // 1000] == [6, 6]  # step 5 was made twice
    assert record["steps_per_cpu_second"] == pytest.approx(1e-3, rel=0.05)
    assert [(record[end] - began) // 1000 for end in ("started", "ended")] == [0, 93]
    losses = pd.read_csv(tmp_path / "m/curves.csv").query("curve == 'train_loss'")
    assert ((losses["time"] - began + 1) // 1000).tolist() == [1, 2, 3, 4, 92, 93]


def test_weights_that_diverge_are_not_kept(demo, tmp_path):
    class Spoil(TrainerCallback):
        def on_optimizer_step(self, *_, model, **__):
            next(model.parameters()).data.fill_(torch.nan)

    with pytest.raises(HeadwiseError, match="At step 1 the model has NaN"):
        train(demo, tmp_path / "m", keep_every=1, options={"callbacks": [Spoil()]})
