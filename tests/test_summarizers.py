"""The Summarizer interface, on the copy transformer and on each Hugging Face family."""

import json

import numpy as np
import obvious
import pytest
import tiny
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from headwise.config import Decoding
from headwise.errors import HeadwiseError
from headwise.heads.alignment import Alignment
from headwise.heads.edits import HeadEdit, Uniform, Zero
from headwise.heads.head import Kind
from headwise.heads.layer import LayerAttention, Links
from headwise.models.hub.summarizer import HubSummarizer
from headwise.models.loading import load_model
from headwise.text.words import split_words

pytestmark = pytest.mark.transformers_4
ARTICLES = [
    "Police arrested Ada Belson in Corford on suspicion of fraud. A lawyer declined to discuss the case.",
    'Rain is a risk, "she said."',
    "A storm struck Dunwick on Monday.",
]
SUMMARIES = ["Ada Belson is held in Corford.", "Rain is a risk.", "Storm"]
SHORT = Decoding(beams=2, min_length=4, max_length=6)
HEADS = ["encoder.0.1", "cross.1.0", "cross.0.1", "decoder.1.1"]


@pytest.fixture(scope="module", params=tiny.MODELS)
def name(request):
    return request.param


@pytest.fixture
def model(name, checkpoints):
    return load_model(checkpoints[name])


def log_probs(model):
    forced = model.log_probs(ARTICLES, SUMMARIES)
    return forced.log_probs[forced.targets >= 0].detach()


class Spy(HeadEdit):
    def __init__(self):
        self.seen = []

    def __call__(self, weights, site):
        self.seen.append((weights, site))
        return weights


def test_pieces_to_words_by_hand():
    """A special token, `ab`, `c,` which spans two words, a space, and `de`."""
    text = split_words("abc, de")
    links = Alignment.of([None, (0, 2), (2, 4), (4, 5), (5, 7)], text)
    rows = torch.tensor([[1, 0, 0, 0, 0], [0.2, 0.8, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0.4, 0.2, 0, 0, 0.4]])
    kind, rows_of = Kind("encoder", "article", "article", 1, 1), lambda queries: rows[None, queries]
    (found,) = LayerAttention(kind, 0, {"article": text}, Links(links, {"article": links}), rows_of, 5).blocks()
    assert links.pieces_per_word().tolist() == [1.5, 0.5, 2]
    assert found.weights[0].numpy() == pytest.approx(np.array([[0.65, 0.25, 0], [0.5, 0.5, 0], [0.1, 0, 0.7]]))
    assert found.special[0].tolist() == pytest.approx([0.1, 0, 0.2])


def test_attention_is_whole_and_the_same_twice_even_from_training_mode(model):
    model.model.train()
    first, second = (next(model.attend(ARTICLES[1:2], SUMMARIES[1:2])) for _ in range(2))
    for kind in model.kinds:
        found, sizes = first.attention[kind.name], {"article": 10, "summary": 5}
        assert found.weights.shape == (kind.layers * kind.heads, sizes[kind.queries], sizes[kind.keys])
        assert found.weights.sum(-1) + found.special == pytest.approx(1, abs=1e-5)
        noise = 1e-6 if torch.cuda.is_available() else 0  # A GPU does not repeat its sums exactly.
        np.testing.assert_allclose(found.weights, second.attention[kind.name].weights, 0, noise, equal_nan=False)


def test_a_batch_in_any_order_gives_the_summaries_of_each_article_alone(model):
    alone = [model.summarize([article])[0] for article in ARTICLES]
    assert model.summarize(ARTICLES) == alone == model.summarize(ARTICLES[::-1])[::-1]
    assert all(alone)


