"""A sweep's file, its trials' settings, the choice of the next trial, pruning and the results, without training."""

import shutil
from pathlib import Path
from typing import get_args

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.trial import TrialState
from ruamel.yaml import YAML
from studies import unpack

from headwise.errors import HeadwiseError
from headwise.jobs.audit.report import Audit
from headwise.study.params import load_params
from headwise.study.sweep.plan import Space, SweepPlan
from headwise.study.sweep.results import write_results
from headwise.study.sweep.settings import Metric, Range, TrialPruning, load_sweep
from headwise.study.sweep.trial import CURVE, METRICS, comparable_metrics, trails
from headwise.study.sweep.worker import FILES, REVISIONS, Storage, _identity, _Worker
from headwise.tables import read_csv

ROOT = Path(__file__).parents[1]
RATE, HEADS = "models.copy.training.learning_rate", "models.copy.architecture.heads"


@pytest.fixture(autouse=True)
def in_a_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(ROOT / "profiles/demo.yaml", "params.yaml")


def plan(text, objectives="{rouge1: maximize}"):
    Path("s.yaml").write_text(f"objectives: {objectives}\n{text}")
    return SweepPlan(load_sweep(Path("s.yaml")))


def finish(chosen, score=lambda point: [0.0]):
    """Run the sweep on a function."""
    study = optuna.create_study(directions=list(chosen.sweep.objectives.values()))
    while (point := chosen.propose(study.trials)) is not None:
        metrics = dict(zip(chosen.sweep.objectives, score(point), strict=True))
        parts = {"params": point, "distributions": chosen.space.distributions, "user_attrs": {METRICS: metrics}}
        study.add_trial(optuna.create_trial(values=score(point), **parts))
    return study


@pytest.mark.parametrize(
    ("name", "profile", "trials"),
    [("demo", "demo", 6), ("paper", "paper", 30), ("seeds", "small", 5), ("cnn", "cnn", 8)],
)
def test_the_shipped_sweeps_fit_their_profiles(name, profile, trials):
    shutil.copyfile(ROOT / f"profiles/{profile}.yaml", "params.yaml")
    chosen = SweepPlan(load_sweep(ROOT / f"sweeps/{name}.yaml"))
    assert len(finish(chosen, lambda _: [0.0] * len(chosen.sweep.objectives)).trials) == trials


