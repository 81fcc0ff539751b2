"""Ablation, the passes that it reuses, and the verdicts."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import variants
from accelerate.utils import send_to_device
from hypothesis import given
from hypothesis import strategies as st
from intervening import ARTICLE, SUMMARY, intervene, records, said, silence
from scipy import stats
from torch.utils.flop_counter import FlopCounterMode

import headwise
from headwise.config import Decoding
from headwise.corpus.records import Record
from headwise.effects.ablations import Ablation
from headwise.effects.controls import control_sets
from headwise.effects.passes import HeadPass
from headwise.effects.references import Format
from headwise.effects.verdicts import matters
from headwise.effects.words import gradient_times_input, leave_one_out
from headwise.heads.edits import Uniform, Zero
from headwise.heads.head import Head, Kind
from headwise.jobs.ablate.run import verdict_table
from headwise.jobs.ablate.settings import AblateSettings
from headwise.jobs.attack.run_adversary import Listen
from headwise.jobs.attack.settings import AttackSettings
from headwise.jobs.importance.settings import ImportanceSettings
from headwise.jobs.intervene.settings import Intervention
from headwise.jobs.intervention import strongest
from headwise.jobs.steer.run import control_heads
from headwise.models.loading import load_model
from headwise.models.reuse import ForcedPass
from headwise.models.word.vocabulary import BREAK
from headwise.results.findings import Estimate
from headwise.statistics.effects import mean_effect, share_effect

pytestmark = pytest.mark.usefixtures("no_pages")


@pytest.mark.parametrize("name", tiny.MODELS)
def test_a_reused_pass_equals_a_whole_one_and_an_identity_edit_changes_no_logit(checkpoints, name):
    model = load_model(checkpoints[name])
    forced = ForcedPass(model, [model.readable(ARTICLE)], [SUMMARY])
    for edits in [{head: edit} for head in model.heads()[::2] for edit in (Zero(), Uniform())] + [{}]:
        with model.edited(edits):
            expected = model.log_probs([ARTICLE], [SUMMARY]).log_probs
        assert torch.allclose(forced(edits).log_probs, expected, atol=1e-5)
    listening = {head: Listen() for head in model.heads()}
    assert torch.allclose(forced(listening).log_probs, forced.unedited.log_probs, atol=1e-5)


@pytest.mark.parametrize("name", ["copy", "t5", "bart"])
def test_a_pass_computes_nothing_before_the_edit(checkpoints, name):
    model = load_model(checkpoints[name])
    forced = ForcedPass(model, [model.readable(ARTICLE * 8)], [SUMMARY])

    def work(*heads):
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            forced(dict.fromkeys(map(Head.parse, heads), Zero()))
        return counter.get_total_flops()

    assert work("cross.1.1") < work("cross.0.1") < work("encoder.1.1") < work("encoder.0.1")
    assert work("cross.0.1") < work("encoder.0.1") / 2


def test_reuse_and_edits_are_undone_after_an_error(checkpoints):
    class Fails(Zero):
        def __call__(self, weights, site):
            raise ValueError

    model = load_model(checkpoints["t5"])
    forced = ForcedPass(model, [model.readable(ARTICLE)], [SUMMARY])
    with pytest.raises(ValueError):
        forced({Head("cross", 1, 0): Fails()})
    assert model.edited_heads() == []
    assert not any("forward" in vars(module) for module in model.model.modules())


@pytest.mark.parametrize("name", ["copy", "t5", "bart"])
def test_the_table_equals_zeroing_each_slice_and_a_silent_head_changes_nothing(checkpoints, demo, tmp_path, name):
    model, rows, silent = load_model(checkpoints[name]), records(demo, 3), Head("cross", 0, 1)
    silence(model, silent)
    found = intervene(AblateSettings, model, rows, tmp_path / "out", heads=[str(silent)], max_words=30)
    table = found.tables["ablation"].set_index(["kind", "layer", "head", "mode"])
    assert len(table) == 2 * len(model.heads())
    for mode in ("zero", "uniform"):
        assert table.loc[(*silent, mode), ["delta_nll", "changed", "delta_rouge1"]].tolist() == pytest.approx(
            [0] * 3, abs=1e-6
        )

    def loss():
        """By the loss that training uses."""
        batches = (model.training_batch([row.article], [row.summary], 30, 999) for row in rows)
        return np.mean([model.model(**send_to_device(batch, model.model.device))["loss"].item() for batch in batches])

    before = loss()
    silence(model, head := Head("encoder", 0, 1))
    assert abs(loss() - before) > 1e-4
    assert table.loc[(*head, "zero"), "delta_nll"] == pytest.approx(loss() - before, abs=1e-5)


@pytest.mark.parametrize(
    ("given", "plain", "spaced"),
    [
        ("It rained .\nRoads shut .", "It rained. Roads shut.", "It rained .\nRoads shut ."),
        ("It rained. Sen. Bo paid $1.50.", "It rained. Sen. Bo paid $1.50.", "It rained .\nSen. Bo paid $1.50 ."),
        ('He felt "well"\nWhy ? Wait ...', 'He felt "well". Why? Wait ...', 'He felt "well"\nWhy? Wait ...'),
    ],
)
def test_formats_by_hand(given, plain, spaced):
    assert (Format("", " ")(given), Format(" ", "\n")(given)) == (plain, spaced)


def test_the_loss_does_not_turn_on_a_format_that_the_model_never_writes(tmp_path):
    model = variants.make()
    model.model.generator.bias.data[BREAK] = -30

    def ablated(reference, **settings):
        rows = [Record("1", "a b c d . e f", reference)]
        found = intervene(AblateSettings, model, rows, tmp_path / "out", **settings)
        return found.tables["ablation"]["delta_nll"].tolist(), "put in the format" in said(found)

    plain, noted = ablated("B c. E f.")
    assert not noted and ablated("B c .\nE f .") == (plain, True)
    as_given, noted = ablated("B c .\nE f .", reference_format="given")
    assert not noted and as_given != pytest.approx(plain)


def test_a_start_token_that_the_search_forces_counts_in_no_loss(checkpoints):
    """As in bart-large-cnn. The expected values are transformers' own loss, with that label masked."""
    model, head = load_model(checkpoints["bart"]), Head("cross", 0, 1)
    network, tokenizer, text = model.model, model.splitter.tokenizer, model.readable(ARTICLE)
    labels = tokenizer(SUMMARY, return_tensors="pt").input_ids.to(network.device)
    fed = network.prepare_decoder_input_ids_from_labels(labels)
    network.generation_config.forced_bos_token_id, labels[0, 0] = tokenizer.bos_token_id, -100

    def embedded(article):
        return network.get_encoder().embed_tokens(tokenizer(article, return_tensors="pt").input_ids.to(network.device))

    def loss(embeddings):
        return network(inputs_embeds=embeddings, decoder_input_ids=fed, labels=labels).loss

    before = loss(whole := embedded(ARTICLE))
    per_piece = (torch.autograd.grad(before * (labels.shape[1] - 1), whole)[0] * whole)[0].sum(-1)
    first_word = per_piece[1 : 1 + len(tokenizer.tokenize("Police"))].sum().abs().item()
    assert gradient_times_input(model, text, SUMMARY)[0] == pytest.approx(first_word, rel=1e-3)
    moved = (loss(embedded(ARTICLE.replace("fraud", ""))) - before).abs().item()
    assert leave_one_out(model, text, SUMMARY, [text.words.index("fraud")]) == pytest.approx([moved], abs=1e-5)
    rises = HeadPass(model, text, SUMMARY).effects([Ablation((head,), "zero")])[:, 0]
    silence(model, head)
    assert rises == pytest.approx([(loss(whole) - before).item()], abs=1e-5)


