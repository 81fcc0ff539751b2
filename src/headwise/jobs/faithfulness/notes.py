"""What a check left out or read otherwise than it was given."""

from headwise.jobs.faithfulness.cases import Case, Cases
from headwise.jobs.faithfulness.labels import has_labels


def notes_on(cases: Cases, recased: int, fitted_on: int) -> list[str]:
    judged = [case for case in cases if case.labels.unfaithful is not None]
    unjudged = [case for case in cases if case.labels.unfaithful is None and not case.written]
    others = sum(has_labels(case.record) for case in unjudged)
    counted = {
        f"are empty and have no risk (first: {''.join(cases.empty[:1])!r})": len(cases.empty),
        "are in lower case. The model read them with the article's capitals": recased,
        "are of articles that the probe was fitted on. Their risks are too good, and no AUROC counts them": fitted_on,
        "differ from their row's own, so that row's labels are not used": others,
        "have no labels, so no fit or AUROC counts them. For a summary with no unsupported span, write []": (
            len(unjudged) - others if judged else 0
        ),
        "have a flag but no span that agrees with it, so their words count in no fit or AUROC": (
            sum(case.labels.words is None for case in judged) if cases.judged["words"].known.any() else 0
        ),
        "have spans and line breaks in a table. A line break counts as one character, also where the file has two": sum(
            map(_has_spans_after_line_break, judged)
        ),
    }
    return [f"{count:,} summaries {what}." for what, count in counted.items() if count]


def _has_spans_after_line_break(case: Case) -> bool:
    in_table = isinstance(case.record.as_given.get("unsupported"), str)
    return in_table and "\n" in case.given and case.labels.words is not None and bool(case.labels.words.any())
