"""One seeded round of the audit's calibration, and the sentences that a report makes of it."""

from types import SimpleNamespace

import pytest
from claims import audit as claims
from planted_heads import HEADS, kind_of, tagged

from headwise.jobs.audit.findings import findings
from headwise.metrics.families.tags import CLASS_COLUMNS

CASES = [name for name in HEADS if name not in ("a head on all determiners", "a head on some word of each article")]


@pytest.fixture(scope="module")
def pool():
    return tagged(claims.generated(60))


@pytest.fixture(scope="module")
def heads(pool):
    return claims.audit([HEADS[name] for name in CASES], pool, 0)[0].set_axis(CASES)


def said(heads, names, **run):
    """The findings of an audit whose model has just these heads."""
    table = heads.loc[names].assign(head=range(len(names))).reset_index(drop=True)
    facts = {"kinds": [vars(kind_of(names))], "articles": 60, "taggers": {"pos": "lexicon"}, "counts": {}}
    facts |= {"summary_shares": dict.fromkeys([*CLASS_COLUMNS, "nep"])} | run
    parts = {"analysis": claims.SETTINGS, "writing_kind": None, "scores": None, "trained_with": lambda _: {}}
    found = findings(SimpleNamespace(run=facts, heads=table, classes={}, **parts))
    return " ".join(text for each in found for text in (each["claim"], *(detail for _, detail in each["details"])))


@pytest.mark.parametrize("name", CASES)
def test_a_planted_head_gets_its_roles_and_no_false_one(heads, name):
    wanted, given = set(HEADS[name].roles.split()), set(heads.loc[name, "role"].split())
    assert wanted <= given <= wanted | set(HEADS[name].also_true.split())


def test_a_share_of_attention_counts_the_special_mass(heads):
    """It has 0.7 on the article, and about 0.6 of that on full stops."""
    share = heads.loc["a head on full stops", "top_piece_share"]
    assert share == pytest.approx(0.63, abs=0.04)
    text = said(heads, ["a head on full stops"])
    assert f"gives “.” {0.7 * share:.0%} of its attention. That is {share:.0%} of what it gives the article's" in text
    assert "1 head favours single tokens, and is not shown to have the role without those." in text


@pytest.mark.parametrize(
    ("name", "run", "sentence"),
    [
        ("even attention", {}, "No head is significantly above chance for named entities."),
        (claims.SLIGHT, {}, "1 head is significantly above chance, but under the 1.5 times chance"),
        ("a noun head", {}, "not clearly above what parts of speech predict"),
        ("a sink, whose little else is on verbs", {}, "No head could be tested for named entities: none has enough"),
        ("even attention", {"counts": {"articles_without_entities": 60}}, "could be tested for named entities: the"),
        ("even attention", {"units": 4}, "with 4 different articles, fewer than 30, they could not be tested"),
    ],
)
def test_the_reasons_for_no_role_are_kept_apart(heads, name, run, sentence):
    assert sentence in said(heads, [name], **run)


def test_heads_that_never_see_the_article_are_not_counted_as_untested(heads):
    names = ["a noun head", "a sink, whose little else is on verbs"]
    assert "1 more head could not be tested" in said(heads, names)
    reading = vars(kind_of(names))
    writing = reading | {"name": "self", "queries": "summary", "keys": "summary"}
    mixed = heads.assign(kind=heads["kind"].mask(heads.index == names[1], "self"))
    text = said(mixed, names, kinds=[reading, writing])
    assert "could not be tested" not in text and "that attend to words enough, none is positional" in text


def test_an_undecided_head_says_how_many_articles_would_tell(heads):
    """An interval of ±0.2 on 60 articles is an error of 0.1. To find 0.1, (1.645 + 0.842)² × 60 = 371 are needed."""
    wide = heads.assign(pos_kl_q=0.4, pos_kl_excess=0.02, pos_kl_excess_low=-0.18, pos_kl_excess_high=0.22)
    assert "For 1 head, these articles cannot tell: it would take about 380." in said(wide, ["even attention"])