def test_the_copy_heads_two_jobs_are_ablated_apart(checkpoints, demo, tmp_path):
    """With its output projection at zero, only its copying is left to matter."""
    model = load_model(checkpoints["copy"])
    silence(model, model.copy_head)
    model.model.gate.bias.data += 5
    model.parts().attention["cross"][1].module.query.weight.data *= 20
    options = {"heads": [str(model.copy_head)], "only": True, "max_words": 30, "beams": 1}
    found = intervene(AblateSettings, model, records(demo, 4, references=False), tmp_path / "out", **options)
    paths = found.tables["ablation_copy"].set_index(["path", "mode"])
    assert paths.loc["context", ["delta_nll", "changed"]].to_numpy(float) == pytest.approx(0, abs=1e-6)
    assert paths.loc[("copying", "uniform"), "changed"] == 1
    whole = found.tables["ablation"].set_index("mode")
    assert whole.loc["uniform", "delta_nll"] == pytest.approx(paths.loc[("copying", "uniform"), "delta_nll"])
    assert whole.loc["uniform", "delta_nll"] > 0.1
    assert found.run["loss_of"] == "own summaries"
    assert "delta_rouge1" not in whole


def test_a_context_edit_leaves_copying_and_the_reverse(checkpoints):
    model = load_model(checkpoints["copy"])
    model.model.gate.weight.data[:], model.model.gate.bias.data[:] = 0, 50  # it only copies
    forced = ForcedPass(model, [model.readable(ARTICLE)], [SUMMARY])
    context, copying = (
        forced(Ablation((model.copy_head,), "uniform", path).edits()) for path in ("context", "copying")
    )
    assert torch.allclose(context.log_probs.exp(), forced.unedited.log_probs.exp(), atol=1e-6)
    assert copying.log_probs[0, 0, copying.targets[0, 0]].exp().item() == pytest.approx(1 / 11)  # one word in 11


