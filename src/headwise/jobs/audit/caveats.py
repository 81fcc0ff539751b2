"""What a reader must know before quoting an audit's numbers."""

from collections.abc import Mapping
from typing import Any

from headwise.jobs.audit.class_findings import class_notes
from headwise.jobs.audit.folder import Audit
from headwise.report.formatting import percent


def _supervised(supervision: dict[str, Any]) -> str:
    teacher = f"{supervision['teacher_head']} of {supervision['teacher']}" if supervision.get("teacher") else None
    target = supervision.get("tag") or teacher or f"marked sentences ({supervision['sentences']})"
    return f"Training drew {', '.join(supervision['heads'])} toward {target}: that attention was taught, not found."


def cut_notes(counts: Mapping[str, int], max_words: int) -> list[str]:
    """How much of the corpus the model never read."""
    limits = {"max_words": f"{max_words:,} words (max_words)", "model_limit": "the model's own limit"}
    return [
        f"{counts[f'articles_cut_at_{limit}']:,} of {counts['articles']:,} articles were cut at {where}. That left out "
        f"{lost:,} words, {percent(lost / counts['words'])} of all. No figure on attention covers them."
        for limit, where in limits.items()
        if (lost := counts[f"words_past_{limit}"])
    ]


def _with_totals(audit: Audit) -> dict[str, int]:
    """The counts of run.json. Not every release stored the totals."""
    counts = audit.run["counts"]
    if "words" in counts:
        return counts
    words = audit.articles["offsets"].map(len).sum() + counts["words_past_max_words"] + counts["words_past_model_limit"]
    return counts | {"articles": audit.run["articles"], "words": int(words)}


def caveats(audit: Audit) -> list[str]:
    run, counts, taggers = audit.run, _with_totals(audit), audit.run["taggers"]
    training = audit.trained_with("training")
    units = run.get("units", run["articles"])
    needed = run["settings"]["analysis"]["min_articles"]
    warmup = training.get("copy_warmup", {}).get("steps", 0)
    lessons = " and ".join(
        f"{lesson['steps']:,} steps on the first {lesson['max_words']} words"
        for lesson in training.get("curriculum", [])
    )
    notes = (
        (
            run.get("view") == "norm",
            "Every figure here is of norm-weighted attention: "
            "each weight is scaled by the size of what its value adds."
            + " Only the scores on repeated random tokens are of plain attention."
            * audit.decoder_only,
        ),
        (run["corpus"].get("generated"), "The articles are generated text. These figures say nothing about real news."),
        *((taggers or "taggers" not in note, note) for note in run["corpus"].get("notes", [])),
        *((True, note) for note in run["model"].get("notes", [])),
        *((True, note) for note in class_notes(audit.classes, run["articles"])),
        (taggers, taggers and f"Parts of speech: {taggers['pos']}. Entities: {taggers['ner']}."),
        (
            taggers and run["kinds"] and "top_piece" not in audit.heads,
            "An earlier release made this audit. Its tag roles may be due to one token, such as the full stop, and the "
            "tag or class that they name was not tested. Audit again.",
        ),
        (
            units < run["articles"],
            f"Only {units:,} of the {run['articles']:,} articles differ: the others are copies or near-copies. "
            "The copies of an article count as one in every test and interval, and in each head's means.",
        ),
        (warmup, f"Training began with {warmup:,} steps of copy warm-up, which shapes the heads under study."),
        (lessons, f"Training had a length curriculum: {lessons}."),
        *((True, _supervised(each)) for each in training.get("supervision", [])),
        (run["settings"]["decoding"] is None, "The summaries were given, not decoded by this audit."),
        *((True, note) for note in cut_notes(counts, run["settings"]["max_words"])),
        (
            counts["summary_words_past_model_limit"],
            f"{counts['summary_words_past_model_limit']:,} summary words lay past the model's limit, and have no rows.",
        ),
        (
            taggers and run["kinds"] and run["articles"] >= needed > run["articles"] - counts["empty_summaries"],
            f"The summary's attention is given no tag role: fewer than {needed} articles have a summary.",
        ),
        (
            counts["empty_summaries"],
            f"Empty summaries: {counts['empty_summaries']:,}. Their articles count for "
            f"{'' if audit.decoder_only else 'encoder heads and '}ROUGE only.",
        ),
    )
    return [note for applies, note in notes if applies]
