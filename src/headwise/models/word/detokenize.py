"""From a word-level model's lower-cased tokens to text that people and taggers can read.

The text splits back into the same tokens, so a teacher-forced pass over it retraces the search.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from headwise.text.words import Text, list_words

# Enough to discount capitals. The sentence splitter would take longer than the search for the summary.
_BEFORE_SENTENCE = re.compile(r"""^\s*|\n\s*|(?<!\b[A-HJ-Z])[.!?…]["'”’)\]»]*\s+""")
_JOINS_PREVIOUS = frozenset([*".,;:!?%)]”’-/", "n't", "n’t"])
_JOINS_NEXT = frozenset("([$£€“‘-/#")


def detokenize(tokens: Sequence[str], article: Text) -> str:
    forms = usual_forms(article)
    lines: list[list[str]] = [[]]
    for token in tokens:
        if token == "\n":
            lines.append([])
        else:
            word = forms.get(token, token)
            capital = word[0].upper() + word[1:]
            lines[-1].append(capital if not lines[-1] and word.islower() and capital.lower() == token else word)
    return "\n".join(map(_join, lines))


def usual_forms(article: Text) -> dict[str, str]:
    """How the article writes each word. A capital that opens a sentence counts only if there is nothing else."""
    openers = {found.end() for found in _BEFORE_SENTENCE.finditer(article.text)}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for word, (start, _) in zip(article.words, article.offsets, strict=True):
        counts[word.lower()][word] += start not in openers
    return {token: forms.most_common(1)[0][0] for token, forms in counts.items()}


def _join(words: Sequence[str]) -> str:
    chunks: list[list[str]] = []
    quoted = attach = False
    for word in words:
        closing = word == '"' and quoted
        attach = attach or closing or word.lower() in _JOINS_PREVIOUS or (word[0] in "'’" and len(word) > 1)
        if attach and chunks and list_words("".join(chunks[-1]) + word) == [*chunks[-1], word]:
            chunks[-1].append(word)
        else:
            chunks.append([word])
        quoted ^= word == '"'
        attach = word in _JOINS_NEXT or (word == '"' and quoted)
    return " ".join(map("".join, chunks))
