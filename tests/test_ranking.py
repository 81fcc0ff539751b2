"""Exact ablation in batches, the gradient's estimate, and `headwise rank`."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
import tiny
import tiny_language
import torch
import variants
from claims import ranking as planted
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from intervening import said
from pages import text_of
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import LlamaConfig, LlamaForCausalLM

import headwise
from headwise.cli.app import app
from headwise.effects.ablations import Ablation, of_each_head
from headwise.effects.estimates import estimates, kl_estimates, means_of, measure_gradients, measure_outputs
from headwise.effects.passes import HeadPass, SomeWords
from headwise.effects.verdicts import checked_kl, kl_effect, moves, relies_on
from headwise.heads.edits import HeadEdit
from headwise.heads.head import Head, Kind
from headwise.jobs import intervention
from headwise.jobs.rank.report import relied_on
from headwise.statistics.effects import corrected_effect, skewed_effect
from headwise.text.words import split_words

ARTICLE, SUMMARY, MODES = "A storm hit the port . Police held Ada", "Ada is held", ["zero", "uniform", "mean"]
LANGUAGE = ("llama", "gemma2", "gpt2", "bloom", "lfm2")


class Toward(HeadEdit):
    """A share of the way to no attention, or to even attention."""

    def __init__(self, mode, share):
        self.even, self.share, self.reaches_copying = mode == "uniform", share, mode == "uniform" and share == 1

    def __call__(self, weights, site):
        return weights + self.share * (self.even * site.allowed / site.allowed.sum(-1, keepdim=True) - weights)


@pytest.fixture(scope="module", params=["copy", "t5", "bart", "marian", "bahdanau-copy", "coattention", *LANGUAGE])
def model(request, checkpoints, language_tokenizer):
    if (name := request.param) in LANGUAGE:
        if name == "lfm2":
            pytest.importorskip("transformers.models.lfm2")
        return headwise.load(tiny_language.network(name, len(language_tokenizer)), tokenizer=language_tokenizer)
    return headwise.load(checkpoints[name]) if name in checkpoints else variants.make(name)


@torch.no_grad()
def loss(model, heads=(), mode="zero", share=1):
    with model.edited({head: Toward(mode, share) for head in heads}):
        return -float(
            model.free_steps(model.log_probs([ARTICLE], [SUMMARY])).target_log_probs().detach().double().mean()
        )


@pytest.mark.transformers_4
def test_batched_ablations_equal_whole_passes(model):
    heads = model.heads()
    layer = tuple(head for head in heads if head[:2] == heads[0][:2])
    sets = [*((head,) for head in heads), layer, (heads[0], heads[-1]), (heads[0], heads[-2])]
    ablations = [Ablation(each, mode) for each in sets for mode in MODES[:2]]
    found = HeadPass(model, model.readable(ARTICLE), SUMMARY).effects(ablations)
    expected = np.array([loss(model, each.heads, each.mode) for each in ablations]) - loss(model)
    assert found[:, 0] == pytest.approx(expected, abs=2e-5) and np.abs(expected).max() > 1e-3
    with torch.no_grad(), model.edited({heads[0]: Toward("zero", 1)}):
        without = model.log_probs([ARTICLE], [SUMMARY]).log_probs[0]
    whole = model.log_probs([ARTICLE], [SUMMARY]).log_probs[0]
    kl = torch.nn.functional.kl_div(without, whole, reduction="batchmean", log_target=True)
    assert found[0, 1] == pytest.approx(kl.item(), abs=2e-5)


@pytest.mark.transformers_4
def test_the_estimate_is_the_slope_of_the_loss(model):
    found = estimates(model, measure_gradients(model, model.readable(ARTICLE), [SUMMARY], True), MODES[:2], {})
    heads = model.heads()[::3]
    slopes = [
        [(loss(model, [head], mode, 0.01) - loss(model, [head], mode, -0.01)) / 0.02 for mode in MODES[:2]]
        for head in heads
    ]
    assert found[::3] == pytest.approx(np.array(slopes), rel=0.05, abs=1e-3)
    assert all(
        weight.requires_grad and weight.grad is None
        for weight in model.parts().network.parameters()
        if weight.dim() == 1
    )


def divergence(model, heads, mode="zero", share=1):
    """Each step's KL divergence, by torch's own function."""
    with torch.no_grad():
        whole = model.free_steps(model.log_probs([ARTICLE], [SUMMARY])).log_probs[0].double()
        with model.edited({head: Toward(mode, share) for head in heads}):
            edited = model.free_steps(model.log_probs([ARTICLE], [SUMMARY])).log_probs[0].double()
    both = (each.clamp_min(-1e4).log_softmax(1) for each in (edited, whole))
    return torch.nn.functional.kl_div(*both, reduction="none", log_target=True).sum(1).cpu().numpy()


@pytest.mark.transformers_4
def test_probes_estimate_the_curvature_of_kl_for_heads_and_for_sets(model):
    """The mean of 150 probes has a standard error of 12%."""
    measured = measure_gradients(model, model.readable(ARTICLE), [SUMMARY], True, probes=150)
    probes, heads = kl_estimates(model, measured, MODES[:2], {}), model.heads()
    for places, (column, mode) in zip(([0], [-1], [0, -1]), [(0, "zero"), (1, "uniform"), (0, "zero")], strict=True):
        own = [heads[place] for place in places]
        curvature = np.mean([divergence(model, own, mode, share) for share in (0.05, -0.05)]) / 0.05**2
        assert (probes[:, places, column].sum(1) ** 2).mean() == pytest.approx(curvature, rel=0.4, abs=1e-7)


def test_only_the_counted_words_enter_an_effect(model):
    """The summary is "Ada is held", and its last step writes the end."""
    run = HeadPass(model, model.readable(ARTICLE), SomeWords(SUMMARY, counted=(False, False, True)))
    spell = model.summary_steps(
        run.article, model.readable_summary(SUMMARY), model.log_probs([ARTICLE], [SUMMARY]).targets[0].tolist()
    ).spell
    steps = run.weights.nonzero()[:, 0].tolist()
    assert "".join(spell(token) for token in run.targets[steps].tolist()).strip() == "held"
    found = run.effects([Ablation((head := model.heads()[-1],), "zero")])[0, 1]
    assert found == pytest.approx(divergence(model, [head])[steps].mean(), abs=2e-5)


def test_the_mean_output_is_a_bias_in_place_of_the_head(checkpoints):
    """BART's output projection has a bias, which can take the mean's place."""
    model, head, seen = headwise.load(checkpoints["bart"]), Head("cross", 1, 1), []
    mixer, own, texts = model.model.model.decoder.layers[1].encoder_attn.out_proj, slice(12, 24), [ARTICLE, "A fire"]
    with mixer.register_forward_pre_hook(lambda _, given: seen.append(given[0][0].detach())):
        for text in texts:
            model.log_probs([text], [SUMMARY])
    runs = [HeadPass(model, model.readable(text), SUMMARY) for text in texts]
    means = means_of(model, [measure_outputs(model, run.article, [SUMMARY]) for run in runs])
    exact = runs[0].effects([Ablation((head,), "mean")], means)[0, 0]
    estimate = estimates(model, measure_gradients(model, model.readable(ARTICLE), [SUMMARY], True), ["mean"], means)
    average, saved = torch.stack([each.mean(0) for each in seen]).mean(0)[own], copy.deepcopy(mixer.state_dict())

    def moved(share):
        mixer.bias.data += share * mixer.weight.data[:, own] @ average
        mixer.weight.data[:, own] *= 1 - share
        found = loss(model)
        mixer.load_state_dict(saved)
        return found

    assert exact == pytest.approx(moved(1) - moved(0), abs=2e-5) and abs(exact) > 1e-3
    assert estimate[model.heads().index(head), 0] == pytest.approx((moved(0.01) - moved(-0.01)) / 0.02, abs=1e-3)


def test_the_host_reads_one_value_for_each_batch_of_ablations(checkpoints):
    """It is the check that the pass gave numbers. Each of the 6 layers has one batch, and the 4 sets share one."""

    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += operation.__name__.startswith(("_local_scalar_dense", "equal", "nonzero"))
            return operation(*args, **(kwargs or {}))

    model = headwise.load(checkpoints["t5"])
    run = HeadPass(model, model.readable(ARTICLE), SUMMARY)
    with Reads() as reads:
        run.effects(of_each_head(heads := model.heads()))
        alone = reads.count
        run.effects([Ablation((heads[0], other), "uniform") for other in heads[-4:]])
    assert (alone, reads.count) == (6, 7)


@given(st.integers(0, 2**16), st.integers(2, 30))
def test_with_every_article_exact_the_estimates_do_not_count(seed, articles):
    exact, estimated = np.random.default_rng(seed).lognormal(size=(2, articles, 3))
    found, expected = corrected_effect("d", estimated, exact, 3, 0.5), skewed_effect("d", exact, unseen=0.5)
    assert np.array([*found.values()]) == pytest.approx(np.array([*expected.values()]))


def test_a_steady_error_is_corrected_by_hand():
    """The estimates' mean is 2.5, and they are 1 too low wherever that is known."""
    found = corrected_effect("d", np.array([[1.0], [4], [3], [2]]), np.array([[2], [5], [np.nan], [np.nan]]), 1)
    reach = 3.182 * np.std([1, 2, 3, 4], ddof=1) / 2
    assert np.ravel([*found.values()]) == pytest.approx([3.5, 3.5 - reach, 3.5 + reach], abs=1e-3)


