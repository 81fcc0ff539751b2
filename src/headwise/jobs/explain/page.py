"""An explanation's report, made from its folder."""

import math
from typing import Any

from headwise.jobs.explain.folder import Explanation
from headwise.jobs.explain.sentences import about_word, caveats, chance, passage, place_of, token_name
from headwise.report.formatting import signed
from headwise.report.pages import render
from headwise.results.result_folder import Row
from headwise.text.words import Text

LISTED_SOURCES, HEADS_FOR, HEADS_AGAINST = 4, 6, 2


def write_report(found: Explanation) -> None:
    words = [_word(found, position) for position in range(len(found.summary))]
    render(
        "jobs/explain/templates/page.html",
        found.report,
        run=found.run,
        words=words,
        summary=_with_gaps(found.summary),
        article=_with_gaps(found.article),
        caveats=[*caveats(found), *found.run["model"].get("notes", ())],
        has_encoder=any(kind["queries"] != "summary" for kind in found.run["kinds"]),
    )


def _with_gaps(text: Text) -> list[tuple[str, str]]:
    """Each word after the white space before it."""
    ends = [0, *(end for _, end in text.offsets)]
    return [
        (text.text[last:start], text.text[start:end]) for last, (start, end) in zip(ends, text.offsets, strict=False)
    ]


def _word(found: Explanation, position: int) -> dict[str, Any]:
    (word,), article = found.rows_of("words", position), found.article
    sources = [(place_of(article, row["source_start"]), row["share"]) for row in found.rows_of("sources", position)]
    heads = sorted(found.rows_of("heads", position), key=lambda head: -head["effect"])
    shown = [head for head in heads[: max(HEADS_FOR, found.run["settings"]["exact"])] if head["effect"] > 0]
    shown += [head for head in heads[-HEADS_AGAINST:] if head["effect"] < 0]
    return {
        "text": word["word"],
        "chance": chance(word["log_prob"]) if word["tokens"] else "none",
        "doubt": round(min(1.0, -word["log_prob"] / math.log(100)), 2) if word["tokens"] else 0,
        "absent": not word["in_article"] and any(map(str.isalnum, word["word"])),
        "sentences": about_word(found, position),
        "shading": [(place, round(share, 4)) for place, share in sources],
        "sources": [(place, f"{share:.0%}", *passage(article, place)) for place, share in sources[:LISTED_SOURCES]],
        "rivals": [
            (token_name(row["token"]), chance(row["log_prob"]), round(math.exp(row["log_prob"]), 4), row["written"])
            for row in found.rows_of("rivals", position)
        ],
        "heads": [_head(found, word, head) for head in shown],
    }


def _head(found: Explanation, word: Row, head: Row) -> dict[str, Any]:
    attends = bool(head["attended_word"])
    return {
        "name": head["name"],
        "checked": head["checked"],
        "effect": signed(head["effect"], 2 if abs(head["effect"]) >= 0.095 else 3),
        "without": chance(word["log_prob"] - head["effect"]) if head["checked"] else None,
        "place": place_of(found.article, head["attended_start"]) if attends else None,
        "attends": f"“{head['attended_word']}” {head['attended_weight']:.0%}" if attends else None,
    }
