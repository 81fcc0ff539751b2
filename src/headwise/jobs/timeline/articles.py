"""What every checkpoint reads: the same words, tags and forced summaries."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.jobs.audit.recording import AuditedArticle
from headwise.metrics.layout import Layout
from headwise.models.summarizer import Summarizer
from headwise.tagging.tagset import Tags
from headwise.text.copies import units_of
from headwise.text.words import Text, split_words


@dataclass(frozen=True)
class Articles:
    """By id."""

    items: dict[str, AuditedArticle]
    layouts: dict[str, Layout]
    units: dict[str, int]
    cut: Sequence[Text]  # before the model's own limit
    reader: dict[str, str]  # digests of what must be the same in every checkpoint

    @classmethod
    def read_by(
        cls,
        summarizer: Summarizer,
        records: Sequence[Record],
        cut: Sequence[Text],
        tags: Sequence[Tags] | None,
        summaries: Sequence[str],
    ) -> "Articles":
        items, layouts = {}, {}
        for number, (record, summary) in enumerate(zip(records, summaries, strict=True)):
            text = summarizer.readable(cut[number])
            summarizer.readable_summary(summary)
            labels, pieces = tags[number].first(len(text)) if tags else None, summarizer.pieces_per_word(text)
            items[record.id] = AuditedArticle(record, text, labels, summary)
            layouts[record.id] = Layout.of(labels.pos, labels.ner, pieces) if labels else Layout.untagged(pieces)
        units = dict(zip(items, units_of([item.text.text for item in items.values()]).tolist(), strict=True))
        return cls(items, layouts, units, cut, _reader(summarizer, cut))

    @property
    def different(self) -> list[str]:
        """The first copy of each."""
        first: dict[int, str] = {}
        for name, unit in self.units.items():
            first.setdefault(unit, name)
        return list(first.values())

    @property
    def digest(self) -> str:
        rows = (
            (name, item.text.text, item.text.query, item.text.columns, item.summary, item.record.summary)
            for name, item in self.items.items()
        )
        return digest(list(rows), [item.tags and (item.tags.pos, item.tags.ner) for item in self.items.values()])

    def counts(self) -> dict[str, int]:
        """Of what was cut, as an audit counts it."""
        whole = [len(split_words(item.record.article)) for item in self.items.values()]
        cut, read = list(map(len, self.cut)), [len(item.text) for item in self.items.values()]
        counts = {"articles": len(whole), "words": sum(whole)}
        for limit, before, after in (("max_words", whole, cut), ("model_limit", cut, read)):
            lost = [first - second for first, second in zip(before, after, strict=True)]
            counts |= {f"articles_cut_at_{limit}": sum(map(bool, lost)), f"words_past_{limit}": sum(lost)}
        return counts

    def check_read_alike(self, summarizer: Summarizer, name: object, reference: object) -> None:
        if differing := [what for what, own in _reader(summarizer, self.cut).items() if own != self.reader[what]]:
            raise HeadwiseError(
                f"{name} and {reference} differ in their {differing[0]}, so they are not checkpoints of one model. "
                "Leave one out with --step, or give all the same --tokenizer and --prompt."
            )


def _reader(summarizer: Summarizer, cut: Sequence[Text]) -> dict[str, str]:
    pieces = [summarizer.pieces_per_word(summarizer.readable(text)).tolist() for text in cut]
    return {
        "layers and heads": digest([asdict(kind) for kind in summarizer.kinds]),
        "prompts": digest(summarizer.facts.get("prompt")),
        "tokenizers": digest(pieces),
    }