@pytest.mark.parametrize("head", HEADS)
def test_ablation_equals_zeroing_the_heads_slice_of_the_output_projection(model, head):
    before = log_probs(model)
    with model.edited({head: Zero()}):
        ablated, summaries = log_probs(model), model.summarize(ARTICLES[1:], SHORT)
    assert (ablated - before).abs().max() > 1e-3
    assert torch.equal(log_probs(model), before)

    kind, layer, number = head.split(".")
    module, heads = model._modules[kind][int(layer)], next(k.heads for k in model.kinds if k.name == kind)
    projection = next(getattr(module, name) for name in ("output", "o", "out_proj") if hasattr(module, name))
    projection.weight.data.unflatten(1, (heads, -1))[:, int(number)] = 0
    assert torch.allclose(log_probs(model), ablated, atol=1e-4)
    assert model.summarize(ARTICLES[1:], SHORT) == summaries


def test_a_uniform_head_is_uniform_over_what_it_may_see(model):
    with model.edited(dict.fromkeys(HEADS, Uniform())):
        together = model.log_probs(ARTICLES, SUMMARIES).log_probs[2, 0]
        alone = model.log_probs(ARTICLES[2:], SUMMARIES[2:]).log_probs[0, 0]
        reading = next(model.attend(ARTICLES[:1], SUMMARIES[:1]))
    assert torch.allclose(together[: len(alone)], alone, atol=1e-4)  # so nothing fell on padding
    per_piece = reading.attention["cross"].weights[1] / model.pieces_per_word(reading.article)
    assert per_piece == pytest.approx(per_piece[0, 0])
    assert not np.triu(reading.attention["decoder"].weights, 1).any()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_edits_are_undone_after_an_error(model, error):
    class Fails(HeadEdit):
        def __call__(self, weights, site):
            raise error

    before = log_probs(model)
    with pytest.raises(error), model.edited({"cross.0.0": Fails(), "encoder.0.0": Zero()}):
        log_probs(model)
    assert torch.equal(log_probs(model), before)
    assert not torch.overrides._get_current_function_mode_stack()
    with pytest.raises(HeadwiseError, match="has no head cross.9.0"), model.edited({"cross.9.0": Zero()}):
        pass


@pytest.mark.parametrize("head", ["cross.1.1", "decoder.1.1"])
def test_an_edit_learns_each_decoding_step(model, head):
    with model.edited({head: (spy := Spy())}):
        spied = model.summarize(ARTICLES[1:], SHORT)
    assert spied == model.summarize(ARTICLES[1:], SHORT)
    assert [set(site.steps.tolist()) for _, site in spy.seen] == [{step} for step in range(len(spy.seen))]
    assert all(len(site.steps) == weights.shape[1] for weights, site in spy.seen)


@pytest.mark.parametrize("reaches_context", [True, False])
def test_an_edit_may_give_one_articles_rows_for_all_its_hypotheses(checkpoints, reaches_context):
    class InOrder(HeadEdit):
        def __call__(self, weights, site):
            return torch.eye(weights.shape[-1], device=weights.device)[site.steps][None]

    model, edit = load_model(checkpoints["copy"]), InOrder()
    model.model.gate.bias.data += 20  # it only copies
    edit.reaches_context = reaches_context
    with model.edited({model.copy_head: edit}):
        (summary,) = model.summarize(["ada left for corford today"], Decoding(beams=4, min_length=3, max_length=3))
    assert summary.lower() == "ada left for"


