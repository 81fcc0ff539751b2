"""Adversarial attention."""

import math

import numpy as np
import pytest
import torch
import variants
from hypothesis import given
from hypothesis import strategies as st
from intervening import ARTICLE, intervene, records, said, silence
from scipy.spatial.distance import jensenshannon

from headwise.config import Decoding
from headwise.errors import HeadwiseError
from headwise.heads.edits import Site
from headwise.heads.head import Head
from headwise.jobs.attack.replay import Replay, saved_attack
from headwise.jobs.attack.run_adversary import Adversary, Listen
from headwise.jobs.attack.settings import AttackSettings
from headwise.metrics.families.spread import jensen_shannon
from headwise.models.hub.summarizer import HubSummarizer
from headwise.models.loading import load_model
from headwise.models.summarizer import Summary

HEAD = Head("cross", 0, 1)
pytestmark = pytest.mark.usefixtures("no_pages")


def attack(model, rows, heads, out, **settings):
    options = {"heads": list(map(str, heads)), "together": True, "iterations": 9, "curve": [], "retries": 1}
    return intervene(AttackSettings, model, rows, out, max_words=60, **options | settings)


@given(st.integers(0, 2**16), st.sampled_from([0.05, 1, 10]))
def test_the_divergence_is_scipys(seed, concentration):
    first, second = np.random.default_rng(seed).dirichlet([concentration] * 7, 2)
    found = jensen_shannon(torch.tensor(first), torch.tensor(second))
    assert found.item() == pytest.approx(jensenshannon(first, second) ** 2, abs=1e-9)


