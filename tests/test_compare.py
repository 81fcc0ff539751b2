"""Matching heads, and tests over seeds."""

import json
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pandas as pd
import pytest
import tiny
from click.testing import CliRunner
from pages import text_of
from scipy import stats
from scipy.spatial.distance import jensenshannon
from statsmodels.stats.power import TTestPower

import headwise
from headwise.cli.app import app
from headwise.errors import HeadwiseError
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import Comparison, in_most_seeds, metric_name
from headwise.jobs.compare.run import count_heads, highest_head
from headwise.jobs.compare.run_audits import summary_length
from headwise.jobs.compare.run_matching import KeptRows, exchanges, head_distances, match_heads
from headwise.report.pages import write_report
from headwise.statistics.across_seeds import over_seeds_and_articles, spearman

pytestmark = pytest.mark.usefixtures("no_pages")
ORDER = [2, 0, 3, 1]


def model(demo, seed):
    words = sorted({word for row in tiny.rows(demo, "test") for word in row["article"].lower().split()})
    return tiny.copy_summarizer(words, seed, heads=4, width=32)


def blind(demo, seed):
    """Its embeddings are zero, so it sees positions and nothing of the words."""
    summarizer = model(demo, seed)
    summarizer.model.embedding.weight.data[:] = 0
    return summarizer


def permuted(demo):
    summarizer = model(demo, 0)
    for module in (layer.module for layers in summarizer.parts().attention.values() for layer in layers):
        for values in (
            tensor for part in (module.query, module.key, module.value) for tensor in (part.weight, part.bias)
        ):
            values.data = values.data.unflatten(0, (4, -1))[ORDER].flatten(0, 1)
        module.output.weight.data = module.output.weight.data.unflatten(1, (4, -1))[:, ORDER].flatten(1)
    return summarizer


@pytest.fixture(scope="module")
def audits(demo, flair_taggers, tmp_path_factory, no_pages):
    folder, rows = tmp_path_factory.mktemp("audits"), tiny.rows(demo, "test")
    options = {"pos_tagger": "lexicon", "ner_tagger": flair_taggers["ner_tagger"], "max_words": 60}
    options["decoding"] = {"beams": 1, "min_length": 8, "max_length": 10}
    options["analysis"] = {"resamples": 200, "partners": 5}
    headwise.audit(model(demo, 0), rows, folder / "plain", **options)
    headwise.audit(permuted(demo), rows[::-1], folder / "$x$ <b>", **options)
    nudged = model(demo, 0)
    nudged.parts().attention["encoder"][1].module.query.weight.data[16:24] *= 1.3
    headwise.audit(nudged, rows, folder / "nudged", **options)
    for seed in (1, 2):
        out, summaries = folder / f"blind-{seed}", [rows[0]["summary"]] * len(rows)
        facts = headwise.audit(blind(demo, seed), rows, out, summaries=summaries, **options | {"decoding": {}}).run
        facts["settings"]["decoding"] = {"beams": 1}  # as if it had written them, so that it has a ROUGE
        (out / "run.json").write_text(json.dumps(facts))
    return folder


def compare(folder, names, out, configurations=()):
    return tiny.compare([folder / name for name in names], out / "comparison", configurations)


def opened(result, browser):
    """Only the tests that look at a page draw it."""
    write_report(result)
    page = browser.new_page()
    page.goto(result.report.as_uri())
    return page


def said(result):
    return "\n".join(each.in_full() for each in result.findings())