@pytest.mark.parametrize("fluke", [1, -1])
def test_flukes_of_the_gradient_that_were_never_checked_do_not_move_the_interval_off_the_truth(fluke):
    """Each column is a run. The intervals are corrected as for t5-small's 144 heads at 7 looks."""
    truth = np.random.default_rng(0).normal(0, 0.002, (400, 200))
    estimated, exact = truth.copy(), np.where(np.arange(400)[:, None] < 10, truth, np.nan)
    estimated[-30:] += fluke
    found = corrected_effect("d", estimated, exact, 144 * 7)
    assert np.mean((found["d_low"] < 0) & (found["d_high"] > 0)) >= 0.93


@pytest.mark.parametrize(
    ("kl", "low", "high", "units", "verdict"),
    [
        (0.011, 0.0067, 0.02, 4, "yes"),
        (0.011, 0.0066, 0.02, 4, "undecided"),
        (0.009, 0.001, 0.015, 4, "no"),
        (0.009, 0.007, 0.0151, 4, "undecided"),
        (0.5, 0.4, 0.6, 3, "undecided"),
    ],
)
def test_the_verdict_has_a_margin_of_one_and_a_half(kl, low, high, units, verdict):
    assert moves({"kl": kl, "kl_low": low, "kl_high": high, "units": units}, 0.01) == verdict