def test_every_head_metric_of_a_run_can_be_an_objective():
    assert {f"{role}_heads" for role in Audit.ROLES} | {f"max_{name}" for name in Audit.LARGEST} < set(get_args(Metric))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trials: 2\nspace: {models.copy.training.learning_rat: [0.1]}", "Did you mean 'learning_rate'"),
        ("trials: 2\nspace: {corpus.test_articles: [1, 2]}", "cannot change what the sweep measures"),
        ("trials: 2\nspace: {seeds: [[1], [2]]}", "Seeds go under `seeds`"),
        ("fixed: {profile: other}", "cannot fix profile"),
        ("fixed: {corpus.max_words.deeper: 1}", "corpus.max_words.deeper cannot be set"),
        (f"space: {{{HEADS}: [2, 4]}}", "how many trials"),
        (f"trials: 2\nspace: {{{HEADS}: [2, 2]}}", "a choice twice"),
        (f"trials: 2\nspace: {{{HEADS}: [3, 5]}}", "multiple of heads"),
        (f"trials: 2\nspace: {{{HEADS}: [2]}}\nfixed: {{{HEADS}: 4}}", "would set it again"),
        (f"trials: 2\nspace: {{{RATE}: {{low: 0, high: 1, log: true}}}}", "low above 0"),
        (f"trials: 2\nspace: {{{RATE}: {{low: 0.1, high: 1, step: 0.4}}}}", "do not lead from 0.1 to 1"),
        (f"sampler: grid\nspace: {{{RATE}: {{low: 0.1, high: 1}}}}", "A grid needs lists"),
        ("seeds: [1, 1]", "twice"),
        ("model: other", "one of: copy"),
        ("pruning: {}", "leave pruning out"),
        ("format: 2", "Upgrade Headwise"),
        ("name: ../up", "name: String should match"),
        ("space: [", "not valid YAML"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_work(text, message):
    with pytest.raises(HeadwiseError, match=message):
        plan(text)


def test_losses_that_cannot_be_compared_are_refused():
    space, loss = "trials: 2\nspace: {{models.copy.architecture.{}: [64, 128]}}".format, "{validation_loss: minimize}"
    for sweep in ((space("vocabulary"), loss), (space("vocabulary") + "\npruning: {}",)):
        with pytest.raises(HeadwiseError, match="vocabulary changes what validation_loss measures"):
            plan(*sweep)
    assert len(finish(plan(space("vocabulary"))).trials) == len(finish(plan(space("width"), loss)).trials) == 2


def test_an_objective_that_cannot_be_tested_is_refused_or_passed_over():
    with pytest.raises(HeadwiseError, match="entity_heads cannot be tested on 29 articles"):
        plan("fixed: {corpus.validation_articles: 29}", "{entity_heads: maximize}")
    chosen = plan("sampler: grid\nspace: {corpus.validation_articles: [29, 30]}", "{pos_heads: minimize}")
    assert [trial.params for trial in finish(chosen).trials] == [{"corpus.validation_articles": 30}]


@pytest.mark.parametrize(("version", "words"), [(1, 400), (2, None)])
def test_trials_read_as_much_of_an_article_as_their_study(version, words):
    values = YAML().load(Path("params.yaml")) | {"format": version}
    values["corpus"].pop("max_words", None)
    YAML().dump(values, Path("params.yaml"))
    assert plan("").example.corpus.max_words == words


@pytest.mark.parametrize(
    ("metrics", "kept"),
    [
        ({"articles": 30, "rouge1": 9, "pos_heads": 2, "max_nep_excess": 0.1}, "articles rouge1"),  # as 0.3.0 stored
        ({"articles": 30, "pos_heads": 0, "piece_heads": 1}, "articles pos_heads piece_heads"),  # and as 0.4.0 did
        ({"articles": 29, "pos_heads": 0, "copy-1/pos_heads": 0, "piece_heads": 0}, "articles piece_heads"),
        ({"validation_loss": 3}, "validation_loss"),
    ],
)
def test_a_stored_trial_keeps_only_what_it_measured_as_today(metrics, kept):
    chosen = plan("")
    trial = optuna.create_trial(value=0, user_attrs={METRICS: metrics})
    assert list(comparable_metrics(chosen, trial)) == kept.split()


def test_a_sweep_does_not_mix_two_definitions_of_its_objective():
    chosen = plan("", "{max_nep_excess: maximize}")
    storage = Storage(chosen.folder, None)
    study = optuna.create_study(storage=storage.trials, study_name="demo/s", direction="maximize")
    study.set_user_attr("headwise", {"format": 1, "id": "a", "code or named files": "b"})
    study.add_trial(optuna.create_trial(value=0.2, user_attrs={METRICS: {"articles": 40, "max_nep_excess": 0.2}}))
    with pytest.raises(HeadwiseError, match="defined max_nep_excess otherwise"):
        _Worker(chosen, storage, {FILES: "c", REVISIONS: "d"})


@pytest.mark.parametrize("version", ["0.3.0", "0.4.0"])
def test_a_stored_sweep_goes_on_until_the_training_changes(version, monkeypatch):
    unpack(version, Path())
    chosen = SweepPlan(load_sweep(Path("sweep.yaml")))
    storage = Storage(chosen.folder, None)
    worker = _Worker(chosen, storage, _identity(chosen))
    assert [trial.state for trial in worker.work().trials] == [TrialState.COMPLETE]
    monkeypatch.setattr("headwise.study.sweep.worker.training_version", lambda model: {"training": "2"})
    with pytest.raises(HeadwiseError, match="changed since it began, in its training code"):
        _Worker(chosen, storage, _identity(chosen))


def test_an_unknown_objective_is_told_the_known_ones():
    with pytest.raises(HeadwiseError, match="rougeLsum.*found 'bleu'"):
        plan("", "{bleu: maximize}")


@pytest.mark.parametrize("key", ["tracking_uri: https", "sweep_storage: postgresql"])
@pytest.mark.parametrize("address", ["ann:s3cret@host/x", "ann:s3/cr@et@host", "host/x?password=s3cret", "ann:s3cret"])
def test_a_password_in_an_address_is_refused_and_not_repeated(key, address):
    Path("params.yaml").write_text(f"{Path('params.yaml').read_text()}\nmachines:\n  {key}://{address}\n")
    with pytest.raises(HeadwiseError, match="holds a password|no valid host") as error:
        load_params()
    assert "s3" not in str(error.value)


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_small_space_is_used_up_once_and_its_invalid_points_are_passed_over(sampler):
    steps = "models.copy.training.steps: {low: 10, high: 50, step: 10}"
    found = finish(plan(f"trials: 99\nsampler: {sampler}\nspace: {{{HEADS}: [2, 4, 7, 8], {steps}}}")).trials
    expected = [(heads, steps) for heads in (2, 4, 8) for steps in (10, 20, 30, 40, 50)]
    assert sorted(tuple(trial.params.values()) for trial in found) == expected


def test_tpe_closes_in_on_a_planted_best_and_repeats_itself_under_its_seed():
    text = "trials: 30\nspace: {models.copy.architecture.dropout: {low: 0, high: 0.9}}"
    runs = [finish(plan(text), lambda point: [-abs(*(value - 0.7 for value in point.values()))]) for _ in range(2)]
    first, second = ([next(iter(trial.params.values())) for trial in study.trials] for study in runs)
    assert first == second and len(set(first)) == 30
    assert sum(abs(value - 0.7) < 0.15 for value in first[10:]) >= 13  # a third would by chance


@settings(max_examples=30)
@given(st.integers(0, 50), st.integers(1, 9), st.sampled_from([0.1, 0.05, 0.003]), st.integers(0, 9))
def test_a_stepped_ranges_draws_lie_on_its_grid(start, count, step, seed):
    ends = Range(low=round(start * step, 6), high=round((start + count) * step, 6), step=step)
    space = Space({"x": ends}, set())
    assert [point["x"] for point in space.in_order()] == [round((start + n) * step, 6) for n in range(count + 1)]
    assert space.ask(optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))) in space.in_order()