def test_permuted_heads_are_matched_back_exactly(audits, tmp_path, browser):
    result = compare(audits, ["plain", "$x$ <b>"], tmp_path)
    matches = result.tables["matches"]
    assert len(matches) == 24 and (matches["matched_layer"] == matches["layer"]).all()
    assert [ORDER[head] for head in matches["matched_head"]] == matches["head"].tolist()
    matching = result.tables["matching"].set_index("kind")
    assert matches["distance"].max() < 0.005 < 0.05 < matching["any_distance"].min()
    assert (matching["q"][["encoder", "cross"]] < 0.05).all() and matching["same_configuration"].all()
    assert not matching["numbered_alike"].any() and "head_changes" not in result.tables
    page = opened(result, browser)
    assert "plain, $x$ <b>" in " ".join(page.inner_text("#seeds").split())
    assert page.eval_on_selector_all("img", "all => all.length && all.every(image => image.naturalWidth > 0)")
    closer = (matches["q"] <= 0.05).sum()
    assert (
        page.locator("#match-plot circle[stroke]").count() == page.locator("#matches .closer").count() == closer >= 12
    )
    page.locator("#match-plot circle").last.click()
    assert page.locator("tr:target td").nth(1).inner_text() in page.locator("#match-plot title").last.text_content()


def test_the_gain_over_the_lead_is_a_paired_t_interval_of_the_seeds_mean(audits, tmp_path):
    names = ["nudged", "plain"]
    table = compare(audits, names, tmp_path, ["copy", "copy"]).tables["lead"].set_index("metric")
    for metric in ("rouge1", "rougeLsum"):
        articles = [Audit(audits / name).articles.set_index("id") for name in names]
        own = sum(each["rouge"].str[metric] for each in articles) / 2
        test = stats.ttest_rel(own, lead := articles[0]["lead_rouge"].str[metric][own.index])
        expected = [2, (own - lead).mean(), *test.confidence_interval()]
        row = table.loc[metric, ["seeds", "difference", "difference_low", "difference_high"]]
        assert row.tolist() == pytest.approx(expected, abs=1e-4)


def test_every_match_is_listed_and_the_command_ends_with_the_difference(audits, tmp_path, browser):
    names = [f"--configuration={name}" for name in ("plain", "blind")]
    printed = CliRunner().invoke(
        app, ["compare", *(str(audits / n) for n in ("plain", "blind-1")), *names, f"--out={tmp_path}"]
    )
    assert "1 of 1" not in printed.stdout and re.search(
        r"\nAgainst blind, plain is .*\.\n(Before.*\n)?Report: .*\n$", printed.stdout
    )
    matches, page = pd.read_csv(tmp_path / "matches.csv"), opened(Comparison(tmp_path), browser)
    assert (
        Path(url2pathname(urlsplit(page.evaluate("pages.querySelector('a').href")).path))
        == audits / "plain/report.html"
    )
    scores = page.locator("table", has_text="Do they differ?")
    scores.get_by_role("button", name="Difference").click()
    sizes = [float(text.split()[0].replace("−", "-")) for text in scores.locator("td:nth-child(2)").all_inner_texts()]
    assert len(set(sizes)) > 2 and sizes == sorted(sizes, reverse=True)
    page.click("text=Every head's match")
    assert page.locator("#matches td:last-child").all_inner_texts() == [""] * len(matches) and len(matches) == 24
    assert "The runs plain and blind differ in their weights and their decoding." in printed.stdout
    summaries = [Audit(audits / name).articles["summary"][0] for name in ("plain", "blind-1")]
    assert page.locator("#runs tbody tr").nth(3).locator("td").all_inner_texts() == summaries


def test_tag_blind_models_share_no_tag_role(audits, tmp_path):
    roles = compare(audits, ["blind-1", "blind-2"], tmp_path).tables["roles"]
    assert roles[roles["role"].str.contains(":") & (roles["seeds_with_role"] > 1)].empty


def test_independent_heads_match_no_better_than_chance():
    """Though on the articles that chose the pairs they always do."""
    random, results, flattered = np.random.default_rng(0), [], []
    for _ in range(20):
        rows = random.dirichlet([0.2] * 40, (8, 2, 6, 3))
        distances = np.stack([head_distances(ours, theirs) for ours, theirs in rows])
        kept = [KeptRows(ours, theirs, exchanges(theirs, None), list(map(str, range(40)))) for ours, theirs in rows]
        results.append(result := match_heads(distances, kept))
        flattered.append(distances[::2].mean() - distances[::2, result.first, result.second].mean())
    gains = [result.summary["gain"] for result in results]
    assert min(flattered) > 0 and abs(np.mean(gains)) < np.mean(flattered) / 5
    assert sum(result.summary["p"] <= 0.05 for result in results) <= 2