@given(st.integers(0, 2**16), st.integers(2, 30), st.integers(1, 6))
def test_intervals_equal_scipys_at_the_corrected_level(seed, articles, family):
    values = np.random.default_rng(seed).normal(size=(articles, family))
    found, expected = mean_effect("d", values), stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / family)
    assert [found["d_low"], found["d_high"]] == pytest.approx(np.array(expected))


@pytest.mark.parametrize("name", ["bahdanau-copy", "memory", "coattention", "hard", "pruned"])
def test_a_variant_takes_every_intervention(name, tmp_path, monkeypatch):
    model, rows = variants.make(name), [Record("1", "a b c d . e f", "b c")]
    monkeypatch.setattr("headwise.jobs.intervention.Experiment.check_writes", lambda _: None)
    head = Head("memory" if name == "memory" else "cross", 0, 1)
    if name == "pruned":
        model.parts().attention["cross"][0].module.gates.shift.data[1] = -99
    else:
        silence(model, head)
    options = {"decoding": Decoding(beams=2, min_length=2, max_length=4)}
    found = intervene(AblateSettings, model, rows, tmp_path / "ablated", **options)
    assert intervene(ImportanceSettings, model, rows, tmp_path / "importance", **options).table("importance")
    options |= {"heads": [str(head)], "iterations": 2, "curve": [], "retries": 0}
    attacks = intervene(AttackSettings, model, rows, tmp_path / "attacked", **options).table("attack")
    rises = {row["name"]: row["delta_nll_zero"] for row in found.table("verdicts")}
    assert rises.pop(str(head)) == pytest.approx(0, abs=1e-6) and max(map(abs, rises.values())) > 1e-4
    assert [(row["same_summary"], row["jsd"] > 0.4) for row in attacks] == [(True, True)]


def test_a_count_that_never_varied_has_no_interval():
    assert np.isnan(mean_effect("swaps", np.zeros((5, 1)), stepwise=True)["swaps_high"]).all()


def test_no_change_in_twenty_does_not_prove_a_share_of_zero():
    assert share_effect("s", np.zeros((20, 2)))["s_high"] == pytest.approx([1 - 0.0125 ** (1 / 20)] * 2)


@pytest.mark.parametrize(
    ("mean", "reach", "articles", "expected"),
    [
        (0.5, 0.1, 60, "yes"),
        (0.004, 0.001, 60, "no"),  # significant, but too small to count
        (0.02, 0.05, 60, "undecided"),
        (-0.5, 0.1, 60, "no"),
        (0.0, 0.0, 58, "undecided"),  # 0.95 ** 58 > 5%: a rare effect may be missing
        (0.5, 0.1, 9, "undecided"),
    ],
)
def test_whether_an_ablation_matters_to_the_loss(mean, reach, articles, expected):
    row = {"units": articles, "delta_nll": mean, "delta_nll_low": mean - reach, "delta_nll_high": mean + reach}
    assert matters(row, 0.01) == expected


@pytest.mark.parametrize(
    ("zero", "uniform", "expected"),
    [
        (0.5, 0.2, ["yes", "yes"]),
        (0.5, 0.001, ["yes", "no"]),
        (0.001, 0.2, ["yes", "yes"]),
        (0.004, 0.001, ["no", "no"]),
        (0.011, 0.001, ["undecided", "no"]),
    ],
)
def test_a_heads_verdicts_follow_kl_whatever_the_loss_does(zero, uniform, expected):
    rows = [
        {"kind": "cross", "layer": 0, "head": 0, "role": "", "mode": mode, "articles": 9, "units": 9, "matters": "no"}
        | {"kl": kl, "kl_low": kl / 2, "kl_high": kl * 2, "delta_nll": -1}
        for mode, kl in (("zero", zero), ("uniform", uniform))
    ]
    found = verdict_table(pd.DataFrame(rows), 0.01).loc[0, ["relies", "relies_on_attention", "matters"]]
    assert found.tolist() == [*expected, "no"]


