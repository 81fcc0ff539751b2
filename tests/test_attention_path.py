"""The one attention function, its fallback, and what a pass through them leaves behind."""

import weakref

import numpy as np
import obvious
import pytest
import torch
import transformers as hf
from obvious import token_attention
from test_summarizers import ARTICLES, SUMMARIES

from headwise.config import Decoding
from headwise.errors import HeadwiseError
from headwise.heads.alignment import Alignment
from headwise.heads.edits import Uniform, Zero
from headwise.heads.head import Kind, Region
from headwise.heads.layer import LayerAttention, Links
from headwise.heads.recorded import rows_of
from headwise.metrics.layout import Layout
from headwise.metrics.score_table import ScoreTable
from headwise.models.hub import attention
from headwise.models.hub.summarizer import HubSummarizer
from headwise.models.loading import load_model
from headwise.models.summarizer import Summary
from headwise.text.words import split_words

pytestmark = pytest.mark.transformers_4


def wrapped(folder, **options):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder, **options)
    return HubSummarizer(model, hf.AutoTokenizer.from_pretrained(folder), folder.name)


@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_in_half_precision_a_uniform_head_sees_no_later_word(checkpoints, family, dtype):
    model = wrapped(checkpoints[family], dtype=dtype)
    with model.edited({"decoder.0.0": Uniform()}):
        weights = token_attention(model, ARTICLES[0], SUMMARIES[0])["decoder"][0][0].float()
    earlier = torch.ones_like(weights).tril()
    assert torch.allclose(weights, earlier / earlier.sum(1, keepdim=True), atol=4e-3)


@pytest.mark.parametrize("family", ["bart", "pegasus", "t5"])
def test_a_forced_pass_reads_the_tokens_that_the_search_wrote(checkpoints, family):
    plain, tokenizer, prefix, task = obvious.load(checkpoints[family])
    inputs, model = tokenizer(prefix + ARTICLES[0], return_tensors="pt"), load_model(checkpoints[family])
    written = plain.generate(**inputs, **task)
    (summary,) = model.summarize(ARTICLES[:1])
    assert type(summary) is str
    assert model.log_probs(ARTICLES[:1], [summary]).targets.tolist() == written[:, 1:].tolist()
    own = plain(**inputs, decoder_input_ids=written[:, :-1], output_attentions=True).cross_attentions[1][0]
    found = token_attention(model, ARTICLES[0], summary)["cross"][1].cpu()
    assert torch.allclose(found[:, : own.shape[1]], own, atol=1e-5)


def test_pieces_that_the_tokenizer_would_not_choose_land_on_their_words(checkpoints):
    splitter = load_model(checkpoints["pegasus"]).splitter
    ids = splitter.tokenizer.convert_tokens_to_ids(["▁a", "s", "<n>", "s", "o", "▁", "a"])
    (text,) = splitter.decode([ids])
    links = Alignment.of(splitter.written(ids, text).spans, words := split_words(text))
    assert words.words == ["as", "so", "a"]
    assert (links.piece.tolist(), links.word.tolist()) == ([0, 1, 3, 4, 5, 6], [0, 0, 1, 1, 2, 2])


def test_another_model_reads_a_summary_by_its_text(checkpoints):
    (summary,), other = load_model(checkpoints["bart"]).search(ARTICLES[:1]), load_model(checkpoints["t5"])
    targets = [other.log_probs(ARTICLES[:1], [each]).targets for each in (summary, Summary(summary.text))]
    assert torch.equal(*targets)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_wrapped_model_is_left_as_it_was(checkpoints, family):
    def state():
        hooks = [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks), set(vars(m))) for m in own.modules()]
        return hooks, own.config._attn_implementation, own.config.to_dict(), own.generation_config.to_dict()

    own = hf.AutoModelForSeq2SeqLM.from_pretrained(checkpoints[family]).train()
    before = state()
    model = HubSummarizer(own, hf.AutoTokenizer.from_pretrained(checkpoints[family]), family)
    with model.edited({"cross.0.0": Zero()}):
        next(model.attend(ARTICLES[:1], model.summarize(ARTICLES[:1], Decoding(beams=2))))
    assert state() == before and not attention.TAPS
    embedded = torch.zeros(1, 2, own.config.d_model)
    assert own(input_ids=torch.tensor([[5, 6]]), decoder_inputs_embeds=embedded).logits.shape[:2] == (1, 2)