def test_scrambled_rows_keep_their_weights_and_their_landmarks():
    rows, attending = np.random.default_rng(0).dirichlet([5] * 300, (8, 2)).astype(np.float32), np.array([100, 200])
    moved = np.take_along_axis(rows, exchanges(rows, attending)[None], -1)
    assert (np.sort(moved) == np.sort(rows)).all() and (moved != rows).mean() > 0.7
    for row, word in enumerate(attending):
        kept = [0, 1, word - 1, word, word + 1, 298, 299]
        assert (moved[:, row, kept] == rows[:, row, kept]).all()
        assert np.abs(np.argsort(moved[0, row]) - np.argsort(rows[0, row])).max() < 16


def test_distances_are_scipys_with_special_mass_as_one_more_entry():
    first, second = np.random.default_rng(0).dirichlet([0.5] * 6, (2, 3, 4))
    expected = [[jensenshannon(a, b, axis=1).mean() for b in second] for a in first]
    assert head_distances(first[..., :5], second[..., :5]) == pytest.approx(np.array(expected), abs=1e-5)


def test_the_test_weighs_seeds_and_articles_and_the_interval_only_articles():
    """The variance of a mean of seed and article effects is the sum of theirs."""
    random = np.random.default_rng(0)
    seeds, articles = random.normal(size=20), random.normal(0, 3, size=200)
    result = over_seeds_and_articles([(seed + articles)[:, None] for seed in seeds], 4000)
    assert result.value == pytest.approx(seeds.mean() + articles.mean())
    reaches = [np.diff(stats.ttest_1samp(each, 0).confidence_interval())[0] for each in (seeds, articles)]
    assert replace(result, value=np.hypot(*reaches) / 2).p() == pytest.approx(0.05, abs=0.01)
    assert np.diff(result.interval())[0] == pytest.approx(reaches[1], rel=0.05)
    shifted = over_seeds_and_articles([(seed + articles + 2)[:, None] for seed in seeds], 4000) - result
    assert shifted.value == pytest.approx(2) and shifted.p() < 0.001
    assert replace(shifted, value=2**0.5 * reaches[0] / 2).p() == pytest.approx(0.05)  # the articles cancel
    assert over_seeds_and_articles([np.array([[1, 0], [1, 4]]), np.array([[5, np.nan], [3, 1]])], 100).seeds == [
        0.5,
        4,
    ]


def test_seeds_against_a_checkpoint_are_a_t_test_and_one_trained_seed_is_none():
    def estimate(*values, **options):
        return over_seeds_and_articles([np.full((10, 1), value) for value in values], 50, **options)

    result = estimate(1.0, 3.0, 2.3) - estimate(0.5)
    assert result.p() == pytest.approx(stats.ttest_1samp([1, 3, 2.3], 0.5).pvalue)
    assert result.seeds_needed() == pytest.approx(TTestPower().solve_power(1.6 / 1.015, alpha=0.05, power=0.8), abs=1)
    assert np.isnan((estimate(9.0, trained=True) - estimate(0.5)).p())


def test_the_best_of_many_tag_blind_heads_has_no_excess():
    random = np.random.default_rng(0)
    result = [over_seeds_and_articles([random.normal(size=(60, 64))], 200) for _ in range(100)]
    assert abs(np.mean([each.value for each in result])) < 0.04  # the plain maximum is 0.3
    assert sum(each.interval()[0] > 0 for each in result) <= 5
    assert over_seeds_and_articles([random.normal(size=(600, 64)) + np.eye(64)[7]], 200).value == pytest.approx(
        1, abs=0.1
    )


@pytest.mark.parametrize("seed", range(10))
def test_correlations_are_scipys(seed):
    random = np.random.default_rng(seed)
    values, rouge = random.integers(6, size=(25, 3)).astype(float), random.integers(9, size=25).astype(float)
    values[random.random(values.shape) < 0.2] = np.nan
    expected = [stats.spearmanr(column, rouge, nan_policy="omit") for column in values.T]
    result = spearman(values, rouge)
    assert result["rho"] == pytest.approx([each.statistic for each in expected])
    assert result["q"] == pytest.approx(stats.false_discovery_control([float(each.pvalue) for each in expected]))