def test_a_no_takes_a_mode_that_removes_the_output_and_for_a_copy_head_one_that_reaches_its_copying():
    zero, uniform = ({"mode": mode, "kl": 0.001, "kl_low": 0, "kl_high": 0.002, "units": 9} for mode in MODES[:2])
    cases = [([zero], False), ([uniform], False), ([zero], True), ([zero, uniform], True)]
    assert [relies_on(rows, 0.01, copies)[0] for rows, copies in cases] == ["no", "undecided", "undecided", "no"]


def test_an_interval_of_kl_by_hand():
    """The spread is √2 of the mean, and Student's t with 4 degrees of freedom is 2.776."""
    found = kl_effect(np.array([[0.0], [0.02]]))
    assert np.ravel([*found.values()]) == pytest.approx(0.01 * np.exp([0, -2.776, 2.776]), rel=1e-3)


@given(st.integers(0, 2**16), st.integers(2, 30))
def test_with_every_article_exact_kl_is_the_exact_mean(seed, articles):
    exact, estimated = np.random.default_rng(seed).lognormal(-4, 2, (2, articles, 3))
    assert checked_kl(estimated, 4, exact)["kl"] == pytest.approx(exact.mean(0))


def test_planted_heads_get_their_verdicts_and_ten_times_the_heads_take_few_more_ablations():
    (small, _, few), (large, truths, many) = (
        planted.ranked(np.random.default_rng(0), Kind("cross", "summary", "article", size, size).all_heads())
        for size in (10, 32)
    )
    for table in (small, large):
        assert table["relies"][-6:-1].tolist() == ["yes", "yes", "yes", "no", "no"]
        assert table["group_size"].notna().all() and (table["relies"] != "undecided").mean() > 0.95
    assert many < 2 * few and (np.log(large["kl"] / truths).abs() < np.log(1.5)).mean() > 0.9


