"""What a check found, in sentences for the terminal and the page."""

import math
from collections.abc import Mapping, Sequence

from headwise.jobs.faithfulness.folder import GAIN, MARKED, Faithfulness
from headwise.jobs.faithfulness.measured import label_free_evaluations
from headwise.report.formatting import percent, signed
from headwise.results.result_folder import Row
from headwise.statistics.auroc import FEWEST_GROUPS

SHOWN_HEADS = 5
_PAIRS = {
    "words": "unsupported words from supported ones",
    "summaries": "unfaithful summaries from faithful ones",
}


def findings(found: Faithfulness) -> list[str]:
    return [marked_counts(found), *_quality(found), *_heads(found)]


def caveats(found: Faithfulness) -> list[str]:
    summaries, notes = found.tables["summaries"], list(found.run["notes"])
    if cut := int((summaries["read_words"] < summaries["article_words"]).sum()):
        cause = ("at --max-words or " if found.run["settings"]["max_words"] else "") + "at the model's longest input"
        notes.append(
            f"The articles of {cut:,} summaries were cut {cause}. For {summaries['support_may_be_cut'].sum():,} of "
            "them the support may lie in the part that was cut, so their risk may be too high."
        )
    if (words := found.run["settings"]["written_from_words"]) and (summaries["read_words"] > words).any():
        notes.append(f"The model wrote from each article's first {words:,} words (--max-words), and checked on more.")
    if found.run["corpus"].get("generated"):
        notes.append("The articles are generated.")
    return notes


def evidence(found: Faithfulness) -> list[tuple[str, list[Row]]]:
    """Rows as evaluation.csv has them, under a title that says where they were measured. This corpus's come first."""
    sets, probe = [("on this corpus", found.table("evaluation"))], found.run["probe"]
    if found.run["method"] == "probe":
        sets.append((f"on {probe['corpus']}, where the probe was fitted", probe["evaluation"]))
    if found.run["method"] == "label_free":
        sets += [(f"on {name}, with t5-small", rows) for name, rows in label_free_evaluations().items()]
    return [(title, rows) for title, rows in sets if rows]


def with_ends(row: Row) -> str:
    value, low, high = (math.nan if row[key] is None else row[key] for key in ("auroc", "low", "high"))
    digits = 3 if min(abs(low), abs(high), high - low) < 0.015 else 2  # so that a small gain shows its ends
    shown = [
        signed(round(each, digits), digits) if row["score"] == GAIN else f"{each:.2f}" for each in (value, low, high)
    ]
    return shown[0] if math.isnan(low) else f"{shown[0]} ({shown[1]} to {shown[2]})"


def marked_counts(found: Faithfulness) -> str:
    summaries, run = found.tables["summaries"], found.run
    marked, worst = summaries["marked_words"], summaries.iloc[0]
    return (
        f"{percent(marked.sum() / run['words']).capitalize()} of the words have a risk of {MARKED} or more, "
        f"in {(marked > 0).sum():,} of {run['summaries']:,} summaries. "
        f"Check the summary with the id “{worst['id']}” first."
    )


def _quality(found: Faithfulness) -> list[str]:
    own = bool(len(found.tables["evaluation"]))
    said = [] if own else ["Your summaries have no error labels, so how good the ranking is on them is unknown."]
    for title, rows in evidence(found)[: 1 if own else None]:
        said.append(_measured(title + ", held out by article" * (found.run["method"] == "fitted"), _main_level(rows)))
    return said


def _main_level(rows: Sequence[Row]) -> dict[str, Row]:
    """By score. Those of words, unless they have too few labels for an interval and summaries have enough."""
    level = next((row for row in rows if row["score"] == GAIN and _has_interval(row)), rows[0])["level"]
    return {row["score"]: row for row in rows if row["level"] == level}


def _measured(title: str, rows: Mapping[str, Row]) -> str:
    level = rows["all"]["level"]
    size = f"{rows['all']['cases']:,} {level} of {rows['all']['groups']:,} articles"
    plain = [f"{rows[name]['auroc']:.2f}" for name in ("overlap", "probability", "without_heads")]
    gain = rows[GAIN]
    if not _has_interval(gain):
        verdict = f"With fewer than {FEWEST_GROUPS} articles of each kind, it cannot be told whether the heads help."
    elif gain["low"] > 0:
        verdict = f"The heads help: {with_ends(gain)}."
    elif gain["high"] < 0:
        verdict = f"The heads make it worse: {with_ends(gain)}. Sort the tables by risk_without_heads."
    else:
        verdict = f"The heads add nothing that these labels can show: {with_ends(gain)}."
    return (
        f"{title[0].upper()}{title[1:]} ({size}), "
        f"the risk tells {_PAIRS[level]} with an AUROC of {with_ends(rows['all'])}. "
        f"Word overlap alone reaches {plain[0]}, the model's probability {plain[1]}, and the two combined "
        f"{plain[2]}. {verdict}"
    )


def _has_interval(row: Row) -> bool:
    return row["low"] is not None and not math.isnan(row["low"])


def leading_heads(found: Faithfulness, count: int) -> list[Row]:
    return sorted((row for row in found.table("heads") if row["share"] > 0), key=lambda row: -row["share"])[:count]


def _heads(found: Faithfulness) -> Sequence[str]:
    """Only where labels show that the heads help: any weights give some head the largest share."""
    sets = evidence(found)[:1] if found.run["method"] != "label_free" else []
    gains = [_main_level(rows)[GAIN] for _, rows in sets]
    leaders = leading_heads(found, SHOWN_HEADS)
    if not (leaders and any(_has_interval(gain) and gain["low"] > 0 for gain in gains)):
        return []
    named = ", ".join(f"{row['name']} ({percent(row['share'])})" for row in leaders)
    together = found.tables["heads"]["share"].sum()
    return [f"The heads account for {percent(max(together, 0))} of how the words' scores vary, led by {named}."]