@pytest.mark.parametrize("command", [headwise.ablate, partial(headwise.rank, exact=6)])
def test_a_copy_head_gets_no_no_until_its_copying_is_ablated(command, tmp_path):
    """Its context does nothing, and nor does its neighbour's. Only the mode `uniform` would reach its copying."""
    model = variants.make()
    neighbour = model.copy_head._replace(head=1 - model.copy_head.head)
    model.parts().attention["cross"][neighbour.layer].output.data *= 1e-9
    words = np.random.default_rng(0).choice(list("abcdef"), (6, 12))
    rows = [{"article": f"{n} {' '.join(each)} {n}", "summary": " ".join(each[:6])} for n, each in enumerate(words)]
    found = command(model, rows, tmp_path, modes=["zero"], reference_format="given")
    assert [found.needs[str(head)]["relies"] for head in (model.copy_head, neighbour)] == ["undecided", "no"]


def test_control_heads_avoid_heads_with_a_role():
    heads = [Head(kind, 0, n) for kind in ("encoder", "cross") for n in range(4)]
    random = np.random.default_rng(0)
    roles = {heads[0]: ["entity:LOC"], heads[1]: ["positional"]}
    assert control_heads(heads[:3], roles, "LOC", random) == [heads[2], heads[1]]
    assert control_heads(heads[:3], roles, "ORG", random) == [heads[2], heads[1], heads[0]]
    assert control_heads(heads[:2], roles | {heads[0]: ["entity:ANY"]}, "LOC", random) == [heads[1], heads[0]]


def test_control_sets_come_from_the_same_layers_if_they_can_and_may_hold_the_roles_heads():
    heads, random = [Head("cross", layer, n) for layer in range(3) for n in range(4)], np.random.default_rng(0)
    alike, sets = control_sets(held := [heads[0], heads[4]], heads, 15, random)
    others = [[first, second] for first in heads[:4] for second in heads[4:8] if [first, second] != held]
    assert (alike, sorted(sets)) == ("layer", others)
    alike, sets = control_sets(held, heads, 16, random)
    assert (alike, len(sets)) == ("kind", 16) and held not in sets and any(each[1].layer == 2 for each in sets)


def test_an_interval_that_just_spans_zero_shows_it():
    def shown(*values):
        return str(Estimate(*values))

    assert shown(0.011, -0.0004, 0.0224) == "+0.0110 (−0.0004 to +0.0224)"
    assert shown(0.011, -0.004, 0.0224) == "+0.011 (−0.004 to +0.022)"
    assert shown(0.0, -1e-9, 1e-9) == "0.000 (0.000 to 0.000)"
    assert shown(0.011, float("nan"), float("nan")) == "+0.011"


def test_the_roles_take_turns_in_the_budget(checkpoints):
    rows = [
        ("encoder", 0, 0, "positional", 0, 0, 0.99),
        ("encoder", 0, 1, "sink", 9, 9, 1),
        ("cross", 0, 0, "positional", 5, 0, 0.7),
        ("cross", 0, 1, "pos:NOUN", 0.3, 0, 0),
        ("cross", 1, 0, "pos:NOUN entity:LOC", 0.4, 0.2, 0),
        ("cross", 1, 1, "", 9, 9, 0),
    ]
    heads = pd.DataFrame(rows, columns="kind layer head role pos_kl_excess nep_excess neighbor_ratio".split())
    chosen = strongest(heads, load_model(checkpoints["copy"]).kinds, Intervention(heads=9).heads)
    assert list(map(str, chosen)) == ["cross.1.0", "cross.0.0", "cross.0.1", "encoder.0.0"]


def test_copying_heads_come_first_in_an_audit_without_tags():
    roles = ["piece:pos", "induction", "copying", "previous copying"]
    heads = pd.DataFrame(
        {"kind": "decoder", "layer": 0, "head": range(4), "role": roles, "copy_score": [0, 0, 0.2, 0.3]}
    )
    assert [head.head for head in strongest(heads, [Kind("decoder", "summary", "article", 1, 4)], 9)] == [3, 1, 0, 2]
