"""The `headwise` command. Each subcommand imports what it needs when it runs, so that --help answers at once."""

from importlib import import_module

import typer

from headwise import __version__
from headwise.allocator import keep_freed_memory
from headwise.cli import audit, forecast, rouge, study, sweep
from headwise.errors import exit_on_error

# Each is a folder under jobs/, whose command.py has a function of that name.
JOBS = "rank prune explain faithfulness compare timeline ablate attack steer importance summarize".split()

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    audit.audit,
    *(getattr(import_module(f"headwise.jobs.{job}.command"), job) for job in JOBS),
    *(rouge.rouge, study.init, study.use, forecast.forecast, sweep.sweep, study.demo, study.track, study.ui),
):
    app.command()(command)
app.command("import")(study.import_corpus)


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