def test_blocks_of_edits_may_overlap_and_hold_for_every_summarizer_of_the_model(checkpoints):
    def scored(summarizer):
        return summarizer.log_probs(ARTICLES, SUMMARIES).target_log_probs()

    model, edits = load_model(checkpoints["bart"]), {"cross.0.0": Zero()}
    with model.edited(edits):
        ablated = scored(model)
        assert torch.equal(scored(HubSummarizer(model.model, model.splitter.tokenizer, "second")), ablated)
        ids = torch.tensor([[5, 6, 2]], device=model.model.device)
        own = model.model(ids[:, :2], decoder_input_ids=ids[:, 2:], output_attentions=True)
    assert own.cross_attentions[0][0].sum(-1).flatten().tolist() == pytest.approx([0, 1])
    blocks = [model.edited({head: Zero()}) for head in ("encoder.0.0", "decoder.0.0")]
    for step in (lambda block: block.__enter__(), lambda block: block.__exit__(None, None, None)):
        list(map(step, blocks))
    assert not attention.TAPS
    with model.edited(edits):
        assert torch.equal(scored(model), ablated)


def test_a_model_whose_attention_is_misread_is_refused_by_name(checkpoints, monkeypatch):
    def eager(module, query, key, value, *args, **kwargs):  # as a family with a rule that the function does not know
        return own(module, 2 * query, key, value, *args, **kwargs)

    own = hf.models.bart.modeling_bart.eager_attention_forward
    monkeypatch.setattr(hf.models.bart.modeling_bart, "eager_attention_forward", eager)
    with pytest.raises(HeadwiseError, match="this bart model does not reproduce the model's own output"):
        load_model(checkpoints["bart"])


def scores_of(model, article=ARTICLES[0]):
    text = split_words(article)
    layout = Layout.of(["NOUN", "X"] * (len(text) // 2) + ["X"] * (len(text) % 2), ["O"] * len(text))
    table = ScoreTable(model.kinds, {"a": layout}, 0)
    with table.scoring("a") as listener:
        model.record(text, SUMMARIES[0], listener)
    return table.values


@pytest.mark.parametrize("name", ["copy", "t5", "bart"])
def test_blocks_of_one_row_give_the_same_scores_and_none_is_kept(checkpoints, name, monkeypatch):
    model, blocks = load_model(checkpoints[name]), []
    whole = scores_of(model)
    for size in ("BLOCK", "GPU_BLOCK"):
        monkeypatch.setattr(f"headwise.heads.layer.{size}", 1)
    np.testing.assert_allclose(scores_of(model), whole, atol=1e-5)

    def listen(layer):
        assert not any(block() is not None for block in blocks)
        blocks.extend(weakref.ref(block.weights) for block in layer.blocks())

    model.record(ARTICLES[0], SUMMARIES[0], listen)
    assert len(blocks) > 50


def test_one_head_may_read_two_texts():
    """As a decoder-only head does: a start token, the article `a b`, and the summary `c d`."""
    texts = {"article": split_words("a b"), "summary": split_words("c d")}
    article = Alignment.of([None, *texts["article"].offsets], texts["article"])
    summary = Alignment.of([None] * 3 + list(texts["summary"].offsets), texts["summary"])
    weights = torch.eye(5)[None]
    weights[0, 3:] = torch.tensor([[0.1, 0.2, 0.3, 0.4, 0], [0.5, 0, 0.25, 0.125, 0.125]])
    kind, links = Kind("decoder", "summary", "article", 1, 1), Links(summary, {"article": article, "summary": summary})
    (rows,) = LayerAttention(kind, 0, texts, links, lambda queries: rows_of(weights, queries), 5).blocks()
    assert rows.weights[0].numpy() == pytest.approx(np.array([[0.2, 0.3], [0, 0.25]]))
    assert rows.other_regions[Region("summary", "summary")][0].numpy() == pytest.approx(
        np.array([[0.4, 0], [0.125] * 2])
    )
    assert rows.special[0].tolist() == pytest.approx([0.1, 0.5])