def test_a_choice_may_be_a_section_and_a_range_takes_its_settings_type():
    lessons = "models.copy.training.curriculum: [[], [{steps: 5, max_words: 9}]]"
    chosen = plan(f"trials: 9\nspace: {{{lessons}, models.copy.training.weight_decay: {{low: 0, high: 1}}}}")
    found = [chosen.params(trial.params).models["copy"].training for trial in finish(chosen).trials]
    assert {training.total_steps - training.steps for training in found} == {0, 5}
    assert all(0 < training.weight_decay < 1 for training in found)


def test_a_setting_does_not_spread_along_a_yaml_anchor():
    text = Path("params.yaml").read_text().replace("  copy:\n", "  copy: &same\n")
    Path("params.yaml").write_text(text.replace("\npretrained:", "  twin: *same\n\npretrained:"))
    params = plan(f"model: copy\ntrials: 1\nspace: {{{HEADS}: [8]}}").example
    assert [model.architecture.heads for model in params.models.values()] == [
        8,
        load_params().models["twin"].architecture.heads,
    ]
    assert params.models["twin"].architecture.heads != 8


def test_a_trial_is_pruned_when_its_best_loss_is_above_the_median_whatever_the_objectives():
    def pruned(curve, **options):
        curves = [[(10, first), (20, second)] for first, second in ((5, 1), (6, 2), (9, 6))]
        done = [optuna.create_trial(values=[0, 0], user_attrs={CURVE: each}) for each in curves]
        trials = [*done, optuna.create_trial(state=TrialState.RUNNING, user_attrs={CURVE: curve})]
        return trails(trials, 3, TrialPruning(**options))

    assert [pruned([(10, loss)]) for loss in (5.9, 6.1)] == [False, True]
    assert [pruned([(10, first), (20, 2.5)]) for first in (1.9, 2.1)] == [False, True]
    assert not pruned([(10, 6.1)], after_trials=4) and not pruned([(10, 6.1)], after_steps=11)


def test_each_trial_that_no_other_beats_gets_a_params_file():
    scores = {1: [30.0, 5.0], 2: [20.0, 1.0], 4: [25.0, 6.0], 8: [30.0, 4.0]}
    text = f"sampler: grid\nspace: {{{HEADS}: [1, 2, 4, 8], {RATE}: [0.1, 0.2, 0.3]}}"
    chosen = plan(text, "{rouge1: maximize, validation_loss: minimize}")
    results = write_results(chosen, finish(chosen, lambda at: [scores[at[HEADS]][0] - at[RATE], scores[at[HEADS]][1]]))
    files = {file.name: load_params(file).models["copy"] for file in results.folder.glob("*.yaml")}
    found = {name: (model.architecture.heads, model.training.learning_rate) for name, model in files.items()}
    assert found == {"params.yaml": (8, 0.1), "params.trial-3.yaml": (2, 0.1)}
    assert list(read_csv(results.folder / "trials.csv").query("best")["trial"]) == [3, 9]
    assert results.metrics == {"best_rouge1": 29.9, "best_validation_loss": 4.0}
    assert (results.folder / "importance_rouge1.png").is_file()


def test_the_best_trial_is_not_told_from_one_that_its_seeds_overlap():
    chosen = plan(f"sampler: grid\nspace: {{{HEADS}: [1, 2, 4]}}", "{validation_loss: minimize}")
    study = optuna.create_study()
    for heads, losses in {1: (9.1, 9.4), 2: (1.0, 1.3), 4: (1.1, 1.4)}.items():
        seeds = {f"copy-{seed}/best_validation_loss": loss for seed, loss in enumerate(losses)}
        parts = {"params": {HEADS: heads}, "distributions": chosen.space.distributions, "user_attrs": {METRICS: seeds}}
        study.add_trial(optuna.create_trial(value=sum(losses) / 2, **parts))
    rivals = write_results(chosen, study).rivals["validation_loss"]
    assert (rivals.trials, rivals.beaten) == ([2], [0])
    assert "Cannot tell from 2 seeds whether it is better in validation_loss than trial 2." in rivals.sentence(
        "validation_loss"
    )