def test_the_command_counts_recurrence_and_differences(audits, tmp_path):
    names = ["plain", "blind-1", "blind-2"]
    for name, roles in zip(names, ({0: "entity:LOC"}, {1: "entity:LOC", 9: "positional entity:LOC"}, {}), strict=True):
        heads = Audit(shutil.copytree(audits / name, tmp_path / name)).heads
        heads.assign(role=[roles.get(row, "") for row in heads.index]).to_csv(
            tmp_path / name / "heads.csv", index=False
        )
    arguments = ["compare", *(str(tmp_path / name) for name in names), "--out", str(tmp_path / "out")]
    CliRunner().invoke(app, [*arguments, *["--configuration", "one"] * 3], catch_exceptions=False)
    printed = text_of(tmp_path / "out")
    assert re.search(r"Heads in plain +Heads in blind-1 +Heads in blind-2 names of places 2 of 3 1 2 0 ", printed)
    assert "Fewer than 5 seeds" in printed
    assert json.loads((tmp_path / "out/metrics.json").read_text())["one/seeds_with_entity_LOC"] == 2

    result = compare(tmp_path, names, tmp_path)
    assert list(result.run["runs"].values()) == ["plain", *["blind-1 and 1 more"] * 2]
    rouge = [json.loads((audits / name / "run.json").read_text())["rouge"]["rouge1"] for name in names]
    difference = result.tables["differences"].set_index("metric").loc["rouge1"]
    assert difference["difference"] == pytest.approx(rouge[0] - np.mean(rouge[1:]), abs=1e-3)
    assert difference["runs_low"] < difference["difference"] < difference["runs_high"]
    means = result.tables["configurations"].set_index("seeds")[["low", "high"]]
    assert difference[["low", "high"]].isna().all() and means.loc[2].isna().all(axis=None)
    assert means.loc[1].notna().all(axis=None) and "blind-1 and 1 more/rouge1_low" not in result.metrics()
    assert "cannot tell: a gap of this size takes" in said(result)
    assert "The scores of plain less those of “blind-1 and 1 more”, with" in said(result)
    assert result.headline()["plain/rouge1"] == pytest.approx(rouge[0], abs=1e-3)


def test_a_model_and_its_nudged_copy_are_compared_head_by_head(audits, tmp_path, browser):
    result = compare(audits, ["plain", "nudged"], tmp_path, ["base", "tuned"])
    assert "24 of 24 heads match the head of their own number, so they" in said(result)
    assert "encoder.1.2 lies farthest" in said(result)
    changes, (before, after) = (
        result.tables["head_changes"],
        (Audit(audits / name).heads for name in result.run["runs"]),
    )
    assert changes["delta_entropy"].to_numpy() == pytest.approx(after["entropy"] - before["entropy"], abs=1e-5)
    assert changes["delta_entropy_high"][6] < 0 and changes["changed"][6] and not changes["changed"][:6].any()
    assert result.findings_at("answer")[1].claim.startswith(
        f"From plain to nudged, {changes['changed'].sum()} of 24 heads"
    )
    page = opened(result, browser)
    assert "encoder.1.2" in page.locator("#changes tbody tr").first.text_content()