def test_a_head_that_the_gradient_misses_is_found_in_a_model(language_tokenizer, demo, tmp_path, no_page):
    """The head's output drowns all else, and the final norm hides its size. So only its removal changes anything."""
    torch.manual_seed(0)
    shape = {"num_hidden_layers": 3, "num_attention_heads": 16, "hidden_size": 32, "intermediate_size": 8}
    network = LlamaForCausalLM(LlamaConfig(vocab_size=len(language_tokenizer), attention_bias=True, **shape))
    layer = network.model.layers[2]
    with torch.no_grad():
        network.lm_head.weight.normal_(0, 0.2)
        layer.self_attn.v_proj.bias[10:12] = 1
        layer.self_attn.o_proj.weight[0, 10:12] = 1000
    model = headwise.load(network, tokenizer=language_tokenizer)
    found = headwise.rank(model, demo, tmp_path, limit=5, max_words=10)
    head = next(row for row in found.table("ranking") if row["name"] == "decoder.2.5")
    assert head["kl_estimate"] < 1e-4 and head["kl"] > 0.1 and head["relies"] == "yes"
    assert [name for name, row in found.needs.items() if row["relies"] != "no"] == ["decoder.2.5"]
    assert found.tables["ranking"]["group_size"].max() > 1


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_ranking_every_article_gives_what_ablate_gives(checkpoints, demo, tmp_path, request):
    shared = [checkpoints["t5"], demo, "--limit", 3, "--max-words", 20]
    modes = [word for mode in MODES for word in ("--mode", mode)]
    sets = ["--layer", "cross.1", "--set", "<b>=cross.1.0,cross.1.1, cross.1.2"]
    command("ablate", *shared, *modes, *sets, "--head", "cross.0.0", "--no-decode", "--out", tmp_path / "sets")
    request.getfixturevalue("no_page")
    command("ablate", *shared, *modes, "--out", tmp_path / "all")
    printed = command("rank", *shared, "--exact", 3, "--out", tmp_path / "rank")
    ranking, ablation = (pd.read_csv(tmp_path / name) for name in ("rank/ranking.csv", "all/ablation.csv"))
    columns = ["delta_nll", "delta_nll_low", "delta_nll_high", "kl"]
    assert ranking[columns].to_numpy() == pytest.approx(ablation[columns].to_numpy(), abs=1e-4)
    assert set(ranking["exact_articles"]) == {3} and "No head has a verdict" in printed
    together = pd.read_csv(tmp_path / "sets/ablation_sets.csv").pivot(index="mode", columns="set", values="delta_nll")
    assert together["<b>"].tolist() == together["cross.1"].tolist() and (together.abs() > 1e-5).all(axis=None)
    assert "changed" not in pd.read_csv(tmp_path / "sets/ablation.csv")
    assert "<b>" not in (tmp_path / "sets/report.html").read_text()


def test_a_stopped_ranking_resumes_and_the_clock_does_not_change_it(
    language_model, demo, tmp_path, monkeypatch, no_page
):
    options, calls, measure = {"limit": 6, "max_words": 10}, [], intervention.mean_effects

    def stopping(*given):
        calls.append(given)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return measure(*given)

    whole = headwise.rank(language_model, demo, tmp_path / "whole", **options)
    monkeypatch.setattr(intervention, "mean_effects", stopping)
    with pytest.raises(KeyboardInterrupt):
        headwise.rank(language_model, demo, tmp_path / "out", minutes=100, **options)
    found = headwise.rank(language_model, demo, tmp_path / "out", minutes=100, **options)
    assert len(calls) == 7 and not found.run["ranking"]["out_of_time"]
    pd.testing.assert_frame_equal(found.tables["ranking"], whole.tables["ranking"])
    by_mode = found.tables["ranking"].groupby("mode")[["kl_estimate", "kl"]].count()
    assert by_mode.to_dict("index") == {mode: {"kl_estimate": 8, "kl": 8 * (mode == "zero")} for mode in MODES}


