"""Steering, and attention against importance."""

import numpy as np
import pytest
import torch
import variants
from hypothesis import given
from hypothesis import strategies as st
from intervening import ARTICLE, SUMMARY, intervene, records, silence

from headwise.corpus.records import Record
from headwise.effects.words import gradient_times_input, leave_one_out, without_word
from headwise.heads.edits import Site
from headwise.heads.head import Head
from headwise.jobs.importance.settings import ImportanceSettings
from headwise.jobs.steer.run_words import Steer, Tagged, count_swaps, steer_onto
from headwise.jobs.steer.settings import SteerSettings
from headwise.models.loading import load_model
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags
from headwise.text.words import split_words

pytestmark = pytest.mark.usefixtures("no_pages")


def tagged(text):
    words, labels = zip(
        *((word.partition("/")[0], word.partition("/")[2] or "O") for word in text.split()), strict=True
    )
    return Tagged(words, Tags(["NOUN"] * len(words), list(labels)))


def test_a_steered_row_by_hand():
    weights = torch.tensor([[[0.6, 0.1, 0.3, 0.0], [1.0, 0.0, 0.0, 0.0]]])
    found = Steer(torch.tensor([0.0, 1.0, 1.0]), 0.5)(weights, Site(torch.ones(1, 2, 4, dtype=torch.bool), None))
    assert found[0].numpy() == pytest.approx(np.array([[0.3, 0.175, 0.525, 0], [0.5, 0.25, 0.25, 0]]))


@pytest.mark.parametrize("name", ["copy", "t5", "bart"])
@pytest.mark.parametrize("head", [Head("cross", 0, 1), Head("encoder", 0, 1)])
def test_all_of_a_steered_heads_attention_lands_on_the_class(checkpoints, name, head):
    model, article = load_model(checkpoints[name]), tagged("Police held Ada/PER Belson/PER in Corford/LOC")
    text = split_words(" ".join(article.words))
    assert steer_onto("ORG", article, model.source_links(text), 1.0) is None
    with model.edited({head: steer_onto("PER", article, model.source_links(text), 1.0)}):
        weights = next(model.attend([text], [SUMMARY])).attention[head.kind].weights[1]
    assert weights[:, 2:4].sum(1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("after", "swaps"),
    [
        ("storm hits Ada/PER Belson/PER on Monday", 1),
        ("storm hits Belson/LOC on Monday", 1),  # the article knows better than a tagger misled by the slot
        ("storm hits Dunwick/LOC on Monday", 0),
        ("Ada/PER says storm hits Corford/LOC on Monday", 0),
        ("storm hits Corford/LOC on Ada/PER", 0),
    ],
)
def test_swaps_by_hand(after, swaps):
    article, before = tagged("Ada/PER Belson/PER left Corford/LOC"), tagged("storm hits Corford/LOC on Monday")
    assert count_swaps(article, before, tagged(after), "LOC", "PER") == swaps
    assert tagged("Ada/PER Belson/PER and Bo/PER").count("PER") == 2


def test_steering_the_copy_head_changes_the_entities_and_silent_controls_do_not(
    checkpoints, demo, flair_taggers, tmp_path
):
    model, taggers = load_model(checkpoints["copy"]), Taggers.named("lexicon", flair_taggers["ner_tagger"])
    model.model.gate.bias.data += 20
    for layers in model.parts().attention.values():
        for layer in layers:
            layer.output.data *= 1e-12  # at 0 the heads would count as pruned, and be no controls
    rows = [*records(demo, 6), Record("plain", "it rained all day .", "Rain.")]
    options = {"heads": [str(model.copy_head)], "beams": 1, "min_length": 1, "max_length": 2}
    found = intervene(SteerSettings, model, rows, tmp_path / "out", taggers, **options)
    table, (effect,) = found.table("steering"), found.table("steering_effects")
    for row, record, tags in zip(table, rows, taggers.tag([each.text(400) for each in rows]), strict=True):
        persons = {word.lower() for word, label in zip(record.text(400).words, tags.ner, strict=True) if label == "PER"}
        assert row["steered"] == bool(persons)
        assert not persons or set(row["summary_after"].lower().split()) <= persons
    assert not table[-1]["steered"] and effect["articles"] == sum(row["steered"] for row in table) >= 3
    assert effect["delta_to"] > 0 and effect["delta_to_difference"] == effect["delta_to"]
    assert (effect["controls"], effect["changed_control"]) == (3, 0)


@pytest.mark.parametrize("name", ["copy", "t5", "bart"])
def test_gradient_times_input_equals_a_finite_difference(checkpoints, name):
    """It is the slope of the log-probability as a word's embeddings are scaled."""
    model, text = load_model(checkpoints[name]), split_words(ARTICLE)
    found, links = gradient_times_input(model, text, SUMMARY), model.source_links(text)

    def scaled(word, factor):
        def scale(module, args, output):
            hook.remove()
            pieces = links.piece[links.word == word].to(output.device)
            return output.index_copy(1, pieces, output[:, pieces] * factor)

        hook = model.parts().embedding.register_forward_hook(scale)
        forced = model.log_probs([text], [SUMMARY])
        return forced.log_probs[0].double().gather(1, forced.targets[0][:, None]).sum().item()

    slopes = [abs(scaled(word, 1.004) - scaled(word, 0.996)) / 0.008 for word in range(len(text))]
    assert found == pytest.approx(slopes, rel=0.05, abs=0.02 * max(slopes))


def test_importance_follows_the_memory_where_nothing_else_reads_the_article():
    model = variants.make("memory")
    for head in (head for head in model.heads() if head.kind == "cross"):
        silence(model, head)
    model.model.gate.weight.data[:], model.model.gate.bias.data[:] = 0, -100
    assert gradient_times_input(model, split_words("a b c d"), "b c").min() > 1e-5


def test_a_word_that_only_copying_can_write_is_infinitely_important(checkpoints):
    moved = leave_one_out(load_model(checkpoints["copy"]), split_words("Police held Zyx today"), "Zyx", [1, 2])
    assert np.isfinite(moved).tolist() == [True, False]


@given(st.text("ab,.' \n", min_size=1, max_size=20), st.integers(0, 20))
def test_deleting_a_word_keeps_the_others(text, word):
    whole = split_words(f"x {text}")
    word %= len(whole)
    assert without_word(whole, word).words == whole.words[:word] + whole.words[word + 1 :]


def test_the_copy_head_of_a_model_that_only_copies_agrees_with_deleting_words(checkpoints, tmp_path):
    """With every output projection at zero, a word matters only through the copy head's attention on it."""
    model = load_model(checkpoints["copy"])
    for head in model.heads():
        silence(model, head)
    model.model.gate.bias.data += 20
    model.model.embedding.weight.data *= 100  # so that positions, which a deletion shifts, do not count
    rows = [Record("a", " ".join(model.vocabulary.words[5:25]))]
    found = intervene(ImportanceSettings, model, rows, tmp_path / "out", beams=1, min_length=1, max_length=1)
    taus = {row["name"]: row["tau_leave_one_out"] for row in found.table("importance")}
    assert max(taus, key=taus.get) == str(model.copy_head) and taus[str(model.copy_head)] > 0.4
    assert found.table("importance_check")[0]["words"] == 20
