"""What a reader must know before quoting an audit's numbers."""

from typing import Any

from headwise.jobs.audit.folder import Audit


def _supervised(supervision: dict[str, Any]) -> str:
    teacher = f"{supervision['teacher_head']} of {supervision['teacher']}" if supervision.get("teacher") else None
    target = supervision.get("tag") or teacher or f"marked sentences ({supervision['sentences']})"
    return f"Training drew {', '.join(supervision['heads'])} toward {target}: that attention was taught, not found."


def caveats(audit: Audit) -> list[str]:
    run, counts = audit.run, audit.run["counts"]
    training = audit.trained_with("training")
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
            "each weight is scaled by the size of what its value adds.",
        ),
        (run["corpus"].get("generated"), "The articles are generated text. These figures say nothing about real news."),
        *((True, note) for note in run["corpus"].get("notes", [])),
        (True, f"Parts of speech: {run['taggers']['pos']}. Entities: {run['taggers']['ner']}."),
        (
            run["model"]["architecture"] == "t5",
            "T5 begins “a” and some other words with a piece of white space, which counts for that word. "
            "A head that attends to such pieces looks like a DET head.",
        ),
        (warmup, f"Training began with {warmup:,} steps of copy warm-up, which shapes the heads under study."),
        (lessons, f"Training had a length curriculum: {lessons}."),
        *((True, _supervised(each)) for each in training.get("supervision", [])),
        (run["settings"]["decoding"] is None, "The summaries were given, not decoded by this audit."),
        (
            counts["articles_cut_at_max_words"],
            f"{counts['articles_cut_at_max_words']:,} articles were cut at {run['settings']['max_words']} words.",
        ),
        (
            counts["words_past_model_limit"],
            f"{counts['words_past_model_limit']:,} words of {counts['articles_cut_at_model_limit']:,} articles "
            "lay past the model's limit, and are in neither the attention nor the baseline.",
        ),
        (
            counts["summary_words_past_model_limit"],
            f"{counts['summary_words_past_model_limit']:,} summary words lay past the model's limit, and have no rows.",
        ),
        (
            run["kinds"] and run["articles"] >= needed > run["articles"] - counts["empty_summaries"],
            f"Cross-attention heads are given no tag role: fewer than {needed} articles have a summary.",
        ),
        (
            counts["empty_summaries"],
            f"Empty summaries: {counts['empty_summaries']:,}. Their articles count for encoder heads and ROUGE only.",
        ),
    )
    return [note for applies, note in notes if applies]