def test_heads_that_the_time_left_unchecked_have_no_verdict(language_model, demo, tmp_path):
    found = headwise.rank(language_model, demo, tmp_path, limit=12, minutes=1e-6, max_words=10, modes=["zero"])
    page = " ".join((tmp_path / "report.html").read_text().split())
    assert "4 of the 12 generated articles from" in page and "--minutes ended the run early" in page
    assert set(found.tables["ranking"]["relies"]) == {"undecided"} and "relied_on_heads" not in found.metrics()


def test_without_references_the_models_own_summaries_give_verdicts(checkpoints, demo, tmp_path):
    rows = [{"article": row["article"]} for row in tiny.rows(demo, "test")[:4]]
    found = headwise.rank(checkpoints["t5"], rows, tmp_path, max_words=15, min_length=3, max_length=5, min_kl=50)
    ranking, sets = found.tables["ranking"], found.tables["ranking_sets"].set_index("set")
    assert set(ranking["relies"]) == {"no"} and ranking["matters"].isna().all()
    assert "relies on none alone" in said(found) and "relies on 0 of the 6 layers" in said(found)
    layer = headwise.ablate(
        checkpoints["t5"], rows, tmp_path / "layer", max_words=15, min_length=3, max_length=5, layers=["cross.1"]
    )
    assert sets.at["cross.1", "kl"] == pytest.approx(layer.table("ablation_sets")[0]["kl"], rel=1e-3)


def test_on_counts_the_words_of_a_class_in_the_articles_that_have_some(checkpoints, demo, tmp_path, no_page):
    articles = [row["article"] for row in tiny.rows(demo, "test")[:3]]
    labels = [("Ada held 12 ships .", [[9, 11]]), ("A storm hit .", []), ("In 1999 a fire .", [[3, 7]])]
    rows = [{"article": a, "summary": s, "unsupported": spans} for a, (s, spans) in zip(articles, labels, strict=True)]
    options = {"max_words": 15, "exact": 2, "modes": ["zero"], "reference_format": "given"}
    numbers, labelled, every = (
        headwise.rank(checkpoints["t5"], rows, tmp_path / str(on), on=on, **options)
        for on in ("numbers", "unsupported", None)
    )
    assert numbers.run["ranking"]["on"] == {"class": "number", "words": 2} and "words of the class “number”" in said(
        numbers
    )
    assert set(numbers.tables["ranking_articles"]["id"]) == {"1", "3"}
    kl = [each.tables["ranking"]["kl"].to_numpy() for each in (numbers, labelled, every)]
    assert kl[0] == pytest.approx(kl[1]) and kl[0] != pytest.approx(kl[2], rel=0.05)


def test_a_count_of_heads_never_stands_for_undecided_ones():
    cases = [["undecided"] * 2, ["no", "undecided"], ["yes", "no"]]
    assert [relied_on([{"relies": each} for each in case]) for case in cases] == ["undecided", "0 (1 undecided)", "1"]


