"""The commands that make and tend a study: init, use, import, demo, track and ui."""

import dataclasses
import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headwise.console import say
from headwise.corpus.options import AS_FOUND, ReadOptions
from headwise.errors import HeadwiseError
from headwise.jobs.options import Corpus, DropBad, reads_corpus

Out = Annotated[Path, Option(help="The corpus folder to write.")]
Replace = Annotated[bool, Option("--replace", help="Delete what the folder holds, even if it is not the demo corpus.")]

_IMPORT_NOTES = {
    "split_by_hash": "The source has no splits, so they were made by a hash of each article: 90, 5 and 5 percent.",
    "other_splits": "These splits were not imported: {}.",
    "without_summary": "{} articles have no summary. They can be audited, but a study needs summaries.",
}


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    update: Annotated[bool, Option("--update", help="Give the study in DIR this release's stages instead.")] = False,
) -> None:
    """Make a study: git, DVC, settings and the demo corpus."""
    from headwise.study.workspace import init_study, update_study

    if update:
        written, backup = update_study(folder)
        print(f"Wrote {', '.join(written)}." if written else "The study is up to date.")
        if backup:
            print(f"The earlier files are in {backup}. Carry over any edits of yours, and then delete it.")
        return
    init_study(folder)
    print(f"Made a study. Run it with:\n  cd {shlex.quote(str(folder))} && dvc repro")


def use(profile: Annotated[str, Argument(help="A file's name in profiles/, such as demo, small or paper.")]) -> None:
    """Write a profile to params.yaml."""
    from headwise.study.workspace import use_profile

    backup = use_profile(profile)
    print(f"params.yaml is now the {profile} profile." + (f" Your edits are kept in {backup}." if backup else ""))


@reads_corpus
def import_corpus(
    source: Corpus,
    out: Out = Path("data"),
    replace: Replace = False,
    drop_bad: DropBad = False,
    keep_column: Annotated[
        list[str] | None, Option(help="A further column to keep, for a prompt that names it. Repeat it for several.")
    ] = None,
    reading: ReadOptions = AS_FOUND,
) -> None:
    """Import a corpus as train, validation and test.jsonl."""
    from headwise.corpus import store
    from headwise.study.workspace import version_corpus

    reading = dataclasses.replace(reading, columns=(*reading.columns, *(keep_column or ())))
    manifest = store.import_corpus(source, out, replace=replace, drop_bad=drop_bad, options=reading)
    print(
        f"Imported into {out}: " + ", ".join(f"{count} {split}" for split, count in manifest["articles"].items()) + "."
    )
    for key, note in _IMPORT_NOTES.items():
        if manifest[key]:
            print(note.format(manifest[key]))
    if missing := [split for split, count in manifest["articles"].items() if not count]:
        hint = "" if manifest["split_by_hash"] else " To split one file by hash, name the file and not its folder."
        print(f"There are no {' or '.join(missing)} articles, which a study needs.{hint}")
    for note in manifest["notes"]:
        print(note)
    for warning in manifest["warnings"]:
        say(f"Warning: {warning}")
    if version_corpus(out):
        print("Updated data.dvc. For real text, choose a profile other than demo: `headwise use small`.")


def demo(out: Out = Path("data"), replace: Replace = False) -> None:
    """Write the generated demo corpus."""
    from headwise.corpus.demo.generate import write_demo
    from headwise.study.placeholders import lay_placeholders

    write_demo(out, replace=replace)
    lay_placeholders(out.parent)
    print(f"Wrote the demo corpus to {out}.")


def track(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders that Headwise's commands wrote.")],
    experiment: Annotated[
        str | None, Option(help="MLflow's experiment. By default a study's profile, and elsewhere headwise.")
    ] = None,
    tracking_uri: Annotated[str | None, Option(help="An MLflow server to log to, in place of mlruns/.")] = None,
) -> None:
    """Log result folders to MLflow, each once."""
    from headwise.study.tracking import api, store

    runs = api.track(*folders, experiment=experiment, tracking_uri=tracking_uri)
    for run in runs:
        print(f"{run.folder}: {'logged as' if run.new else 'is in'} the run {run.name} of experiment {run.experiment}.")
    print(f"Runs: {runs[0].link}" if runs[0].link else f"Open {store.FOLDER.resolve()} with `headwise ui`.")


def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Serve MLflow's UI for the runs in mlruns/, on loopback."""
    from headwise.study.tracking.ui import UI_LOG, serve

    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that the server stops with this command
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serve(port) as (link, server):
        print(f"Runs: {link}")
        print('There, press "Override saved view" once, or MLflow forgets the columns when you leave the page.')
        print("Press Ctrl-C to stop.", flush=True)
        raise HeadwiseError(f"MLflow's server stopped with status {server.wait()}. Its messages are in {UI_LOG}.")
