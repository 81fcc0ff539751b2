"""The one sentence splitter, used by ROUGE, the lead baseline, training and the taggers."""

import regex

from headwise.corpus.words import Span, Text, split_words

_STOPS = frozenset(".!?…。")
_CLOSERS = frozenset("\"'”’)]»")
_MARKER = regex.compile(r"</?t>|<n>")


def sentence_ranges(text: Text) -> list[Span]:
    """The words of each sentence, as `[first, past the last)`. A line break always ends one."""
    words, starts, stopped, cased = text.words, [0], False, not text.text.islower()
    for index, word in enumerate(words[:-1]):
        initial = (
            index > 0
            and word == "."
            and _is_initial(words[index - 1])
            and text.offsets[index - 1][1] == text.offsets[index][0]
        )
        stopped = (word in _STOPS and not initial) or (stopped and word in _CLOSERS)
        gap = text.text[text.offsets[index][1] : text.offsets[index + 1][0]]
        quoted_speech_goes_on = word in _CLOSERS and words[index + 1].islower() and cased
        if "\n" in gap or (stopped and gap and not quoted_speech_goes_on):
            starts.append(index + 1)
            stopped = False
    return list(zip(starts, [*starts[1:], len(words)], strict=True)) if words else []


def _is_initial(word: str) -> bool:
    """The W of `George W. Bush`."""
    return len(word) == 1 and word.isupper() and word != "I"


def split_sentences(text: str) -> list[str]:
    split = split_words(text)
    return [text[split.offsets[first][0] : split.offsets[last - 1][1]] for first, last in sentence_ranges(split)]


def without_markers(text: str) -> str:
    """Sentence markers become line breaks. A text without any stays as it is."""
    return "\n".join(filter(None, map(str.strip, _MARKER.split(text)))) if _MARKER.search(text) else text


def one_sentence_per_line(text: str) -> str:
    """A text's own lines, or its marked sentences, are its sentences. A text of one line is split."""
    lines = [line.strip() for line in without_markers(text).split("\n") if line.strip()]
    return "\n".join(split_sentences(lines[0]) if len(lines) == 1 else lines)


def lead(article: str, sentences: int = 3) -> str:
    """The first-three-sentences baseline."""
    return "\n".join(" ".join(sentence.split()) for sentence in split_sentences(article)[:sentences])
