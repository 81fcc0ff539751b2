"""A labelled corpus made from references alone, to see whether a probe can do without people's labels.

    python benchmarks/planted_errors.py CORPUS planted.jsonl --limit 100
    headwise faithfulness MODEL planted.jsonl --fit --out planted

Each reference is written once as it is, and twice with an error, whose characters are its `unsupported` span.
"""

import random
from argparse import ArgumentParser
from pathlib import Path

from headwise.corpus.selection import load_corpus
from headwise.files import write_json_lines
from headwise.text.words import Span, Text, split_words


def sort_of(word: str) -> str:
    return "number" if word[0].isdigit() else "name" if word.istitle() else "long" if len(word) > 4 else ""


def with_error(summary: Text, article: Text, other: Text, draw: random.Random) -> tuple[str, Span]:
    """A word gives way to one of its sort from the article or another summary, or a phrase to another summary's."""
    if draw.random() < 0.5:
        donor = draw.choice([article, other]).words
        sorts = {word: sort_of(word) for word in donor if sort_of(word) and word not in summary.words}
        if places := [place for place, word in enumerate(summary.words) if sort_of(word) in sorts.values()]:
            place = draw.choice(places)
            word = draw.choice([word for word, sort in sorts.items() if sort == sort_of(summary.words[place])])
            return replaced(summary.text, summary.offsets[place], word)
    size = min(draw.randint(3, 8), len(summary), len(other))
    own, taken = (phrase(text, draw.randint(0, len(text) - size), size) for text in (summary, other))
    return replaced(summary.text, own, other.text[slice(*taken)])


def phrase(text: Text, first: int, size: int) -> Span:
    return text.offsets[first][0], text.offsets[first + size - 1][1]


def replaced(text: str, span: Span, new: str) -> tuple[str, Span]:
    return text[: span[0]] + new + text[span[1] :], (span[0], span[0] + len(new))


def main(corpus: str, out: Path, limit: int | None) -> None:
    records, draw, rows = load_corpus(corpus, limit=limit)[0], random.Random(0), list[dict[str, object]]()
    for record in records:
        own: dict[str, object] = {"article": record.article, "group": record.id}
        rows.append(own | {"id": record.id, "summary": record.summary, "unsupported": []})
        for copy in (1, 2):
            other = draw.choice([each for each in records if each is not record])
            reference, article, donor = (
                split_words(str(text)) for text in (record.summary, record.article, other.summary)
            )
            summary, span = with_error(reference, article, donor, draw)
            rows.append(own | {"id": f"{record.id}-{copy}", "summary": summary, "unsupported": [span]})
    write_json_lines(out, rows)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("out", type=Path)
    parser.add_argument("--limit", type=int)
    main(**vars(parser.parse_args()))