def test_prompts_of_a_language_model_are_configurations_even_without_tags(audits, language_model, demo, tmp_path):
    rows, options = tiny.rows(demo, "test"), {"taggers": "none", "summaries": "references", "limit": 6, "max_words": 60}
    for name in ("Shorten", "Sum up"):
        headwise.audit(headwise.load(language_model, prompt=name + ": {article}"), rows, tmp_path / name, **options)
    result = tiny.compare([tmp_path / "Shorten", tmp_path / "Sum up", audits / "plain"], tmp_path / "out")
    assert list(result.run["runs"].values()) == ["Shorten", "Sum up", "plain"]
    assert result.tables["matching"][["first", "second", "kind"]].to_numpy().tolist() == [
        ["Shorten", "Sum up", "decoder"]
    ]
    assert result.tables["runs"][["entity_share", "pos_heads"]].isna().all(axis=1).tolist() == [True, True, False]
    assert "The runs Shorten and “Sum up” are of one model, and differ in their prompt." in said(result)
    assert len(result.tables["head_changes"]) == 8
    masses = [Audit(tmp_path / name).heads["article_mass"].mean() for name in ("Shorten", "Sum up")]
    assert result.tables["differences"].query("metric == 'article_mass'")["difference"].tolist() == pytest.approx(
        [masses[0] - masses[1]], abs=1e-5
    )
    write_report(result)
    assert ">nan<" not in result.report.read_text() and "share no kind of attention" in result.run["notes"][-1]


@pytest.mark.parametrize(
    ("summary", "words"),
    [("The U.S. won't sign, he said.", 6), ("我们喜欢北京", 3), ("ฉันชอบกินข้าว", 4), ("In 北京 today", 3)],
)
def test_a_summarys_length_is_in_words_in_any_script(summary, words):
    assert summary_length(summary) == words


def test_roles_of_different_tokens_have_different_metrics():
    assert len({metric_name(f"a/seeds_with_piece:{token}") for token in (".", ",", "▁", "_", "/")}) == 5


def test_a_count_of_heads_has_those_that_surely_and_possibly_meet_the_rule():
    noise = np.array([-1, 1] * 50)[:, None] * 0.1  # a standard error of 0.01
    margins = noise + [0.2, 0.01, -0.01, -0.2, np.nan]
    holds = np.array([True, True, False, False, False])
    assert count_heads("n", holds, margins) == {"n": 2, "n_low": 1, "n_high": 3}
    assert count_heads("n", holds, margins, noise + [0, 1, -1, 1, 1]) == {"n": 2, "n_low": 0, "n_high": 2}


def test_the_highest_heads_interval_allows_for_its_being_the_highest():
    random, names = np.random.default_rng(0), list(map(str, range(64)))
    result = [highest_head("top", names, random.normal(size=(60, 64)), np.zeros((60, 64))) for _ in range(200)]
    assert min(each["top"] for each in result) > 0  # though every head's true mean is 0
    assert sum(each["top_low"] > 0 for each in result) <= 10


def test_the_papers_measures_are_those_of_the_audits_own_files(audits, tmp_path, browser):
    result = compare(audits, ["plain", "$x$ <b>", "blind-1"], tmp_path, ["one"] * 3)
    plain, permuted, blind = (Audit(audits / name) for name in result.run["runs"])
    run = result.table("runs")[0]
    assert run["entity_share"] == pytest.approx(plain.run["article_shares"]["nep"])
    lead = plain.run["rouge"]["rouge2"] - plain.run["lead_rouge"]["rouge2"]
    assert run["rouge2_over_lead_low"] < run["rouge2_over_lead"] == pytest.approx(lead, abs=1e-3)
    ours, *others = (audit.run["rouge"]["rouge1"] for audit in (plain, permuted, blind))
    assert run["rouge1_over_other_seeds"] == pytest.approx(ours - np.mean(others), abs=1e-3)

    kinds = result.tables["kinds"].set_index(["run", "kind"])
    for kind, heads in plain.heads.groupby("kind"):
        row = kinds.loc["plain", kind]
        assert (row["heads"], row["positional_heads"]) == (8, (heads["neighbor_ratio"] >= 0.6).sum())
        if kind == "decoder":
            assert np.isnan(row["top_nep"])
            continue
        assert row["twice_share_heads"] == (heads["nep"] >= 2 * plain.run["article_shares"]["nep"]).sum()
        for metric in ("pos_kl", "nep"):
            best = heads.loc[heads[metric].idxmax()]
            assert row[f"top_{metric}_head"] == f"{kind}.{best['layer']}.{best['head']}"
            for end in ("", "_null", "_excess"):
                assert row[f"top_{metric}{end}"] == pytest.approx(best[metric + end], abs=1e-6)
    page = opened(result, browser)
    assert page.locator("#kinds tbody tr").count() == 9 and "nan" not in page.text_content("#kinds")
    assert re.search(r"\d \(\d to \d\)", page.text_content("#kinds"))