def test_an_audit_ranks_on_its_own_page(language_model, demo, tmp_path, browser):
    options = ["--limit", 2, "--max-words", 20, "--summaries", "references", "--taggers", "none", "--exact", 0]
    command("audit", language_model, demo, *options, "--rank", "--out", tmp_path)
    printed = text_of(tmp_path)
    ranking = pd.read_csv(tmp_path / "ranking.csv")
    assert len(ranking) == 8 * 3 and ranking["delta_nll"].isna().all() and "For 8 there is only the estimate" in printed
    assert json.loads((tmp_path / "run.json").read_text())["ranking"]["articles"] == 2
    (page := browser.new_page()).goto((tmp_path / "report.html").as_uri())
    page.select_option("#metric", "reliance")
    shown = page.locator('#maps [data-name="decoder.0.0"]').inner_text().replace("−", "-")
    assert float(shown) == pytest.approx(ranking["kl_estimate"][:3].max(), abs=0.006)
    assert page.locator("#reliance img").count() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "minutes: .* greater than 0"),
        ({"exact": -1}, "exact: "),
        ({"modes": ["none"]}, "modes"),
        ({"min_kl": 0}, "min_kl"),
        ({"on": "colours"}, "no class of words"),
        ({"on": "unsupported"}, "needs labelled summaries"),
        ({"on": "PER", "taggers": "none"}, "needs taggers"),
        ({"classes": ["numbers"]}, "Add --on"),
    ],
)
def test_a_bad_budget_or_mode_is_refused(checkpoints, demo, tmp_path, options, message):
    with pytest.raises(headwise.HeadwiseError, match=message):
        headwise.rank(checkpoints["copy"], demo, tmp_path / "out", **options)


@pytest.mark.parametrize("name", ["t5", "gpt2", "copy"])
@pytest.mark.transformers_4
def test_a_pruned_checkpoint_lacks_just_those_heads_and_has_the_curves_loss(
    name, checkpoints, language_tokenizer, demo, tmp_path, no_page
):
    if name == "gpt2":
        model = headwise.load(tiny_language.network(name, len(language_tokenizer)), tokenizer=language_tokenizer)
    else:
        model = headwise.load(checkpoints[name])
    rows, before = tiny.rows(demo, "test")[:4], copy.deepcopy(model.model.state_dict())
    options = {"keep": 0.75, "rounds": 2, "points": 1, "controls": 1, "max_words": 15, "reference_format": "given"}
    found = headwise.prune(model, rows, tmp_path, **options, decoded_articles=int(name == "t5"))
    assert all(torch.equal(before[key], weight) for key, weight in model.model.state_dict().items())
    removed = {Head.parse(row["name"]) for row in found.table("pruned")}
    assert len(removed) == len(model.heads()) - round(0.75 * len(model.heads()))
    assert headwise.load(tmp_path / "model").pruned == removed and "no smaller and no faster" in said(found)
    plain = type(model.model).from_pretrained(tmp_path / "model")
    tested = [row for row in rows if row["id"] not in found.run["pruning"]["choosing_ids"]]
    losses = [
        plain(**model.training_batch([row["article"]], [row["summary"]], 15, 999))["loss"].item() for row in tested
    ]
    intact = [model.log_probs([model.readable(split_words(row["article"], 15))], [row["summary"]]) for row in tested]
    pruned = headwise.load(tmp_path / "model")
    after = [pruned.log_probs([model.readable(split_words(row["article"], 15))], [row["summary"]]) for row in tested]
    pairs = ((new.log_probs[0].cpu(), old.log_probs[0].cpu()) for new, old in zip(after, intact, strict=True))
    kl = [torch.nn.functional.kl_div(*pair, reduction="batchmean", log_target=True).item() for pair in pairs]
    assert found.table("curve")[1]["kl"] == pytest.approx(np.mean(kl), abs=1e-4)
    assert len(tested) == 2 and found.table("curve")[1]["nll"] == pytest.approx(np.mean(losses), abs=1e-4)


def test_heads_that_do_nothing_are_pruned_first(checkpoints, demo, tmp_path):
    model, idle = headwise.load(checkpoints["t5"]), {Head("encoder", 1, 2), Head("cross", 0, 0)}
    for head in idle:
        model.parts().attention[head.kind][head.layer].values.weight.data[4 * head.head : 4 * head.head + 4] = 0
    found = headwise.prune(model, demo, tmp_path, keep=16 / 18, limit=4, max_words=15, decoded_articles=0, points=1)
    assert {Head.parse(row["name"]) for row in found.table("pruned")} == idle
    assert found.table("curve")[1]["delta_nll"] == pytest.approx(0, abs=1e-6)
    assert all(f'<td data-value="{head}">' in found.report.read_text() for head in idle)
