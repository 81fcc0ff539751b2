"""The command that sets audits side by side."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headwise.jobs.options import Out, tell


def compare(
    audits: Annotated[list[Path], Argument(metavar="AUDIT...", help="Folders of audits of the same articles.")],
    out: Out,
    configuration: Annotated[
        list[str] | None,
        Option(
            help="One name per audit, in order. Audits with one name are its seeds. By default models made alike are."
        ),
    ] = None,
) -> None:
    """Match heads across seeds, and see which roles recur."""
    from headwise.jobs.compare.answer import answer
    from headwise.jobs.compare.entries import by_configuration, entries_of
    from headwise.jobs.compare.run import run_comparison
    from headwise.jobs.compare.sentences import between_findings, comparison_findings

    entries = entries_of(audits, configuration or ())
    found = run_comparison(entries, out)
    runs = {name: ", ".join(entry.name for entry in own) for name, own in by_configuration(entries).items()}
    within = {
        name if runs[name] == name else f"{name} ({runs[name]})": said
        for name, said in comparison_findings(found).items()
    }
    details = ["\n  ".join([f"{name}:", *said]) for name, said in (within | between_findings(found)).items()]
    tell([*details, *found.run["notes"]], found.report, answer(found))
