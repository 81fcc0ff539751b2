"""Which steps of a forced pass write each word of the summary, and how the model spells what it could have written."""

from collections.abc import Callable
from dataclasses import dataclass

from headwise.errors import HeadwiseError
from headwise.heads.alignment import Alignment
from headwise.models.hub.base import HubModel
from headwise.models.summarizer import Summarizer
from headwise.models.word.summarizer import CopySummarizer
from headwise.models.word.vocabulary import UNKNOWN, summary_tokens
from headwise.text.words import Text


@dataclass(frozen=True)
class SummarySteps:
    links: Alignment  # from steps to the words that they write
    spell: Callable[[int], str]  # a token as text. One that opens a word has a space before it.
    unknown: int | None  # the token that stands for what the vocabulary lacks


def summary_steps(summarizer: Summarizer, article: Text, summary: Text, targets: list[int]) -> SummarySteps:
    """`targets` are those that `log_probs` gave for this summary."""
    if isinstance(summarizer, HubModel):
        return _of_pieces(summarizer, summary, targets)
    if isinstance(summarizer, CopySummarizer):
        return _of_words(summarizer, article, summary)
    raise HeadwiseError(f"{summarizer.name} is a summarizer of your own, and does not say how it spells its tokens.")


def _of_pieces(summarizer: HubModel, summary: Text, targets: list[int]) -> SummarySteps:
    splitter = summarizer.splitter
    pieces = splitter.summary(summary.text)
    pieces = pieces if pieces.ids == targets else splitter.written(targets, summary.text)
    lead = splitter.tokenizer("a", add_special_tokens=False)["input_ids"]

    def decoded(ids: list[int]) -> str:
        return str(splitter.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def spell(token: int) -> str:
        """After another token, since decoding drops a first space. What cannot be shown goes by its entry's name."""
        text = decoded([*lead, token]).removeprefix(decoded(lead)) if token < len(splitter.tokenizer) else ""
        visible = text and "\ufffd" not in text and (text.isspace() or text.strip().isprintable())
        return text if visible else splitter.spelled([token])[0].replace("▁", " ")

    unknown = splitter.tokenizer.unk_token_id
    return SummarySteps(Alignment.of(pieces.spans[: len(targets)], summary), spell, unknown)


def _of_words(summarizer: CopySummarizer, article: Text, summary: Text) -> SummarySteps:
    vocabulary, offsets = summarizer.vocabulary, iter(summary.offsets)
    spans = [None if token == "\n" else next(offsets) for token in summary_tokens(summary.text)]
    extra = vocabulary.encode_article(article.words)[1]
    return SummarySteps(Alignment.of(spans, summary), lambda token: f" {vocabulary.decode([token], extra)[0]}", UNKNOWN)
