"""What an audit says of one head that has a role. Each sentence follows the head's name."""

from collections.abc import Mapping
from math import isnan, nan

from headwise.metrics.families.offsets import NEIGHBOR, OFFSETS
from headwise.metrics.role_names import TAG_NAMES, token_name
from headwise.metrics.roles import ANY, CLASS, Row, family_of, tag_view, taken_out, units
from headwise.report.formatting import listed, percent
from headwise.tagging.tagset import POS_TAGS

WORDS_NAMED = 3
ELSEWHERE = 0.05  # less attention than this off the article's words needs no mention
_PLACES = {
    "self": {-1: "the previous word", 1: "the next word"},
    "cross": {-1: "the word just written", 0: "the word being written", 1: "the word to be written next"},
    "co": {-1: "a word like the one before its own", 0: "a word like its own", 1: "a word like the one after its own"},
}
_ON_REPEATS = {
    "previous": "the token before",
    "duplicate": "the token's first occurrence",
    "induction": "the token that followed its first occurrence",
}

# The summaries' shares of each tag, for a head that writes them: following the word being written inherits those.
Written = Mapping[str, float | None]


def marks(head: Row) -> str:
    return "(the copy head) " * head["copy_head"] + "(pruned) " * head["pruned"]


def top_words(head: Row) -> list[tuple[str, float]]:
    if not isinstance(words := head.get("top_words"), str):
        return []
    return list(zip(words.split(" "), map(float, head["top_word_shares"].split()), strict=False))


def most_attended(head: Row) -> str:
    words = ", ".join(f"“{word}” {percent(share)}" for word, share in top_words(head)[:WORDS_NAMED])
    return f" Its most attended words: {words}." * bool(words)


def position(head: Row, join: str) -> str:
    places = _PLACES[join]
    column, offset = max(((name, d) for name, d in OFFSETS.items() if d in places), key=lambda pair: head[pair[0]])
    said = (
        f"looks at a neighbour for {head[NEIGHBOR.name]:.0%} of words, most often {places[offset]} "
        f"({head[column]:.0%}), on {units(head):,} articles."
    )
    if _decoder_only(head):
        return f"{said} That is among the article's words, which get {percent(head['article_mass'])} of its attention."
    aside = f" That leaves out special tokens, which get {percent(head['special_mass'])} of its attention."
    return said + aside * (head["special_mass"] >= ELSEWHERE)


def piece(head: Row) -> str:
    said = gives(token_name(head["top_piece"]), head["top_piece_share"], head["top_piece_share_of_all"], "words")
    first = head.get("top_piece_first_share", nan)
    rests = f" Of its attention on that token, {percent(first)} rests on the first occurrence." if first >= 0.25 else ""
    in_text = percent(head["top_piece_text_share"])
    return f"{said}, though that token is {in_text} of the text.{rests}{most_attended(head)}"


def part_of_speech(head: Row, written: Written) -> str:
    view, opening, words = _quoted(head)
    if (tag := _class_of(head, "pos")) in POS_TAGS:
        of_all = view["standout_pos_of_all"] if view["standout_pos"] == tag else nan
        said = gives(TAG_NAMES[tag], view[f"pos_{tag}"], of_all, words)
        said += _against(view, f"pos_{tag}", {} if opening else written)
    else:
        first, second = sorted(POS_TAGS, key=lambda tag: view[f"pos_{tag}_null"] - view[f"pos_{tag}"])[:2]
        shares = (
            f"{TAG_NAMES[tag]} at {percent(view[f'pos_{tag}'])} against {percent(view[f'pos_{tag}_null'])}"
            for tag in (first, second)
        )
        said = (
            f"has no one part of speech that is shown to stand out. Of its attention on the article's {words}, "
            f"furthest above chance are {' and '.join(shares)}"
        )
    kl = f"Its POS-KL is {view['pos_kl']:.2f} against {view['pos_kl_null']:.2f}: {excess(view, 'pos_kl', units(head))}."
    return f"{opening}{said}. {kl}{most_attended(head)}"


def entities(head: Row, written: Written) -> str:
    (view, opening, words), name = _quoted(head), _class_of(head, "entity")
    said = gives("entities", view["nep"], view["nep_of_all"], words) + _against(view, "nep", {} if opening else written)
    which = "no one kind of name shown to stand out" if name == ANY else f"{TAG_NAMES.get(name, name)} furthest above"
    return f"{opening}{said}, with {which}: {excess(view, 'nep', units(head))}.{most_attended(head)}"


def copying(head: Row) -> str:
    return (
        f"puts its largest weight on the token being written, in the article, for {percent(head['copy_score'])} of "
        f"the tokens that occur there, against {percent(head['copy_score_null'])} by chance: "
        f"{excess(head, 'copy_score', units(head))}."
    )


def on_repeats(role: str, head: Row) -> str:
    said = f"gives {_ON_REPEATS[role]} {percent(head[f'{role}_score'])} of its attention, on repeated random tokens."
    rests = f" While it summarizes, it gives the first token {percent(head['first_mass'])}."
    return said + rests * (head["first_mass"] >= 0.5)


def sink(head: Row) -> str:
    if not _decoder_only(head):
        return f"gives {head['special_mass']:.0%} of its attention to special tokens and the prompt."
    others = max(0, head["special_mass"] - head["first_mass"])
    return (
        f"gives {percent(head['first_mass'])} of its attention to the first token, "
        f"and {percent(others)} to the rest of the prompt and its template."
    )


def excess(head: Row, metric: str, articles: int) -> str:
    value, low, high = (head[f"{metric}_excess{end}"] for end in ("", "_low", "_high"))
    digits = 3 if min(abs(value), abs(low)) < (0.1 if metric == CLASS else 0.01) else 2  # a class may be rare
    return (
        f"an excess of {value:.{digits}f} (95% interval {low:.{digits}f} to {high:.{digits}f}) on {articles:,} articles"
    )


def _decoder_only(head: Row) -> bool:
    return not isnan(head.get("summary_mass", nan))


def _class_of(head: Row, family: str) -> str:
    return next(role for role in head["role"].split() if family_of(role) == family).partition(":")[2]


def left_out(head: Row) -> str:
    """How a sentence on tags opens."""
    return f"with {listed(map(token_name, tokens))} left out, " if (tokens := taken_out(head)) else ""


def _quoted(head: Row) -> tuple[Row, str, str]:
    """The figures to quote, how the sentence opens, and which of the article's words the figures cover."""
    return tag_view(head), left_out(head), "other words" if taken_out(head) else "words"


def gives(what: str, share: float, of_all: float, words: str) -> str:
    """`share` is of the attention on the article's words, and `of_all` counts every other token too."""
    if isnan(of_all):
        return f"gives {what} {percent(share)} of its attention on the article's {words}"
    scaled = f". That is {percent(share)} of what it gives the article's {words}"
    return f"gives {what} {percent(of_all)} of its attention" + scaled * (percent(share) != percent(of_all))


def _against(head: Row, column: str, written: Written) -> str:
    share = written.get(column)
    summaries = "" if share is None else f" and {percent(share)} of the summaries' words"
    return f", against {percent(head[f'{column}_null'])} by chance{summaries}"
