"""Write the manual's tables of options and keys from the settings classes.

    python benchmarks/manual_tables.py

A table follows a comment that names its class. `<!-- options: CLASS -->` lists the options that the class adds to the
shared ones, and `<!-- keys: CLASS -->` lists its keys in params.yaml. `<!-- docstrings: NAMES -->` lists the
docstrings of the package's functions and classes.
"""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click
from pydantic_core import to_jsonable_python

from headwise.cli.commands import parameter
from headwise.config.options import on_command_line
from headwise.jobs import settings as shared

DOCS = Path(__file__).parents[1] / "docs"
_VALUES = {"integer": "N", "float": "X"}
_MARKED = re.compile(r"(<!-- (options|keys|docstrings): ([\w. ]+) -->\n)(?:\|.*\n)*")


def option_rows(kind: Any) -> Iterator[tuple[str, ...]]:
    yield "option", "meaning"
    inherited = [base for base in kind.__mro__[1:] if base.__module__ == shared.__name__]
    for name, field in kind.model_fields.items():
        same = any(
            name in base.model_fields and base.model_fields[name].description == field.description for base in inherited
        )
        if on_command_line(field) and not same and isinstance(each := parameter(name, field), click.Option):
            choices = getattr(each.type, "choices", ())
            value = (
                "" if each.is_flag else " " + (each.metavar or "|".join(choices) or _VALUES.get(each.type.name, "TEXT"))
            )
            yield f"`{' / '.join([*each.opts, *each.secondary_opts])}{value}`", str(each.help)


def key_rows(kind: Any) -> Iterator[tuple[str, ...]]:
    yield "key", "default", "meaning"
    for name, field in kind.model_fields.items():
        if not field.description:
            raise SystemExit(f"{kind.__name__}.{name} has no description.")
        value = field.get_default(call_default_factory=True)
        default = "" if field.is_required() else f"`{json.dumps(to_jsonable_python(value))}`"
        yield f"`{name}`", default, field.description


def docstring_rows(names: str) -> Iterator[tuple[str, ...]]:
    yield "name", "what it does"
    for name in names.split():
        thing = resolve_name(f"headwise:{name}" if "." not in name else f"headwise.{name}")
        shown = ".".join(name.split(".")[-2:]).replace("Summarizer.", "model.").replace("Run.", "run.")
        shown = thing.__name__ if inspect.isclass(thing) else shown if "." in name else f"headwise.{name}"
        if inspect.isfunction(thing) or name.startswith("heads.edits"):
            given = (each for each in inspect.signature(thing).parameters.values() if each.name != "self")
            shown += f"({', '.join(str(each.replace(annotation=each.empty)) for each in given)})"
        text = re.sub(r"\n+(\w+): ", r"<br>`\1`: ", inspect.getdoc(thing) or "").replace("\n\n", "<br>")
        yield f"`{shown}`", " ".join(text.split())


def with_tables(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        make = {"options": option_rows, "keys": key_rows}.get(match[2])
        header, *rows = make(resolve_name(match[3])) if make else docstring_rows(match[3])
        lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
        return match[1] + "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])

    return _MARKED.sub(table, page)


if __name__ == "__main__":
    for file in DOCS.rglob("*.md"):
        text = with_tables(file.read_text())
        file.write_text(text)
