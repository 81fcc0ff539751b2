"""`--help` in groups, so that the options which many commands share do not bury a command's own."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


def _write(formatter: Any, groups: dict[str, list[tuple[str, str]]]) -> None:
    for title, records in groups.items():
        if records:
            with formatter.section(title):
                formatter.write_dl(records)


class GroupedOptions(TyperCommand):
    """By `rich_help_panel`, which Typer itself honours only where it draws boxes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(record)
        _write(formatter, dict(sorted(groups.items(), key=lambda pair: pair[0].startswith("Reading"))))


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            groups.setdefault(vars(command)["rich_help_panel"], []).append((name, command.get_short_help_str(120)))
        _write(formatter, groups)
