"""The `headwise` command. Each subcommand imports what it needs when it runs, so that --help answers at once."""

from importlib import import_module

import typer

from headwise import __version__
from headwise.allocator import keep_freed_memory
from headwise.cli import audit, forecast, rouge, study, sweep
from headwise.cli.help import GroupedCommands, GroupedOptions
from headwise.errors import exit_on_error

# Each is a folder under jobs/, whose command.py has a function of that name.
JOBS = "rank prune explain faithfulness compare timeline ablate attack steer importance summarize".split()
_GROUPS = {
    "Ask about a model": "audit rank explain faithfulness compare timeline",
    "Change its heads": "prune ablate attack steer importance",
    "Run a study over seeds": "init import use forecast sweep demo track ui",
    "Summaries": "summarize rouge",
}
_COMMANDS = {
    **{job: getattr(import_module(f"headwise.jobs.{job}.command"), job) for job in JOBS},
    **{each.__name__: each for each in (audit.audit, rouge.rouge, forecast.forecast, sweep.sweep)},
    **{each.__name__: each for each in (study.init, study.use, study.demo, study.track, study.ui)},
    "import": study.import_corpus,
}

app = typer.Typer(
    cls=GroupedCommands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_GROUP_OF = {name: title for title, names in _GROUPS.items() for name in names.split()}
for name in _GROUP_OF | _COMMANDS:
    app.command(name, cls=GroupedOptions, rich_help_panel=_GROUP_OF.get(name, "Other commands"))(_COMMANDS[name])


@app.callback(invoke_without_command=True)
def options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """What a summarizer's attention heads attend to, beyond chance and across seeds."""
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    keep_freed_memory()
    with exit_on_error():
        app(prog_name="headwise")