def test_a_head_on_one_token_has_no_highest_tag_score_but_keeps_its_role(audits, tmp_path):
    heads = Audit(shutil.copytree(audits / "plain", tmp_path / "plain")).heads.assign(role="")
    first, second = heads.query("kind == 'cross'").nlargest(2, "pos_kl").index
    heads.loc[first, "role"] = "piece:. pos:ANY"
    heads.loc[heads["pos_kl_excess"] > heads["pos_kl_excess"][second], "role"] = "piece:. pos:ANY"
    heads.to_csv(tmp_path / "plain/heads.csv", index=False)
    result = tiny.compare([tmp_path / "plain", audits / "blind-1"], tmp_path / "out")
    row = result.tables["kinds"].set_index(["run", "kind"]).loc["plain", "cross"]
    assert row["top_pos_kl"] == pytest.approx(heads["pos_kl"][second], abs=1e-6)
    assert row["pos_heads"] == len(heads.query("kind == 'cross' and role != ''"))
    assert result.table("runs")[0]["max_pos_kl_excess"] == pytest.approx(heads["pos_kl_excess"][second])


def test_one_seed_each_and_pruned_heads_hold_no_role(audits, tmp_path):
    for name in ("plain", "blind-1"):
        heads = Audit(shutil.copytree(audits / name, tmp_path / name)).heads
        heads = heads.assign(role=["positional"] * 3 + [""] * 21, pruned=heads.index == 0)
        heads.to_csv(tmp_path / name / "heads.csv", index=False)
    result = compare(tmp_path, ["plain", "blind-1"], tmp_path)
    assert {row["heads_per_seed"] for row in result.table("roles")} == {"2"}
    write_report(result)
    assert len(result.tables["matches"]) == 23 and ">nan<" not in result.report.read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"id": "test-1"', '"id": "x"', "different articles"), ('"text": "', '"text": "x', "different texts")],
)
def test_audits_of_other_articles_are_refused(audits, tmp_path, old, new, message):
    file = shutil.copytree(audits / "plain", tmp_path / "other") / "articles.jsonl"
    file.write_text(file.read_text().replace(old, new, 1))
    if message == "different articles":  # or the audit would be refused as damaged
        scores = pd.read_parquet(file.with_name("scores.parquet"))
        scores.replace({"id": {"test-1": "x"}}).to_parquet(file.with_name("scores.parquet"))
    with pytest.raises(HeadwiseError, match=message):
        tiny.compare([audits / "plain", tmp_path / "other"], tmp_path / "out")
    with pytest.raises(HeadwiseError, match="named twice"):
        tiny.compare([audits / "plain"] * 2, tmp_path / "out")
    with pytest.raises(HeadwiseError, match=re.escape("no part of earlier comparisons")):
        tiny.compare([audits / "plain"], tmp_path / "other")


def test_an_audit_without_rows_is_compared_but_not_matched(audits, tmp_path):
    shutil.copytree(audits / "plain", tmp_path / "old", ignore=shutil.ignore_patterns("rows.npz"))
    result = tiny.compare([audits / "plain", tmp_path / "old"], tmp_path / "out")
    assert "matches" not in result.tables and "not matched for old" in result.run["notes"][-1]
    assert set(result.tables["configurations"]["seeds"]) == {1} and "again: old" in " ".join(result.run["notes"])


def edited(source, target, change):
    facts = json.loads((shutil.copytree(source, target) / "run.json").read_text())
    change(facts)
    (target / "run.json").write_text(json.dumps(facts))
    return target


def test_two_checkpoints_of_one_training_are_not_two_seeds(audits, tmp_path):
    folders = [
        edited(audits / name, tmp_path / name, lambda run, at=at: run["model"].update(training={"seed": 1, "step": at}))
        for at, name in enumerate(("plain", "blind-1"))
    ]
    assert list(tiny.compare(folders, tmp_path / "apart").seeds) == ["plain", "blind-1"]
    assert tiny.compare(folders, tmp_path / "out", ["one"] * 2).run["repeats"] == ["blind-1"]