def test_recorded_attention_is_the_winners_though_it_changes_its_slot(checkpoints):
    model, slots = load_model(checkpoints["copy"]), set()
    for article in ARTICLES:
        with model.edited({"cross.1.0": (spy := Spy())}):
            (summary,) = model.summarize([article], Decoding(beams=4))
        reading = next(model.attend([article], [summary]))
        assert "\n" not in summary
        for row, (hypotheses, _) in zip(reading.attention["cross"].weights[2], spy.seen, strict=False):
            gaps = np.abs(hypotheses[:, 0].cpu().numpy() - row).max(1)
            assert gaps.min() < 1e-5
            slots.add(gaps.argmin())
    assert len(slots) > 1


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_summaries_are_those_of_plain_generate(checkpoints, family, beams):
    loaded = obvious.load(checkpoints[family])
    found = load_model(checkpoints[family]).summarize(ARTICLES, Decoding(beams=1) if beams == 1 else None)
    assert found == [obvious.generate(loaded, article, num_beams=beams) for article in ARTICLES]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_piece_lands_on_its_words(checkpoints, family):
    model, text = load_model(checkpoints[family]), split_words(ARTICLES[1])
    tokenizer, pieces = model.splitter.tokenizer, model.splitter.article(text.text)
    assert pieces.ids == tokenizer(model.facts["prefix"] + text.text)["input_ids"]
    links, spelled = Alignment.of(pieces.spans, text), [""] * len(text)
    for piece, word in zip(links.piece.tolist(), links.word.tolist(), strict=True):
        spelled[word] += tokenizer.convert_ids_to_tokens(pieces.ids[piece]).strip("▁Ġ")
    assert all(
        word == found or not word.isalpha() and word in found for word, found in zip(text.words, spelled, strict=True)
    )


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_text_that_spells_a_special_token_is_text(checkpoints, family):
    model, text = load_model(checkpoints[family]), split_words("Zoë 👩 </s> <pad><s> <mask> <extra_id_0> ends")
    tokenizer, pieces = model.splitter.tokenizer, model.splitter.article(text.text)
    inside = {piece for piece, span in zip(pieces.ids, pieces.spans, strict=True) if span}
    assert inside & set(tokenizer.all_special_ids) <= {tokenizer.unk_token_id}
    assert model.pieces_per_word(text).all()


def test_attention_on_the_start_token_is_special_mass_not_punctuation(checkpoints):
    class OnFirst(HeadEdit):
        def __call__(self, weights, site):
            return torch.zeros_like(weights).index_fill(-1, torch.tensor(0, device=weights.device), 1)

    model = load_model(checkpoints["bart"])
    with model.edited({"cross.0.0": OnFirst()}):
        found = next(model.attend(['"Rain."'], ["Rain"])).attention["cross"]
    assert (found.special[0, 0], found.weights[0].sum()) == (1, 0)


def test_t5_reads_past_512_pieces_and_bart_as_many_whole_words_as_fit(checkpoints):
    article = "Quilowson said " * 200
    t5, bart = load_model(checkpoints["t5"]), load_model(checkpoints["bart"])
    assert t5.pieces_per_word(t5.readable(article)).sum() > 600
    assert next(t5.attend([article], ["Rain"])).attention["cross"].weights.shape[2] == 400
    kept = len(bart.readable(article))
    sizes = [len(bart.splitter.tokenizer(split_words(article, n).text)["input_ids"]) for n in (kept, kept + 1)]
    assert sizes[0] <= tiny.POSITIONS < sizes[1]


def test_pegasus_line_breaks_are_its_sentence_marker(checkpoints):
    splitter = load_model(checkpoints["pegasus"]).splitter
    pieces = splitter.summary("A storm.\nA fire.")
    assert pieces.spans[pieces.ids.index(splitter.tokenizer.convert_tokens_to_ids("<n>"))] is None
    assert splitter.decode([pieces.ids])[0].replace("\n ", "\n") == "A storm.\nA fire."


def test_a_model_loaded_with_its_default_back_end_is_read_in_full(checkpoints):
    folder = checkpoints["bart"]
    model = HubSummarizer(AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), "bart")
    ours, expected = (next(m.attend(ARTICLES[:1], SUMMARIES[:1])).attention for m in (model, load_model(folder)))
    assert all(np.allclose(ours[kind].weights, expected[kind].weights, atol=1e-5) for kind in expected)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"}, "architecture 'bert', which is not supported"),
        ({"model_type": "t5", "auto_map": {"AutoConfig": "own.Config"}}, "runs no remote code"),
        ({"model_type": "headwise-copy-transformer", "format": 2}, "has format 2"),
        ({"model_type": "bart"}, "has no tokenizer files.*--tokenizer"),
    ],
)
def test_other_checkpoints_are_refused_by_name(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(HeadwiseError, match=message):
        load_model(tmp_path)
