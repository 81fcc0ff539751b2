"""The `headwise` command. A subcommand imports what it needs when it runs, so that --help answers at once."""

import json
from importlib import import_module
from pathlib import Path

import click

from headwise import __version__, jobs
from headwise.cli import corpora, study
from headwise.cli.commands import SettingsCommand, write_sections
from headwise.console import say
from headwise.errors import exit_on_error
from headwise.jobs.settings import JobSettings, ModelSettings
from headwise.jobs.summarize.settings import SummarizeSettings
from headwise.process import keep_freed_memory

_SECTIONS = {
    "Ask about a model": "audit rank explain faithfulness compare timeline",
    "Change its heads": "prune ablate attack steer importance",
    "Run a study over seeds": "init import use forecast sweep demo track ui",
    "Summaries": "summarize rouge",
}


def say_what_loads(settings: object) -> None:
    """torch and transformers take several seconds to import, in which the command would seem to hang."""
    if isinstance(settings, ModelSettings):
        say(f"Loading {settings.model}")


def run_and_print(settings: JobSettings) -> None:
    """Print the answer, and where the report is, which has the details and the caveats."""
    say_what_loads(settings)
    from headwise.api import run

    result = run(settings)
    print(*(each.in_full() for each in result.findings_at("answer")), sep="\n")
    if caveats := len(result.findings_at("caveat")):
        print(f"Before you quote this, read the report's {'caveat' if caveats == 1 else f'{caveats} caveats'}.")
    print(f"Report: {result.report}")


def print_summaries(settings: SummarizeSettings) -> None:
    say_what_loads(settings)
    from headwise.jobs.summarize.run import summarize
    from headwise.study.tracking.registry import checkpoint_of

    for row in summarize(settings.model_copy(update={"model": checkpoint_of(settings.model)})):
        print(json.dumps(row))


def _job_commands() -> list[click.Command]:
    """A job's command has the name of its folder, and the options of the `SETTINGS` in its settings.py."""
    commands: list[click.Command] = []
    for file in sorted(Path(jobs.__path__[0]).glob("*/settings.py")):
        name = file.parent.name
        if kind := getattr(import_module(f"headwise.jobs.{name}.settings"), "SETTINGS", None):
            commands.append(SettingsCommand(name, kind, print_summaries if name == "summarize" else run_and_print))
    return commands


class _Headwise(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = {name: title for title, names in _SECTIONS.items() for name in names.split()}
        sections: dict[str, list[tuple[str, str]]] = {}
        for name in dict.fromkeys([*titles, *self.commands]):
            record = name, self.commands[name].get_short_help_str(120)
            sections.setdefault(titles.get(name, "Other commands"), []).append(record)
        write_sections(formatter, sections)


@click.group(cls=_Headwise, commands=[*_job_commands(), *corpora.COMMANDS, *study.COMMANDS])
@click.version_option(__version__, message="%(version)s", help="Print the version.")
def app() -> None:
    """What a summarizer's attention heads attend to, beyond chance and across seeds."""


def main() -> None:
    keep_freed_memory()
    with exit_on_error():
        app(prog_name="headwise")