def test_a_cut_that_removed_nothing_is_the_whole_article(demo, tmp_path):
    rows, options = tiny.rows(demo, "test")[:3], {"taggers": "none", "summaries": "references"}
    cuts = {"whole": None, "roomy": 100_000, "short": 20}
    for seed, (name, words) in enumerate(cuts.items()):
        headwise.audit(model(demo, seed), rows, tmp_path / name, max_words=words, **options)
    two, three = (compare(tmp_path, list(cuts)[:count], tmp_path / str(count)) for count in (2, 3))
    assert list(three.run["runs"].values()) == ["whole and 1 more"] * 2 + ["short"]
    assert "different lengths" in said(three) and "different lengths" not in said(two)


def test_roles_of_two_definitions_are_not_compared(audits, tmp_path):
    heads = shutil.copytree(audits / "blind-1", tmp_path / "old") / "heads.csv"
    table = pd.read_csv(heads)
    table.drop(columns=table.filter(like="copy_score")).to_csv(heads, index=False)
    with pytest.raises(HeadwiseError, match="old was audited by Headwise 0.3.0 or earlier"):
        tiny.compare([audits / "plain", tmp_path / "old"], tmp_path / "out")


def test_copying_and_repetition_are_shares_of_a_summarys_words(audits, tmp_path):
    file = shutil.copytree(audits / "plain", tmp_path / "looping") / "articles.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    openings = [" ".join(re.findall("[A-Za-z0-9]+", row["text"])[:4]) for row in rows]
    looping = (row | {"summary": f"{own} zz yy xx zz yy xx."} for row, own in zip(rows, openings, strict=True))
    file.write_text("".join(json.dumps(row) + "\n" for row in looping))
    means = tiny.compare([file.parent, audits / "blind-1"], tmp_path / "out").tables["configurations"]
    own = means.query("configuration == 'looping'").set_index("metric")["mean"]
    assert own[["summary_words", "copied_share", "repeated_share"]].tolist() == pytest.approx([10, 0.4, 0.3])


def test_reliance_is_compared_where_both_audits_have_it(demo, tmp_path):
    options = {"limit": 5, "max_words": 20, "summaries": "references", "rank": True, "exact": 2}
    first, second = (headwise.audit(model(demo, n), demo, tmp_path / str(n), **options) for n in (0, 1))
    differences = tiny.compare([first.folder, second.folder], tmp_path / "out", ["a", "b"]).tables["differences"]
    (row,) = differences.query("metric == 'max_kl'").to_dict("records")
    largest = [each.ranking.query("mode == 'zero'")["kl"].max() for each in (first, second)]
    assert row["runs_low"] < row["difference"] == pytest.approx(largest[0] - largest[1], abs=1e-6)


@pytest.mark.parametrize(("seeds", "typical"), [(3, False), (5, True)])
def test_a_claim_about_a_typical_seed_takes_enough_seeds_in_order(seeds, typical):
    ours, theirs = (
        over_seeds_and_articles([np.full((9, 1), gap + n / 99) for n in range(seeds)], 50) for gap in (5, 0)
    )
    assert (ours - theirs).p() < 0.001 and (ours - theirs).p_of_ranks == pytest.approx(2 / math.comb(2 * seeds, seeds))
    assert ((ours - theirs).p_of_ranks <= 0.05) == typical


def test_most_seeds_are_tested_for_four_roles_however_many_stray_ones_there_are():
    """Nine of ten seeds give p = 11 / 1024, which is under 0.05 / 4, and eight give 56 / 1024."""
    heads = {"pos:NOUN": "1111100000", "pos:VERB": "0000011110", "positional": "1111111100", "copying": "2" * 10}
    heads |= {f"piece:{word}": "1000000000" for word in "abcdefghijkl"}
    rows = [{"role": role, "seeds": 10, "heads_per_seed": " ".join(counts)} for role, counts in heads.items()]
    assert in_most_seeds(rows) == ["copying", "pos"]