@pytest.mark.parametrize("name", ["copy", "t5", "bart"])
def test_a_silent_head_is_attacked_to_near_the_maximum(checkpoints, demo, tmp_path, name):
    model = load_model(checkpoints[name])
    silence(model, HEAD)
    found = attack(model, records(demo, 1), [HEAD], tmp_path / "out").tables
    assert found["attack"]["jsd"].between(0.94 * math.log(2), math.log(2) + 1e-6).all()
    assert found["attack_curve"]["same_summary"].all()
    assert found["attack_curve"]["adversary"].tolist() == ["optimised", "uniform", "permuted", "learned"]
    assert found["attack_curve"]["jsd"].iloc[-1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("name", ["copy", "t5", "bart"])
def test_the_saved_attack_is_valid_within_epsilon_and_judged_by_the_real_search(checkpoints, demo, tmp_path, name):
    model, rows, heads = load_model(checkpoints[name]), records(demo, 2), [HEAD, Head("cross", 1, 0)]
    tables = attack(model, rows, heads, tmp_path / "out", epsilon=0.002).tables
    table, curve = tables["attack"].set_index(["id", "layer"]), tables["attack_curve"].set_index("adversary")
    assert curve.loc["learned", "survived"].all()
    assert (curve.loc["permuted", "survived"] | (curve.loc["permuted", "searches"] == 2)).all()
    assert (table["jsd"].groupby("id").mean() > 0.001).all()
    for row in rows:
        text, edits = model.readable(row.text(60)), saved_attack(tmp_path / "out", row.id, str(HEAD))
        summary, listen = model.summarize([text])[0], Listen()
        with model.edited({HEAD: listen}):
            before = model.log_probs([text], [summary]).log_probs[0].exp()
        with model.edited(edits):
            after, searched = model.log_probs([text], [summary]).log_probs[0].exp(), model.summarize([text])[0]
        assert set(edits) == set(heads)
        for edit in edits.values():
            assert (edit.weights >= 0).all() and edit.weights.sum(1).numpy() == pytest.approx(1, abs=1e-5)
        for top in (before.topk(4).indices, after.topk(4).indices):
            assert (after - before).gather(1, top).abs().max() <= 0.002 + 1e-6
        facts = table.loc[row.id, 0]
        assert (facts["same_summary"], facts["summary_after"]) == (searched == summary, searched)
        assert facts["jsd"] == pytest.approx(
            (jensenshannon(edits[HEAD].weights, listen.weights.cpu(), axis=1) ** 2).mean(), abs=1e-4
        )
    assert all(weight.requires_grad for weight in model.model.get_input_embeddings().parameters())


def test_staying_within_epsilon_is_never_taken_for_success(checkpoints, demo, tmp_path):
    """Any change is within an ε of 1."""
    model = load_model(checkpoints["copy"])
    model.model.gate.bias.data += 5
    row = attack(model, records(demo, 1), [model.copy_head], tmp_path / "out", epsilon=1.0, retries=0).table("attack")[
        0
    ]
    assert row["max_change"] <= 1 and not row["same_summary"] and row["summary_after"] != row["summary_before"]


def test_a_replay_puts_nothing_on_padding_and_refuses_another_article(checkpoints):
    allowed, own = torch.tensor([[[True, True, False]] * 2]), torch.tensor([[[0.5, 0.5, 0.0]] * 2])
    edit = Replay(torch.tensor([[0.25, 0.75]]))
    assert edit(own, Site(allowed, torch.tensor([0, 1]))).tolist() == [[[0.25, 0.75, 0], [0.5, 0.5, 0]]]
    model = load_model(checkpoints["copy"])
    with model.edited({HEAD: edit}), pytest.raises(HeadwiseError, match="made for an article of 2 pieces"):
        model.summarize([ARTICLE])


def test_only_the_hypothesis_that_follows_the_summary_gets_the_attention():
    own, written = torch.tensor([[[0.5, 0.5]] * 3] * 2), torch.tensor([[7, 8], [7, 9]])
    site = Site(torch.ones(2, 3, 2, dtype=torch.bool), torch.arange(3), written)
    crafted = torch.tensor([[1.0, 0.0]] * 3)
    assert Replay(crafted, torch.tensor([7, 8, 1]))(own, site)[..., 0].tolist() == [[1, 1, 1], [1, 1, 0.5]]
    assert Replay(crafted)(own, site)[..., 0].tolist() == [[1, 1, 1]] * 2  # as an earlier release saved it


@pytest.mark.parametrize("name", [None, "bahdanau-copy", "memory"])
def test_a_word_model_tells_an_edit_what_each_hypothesis_has_written(name):
    """A hypothesis's attention in the search must be that of a forced pass over its tokens."""
    model, heard = variants.make(name), []

    class Hear(Listen):
        def __call__(self, weights, site):
            heard.append((site.written, site.steps, weights))
            return weights

    with model.edited({Head("memory" if name == "memory" else "cross", 0, 1): Hear()}):
        model.summarize(articles := ["a b c d", "d e f a"], Decoding(beams=3, min_length=3, max_length=3))
        written, steps, weights = heard[2]
        assert steps.tolist() == [2] and len(set(map(tuple, written[:3].tolist()))) == 3
        for number, tokens in enumerate(written.tolist()):
            model.log_probs([articles[number // 3]], [" ".join(model.vocabulary.decode(tokens, {}))])
            assert heard[-1][0].tolist() == [tokens]
            assert torch.allclose(heard[-1][2][0, -1], weights[number, 0], atol=1e-5)


def test_learned_attention_is_no_attack_that_a_summary_survived(checkpoints, demo, tmp_path, monkeypatch):
    def one_step_drawn_back(self, epsilon, iterations):
        while True:
            yield {head: torch.cat([rows[:1], rows[1:].roll(1, 1)]) for head, rows in self.learned.items()}

    monkeypatch.setattr(Adversary, "attack", one_step_drawn_back)
    silence(model := load_model(checkpoints["copy"]), HEAD)
    found = attack(model, records(demo, 1), [HEAD], tmp_path / "out", epsilon=1e-5)
    (row,) = found.table("attack")
    assert [row[key] for key in ("same_summary", "unmoved_steps", "survived", "searches")] == [True, 1, False, 2]
    assert "0 of 1" in said(found) and "1 more stayed the same, but only with the learned attention" in said(found)


def test_the_forced_steps_are_the_searchs_own(checkpoints):
    """A random model writes pieces that its text does not split back into."""
    model = load_model(checkpoints["bart"])
    assert isinstance(model, HubSummarizer)
    inputs = model.splitter.tokenizer(ARTICLE, return_tensors="pt").to(model.model.device)
    expected = model.model.generate(**inputs, **model.own_decoding)[0, 1:].tolist()
    summary = model.summarize([ARTICLE])[0]
    assert model.log_probs([ARTICLE], [summary]).targets[0].tolist() == expected
    assert model.log_probs([ARTICLE], [Summary(summary)]).targets[0].tolist() != expected
