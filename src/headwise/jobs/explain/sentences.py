"""What an explanation says of a word, on the page and in the terminal."""

import math
from bisect import bisect_left

from headwise.jobs.explain.folder import Explanation
from headwise.results.result_folder import Row
from headwise.text.words import Text

AROUND = 5  # words on each side of one that is quoted
NO_EFFECT = 0.01  # a smaller fall in log-probability changes a probability by less than a hundredth of itself


def chance(log_prob: float) -> str:
    """Never 0% or 100%, which a probability is not."""
    share = math.exp(min(log_prob, 0))
    if share < 0.001:
        return "under 1 in a billion" if share < 1e-9 else f"1 in {float(f'{1 / share:.2g}'):,.0f}"
    return "over 99.9%" if share >= 0.9995 else f"{share:.{1 if share < 0.0995 or share >= 0.99 else 0}%}"


def place_of(text: Text, start: float) -> int:
    return bisect_left(text.offsets, (int(start), 0))


def passage(text: Text, word: int) -> tuple[str, str, str]:
    """What comes before the word, the word, and what follows, on one line."""
    first, last = max(0, word - AROUND), min(len(text) - 1, word + AROUND)
    (start, end), whole = text.offsets[word], text.text.replace("\n", " ").replace("\r", " ")
    before, after = whole[text.offsets[first][0] : start], whole[end : text.offsets[last][1]]
    return "…" * (first > 0) + before, whole[start:end], after + "…" * (last < len(text) - 1)


def token_name(token: str) -> str:
    return f"“{token.strip()}”" if token.strip() else "a line break" if "\n" in token else "a lone space"


def about_word(found: Explanation, position: int) -> list[str]:
    (word,) = found.rows_of("words", position)
    if not word["tokens"]:
        return [f"The tokenizer drops “{word['word']}”, so the model never writes it."]
    parts = _likelihood(found, word), _origin(found, word), _writers(found, word)
    return [" ".join(part) for part in parts if part]


def answer(found: Explanation) -> list[str]:
    """The summary with its chosen word marked, and what is known of that word."""
    position, text = found.run["word"], found.run["summary"]
    start, end = found.summary.offsets[position]
    return [
        f"Summary: {text[:start]}[{text[start:end]}]{text[end:]}",
        f"Word {position}, counted from 0. Choose another with --word, or on the page.",
        *about_word(found, position),
        *caveats(found),
    ]


def caveats(found: Explanation) -> list[str]:
    run, read = found.run, len(found.article)
    cut = f"The model read the first {read:,} of the article's {run['article_words']:,} words (--max-words)."
    if read < run["settings"]["max_words"]:
        cut = f"The model read the first {read:,} of the article's {run['article_words']:,} words, which is its limit."
    return [
        *[cut] * (read < run["article_words"]),
        *["The article is generated text."] * bool(run["corpus"].get("generated")),
        *["The model has no attention heads, so sources come from the gradient by its input."] * (not run["kinds"]),
    ]


def _likelihood(found: Explanation, word: Row) -> list[str]:
    if word["unknown"]:
        lack = f"The model cannot write “{word['word']}”, so all that follows is about its token for the unknown."
        said = [lack, f"That has a probability of {chance(word['log_prob'])}."]
    else:
        said = [f"The model gives “{word['word']}” a probability of {chance(word['log_prob'])}."]
    tokens = found.rows_of("rivals", word["position"])
    own, rivals = next(row for row in tokens if row["written"]), [row for row in tokens if not row["written"]]
    rival = f"{token_name(rivals[0]['token'])} ({chance(rivals[0]['log_prob'])})"
    if word["tokens"] == 1:
        return [*said, f"Its nearest rival is {rival}." if own["rank"] == 1 else f"It prefers {rival} there."]
    weakest = f"The least likely of its {word['tokens']} tokens is {token_name(own['token'])}"
    weakest += f" ({chance(own['log_prob'])})"
    return [*said, f"{weakest}, {'ahead of' if own['rank'] == 1 else 'behind'} {rival}."]


def _origin(found: Explanation, word: Row) -> list[str]:
    said = []
    if not word["in_article"] and any(map(str.isalnum, word["word"])):
        cut = "The word is not in the text that the model read, but only in the part that was cut."
        said.append(cut if word["only_in_cut_part"] else "The word is not in the article.")
    if not word["source_word"]:
        return [*said, "No word of the article is found to raise its probability."]
    before, source, after = passage(found.article, place_of(found.article, word["source_start"]))
    said.append(f"Its top source, with {word['source_share']:.0%} of the weight, is “{before}[{source}]{after}”.")
    if reader := found.rows_of("sources", word["position"])[0]["read_by"]:
        said.append(f"Head {reader} reads that source most.")
    if word["position"] == found.run["word"] and (deletion := found.run["deletion"]):
        names = [f"“{found.article.words[place_of(found.article, start)]}”" for start in deletion["source_starts"]]
        listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        left = deletion["log_prob"]
        result = "the model cannot write it" if left is None else f"the word's probability is {chance(left)}"
        said.append(f"With the top {'sources' if names[1:] else 'source'} {listed} deleted, {result}.")
        if left is not None and word["log_prob"] - left < NO_EFFECT:
            said.append("So deletion does not confirm these sources.")
    return said


def _writers(found: Explanation, word: Row) -> list[str]:
    said, heads = [], found.rows_of("heads", word["position"])
    if (copied := word.get("copied", 0)) >= 0.005:
        said.append(f"Copying, by head {found.run['copy_head']}, gives {copied:.0%} of its probability.")
    if not heads:
        return said
    top, besides = max(heads, key=lambda head: head["effect"]), "Copying apart, the" if said else "The"
    without = chance(word["log_prob"] - top["effect"])
    if top["effect"] < NO_EFFECT:
        return [*said, "No single head is found to matter for it."]
    if not top["checked"]:
        return [*said, f"{besides} gradient points most to head {top['name']}. That was not checked by ablation."]
    return [*said, f"{besides} head found to matter most is {top['name']}. Without it, the probability is {without}."]
