"""Headwise's source files as syntax trees, and where an imported name lies today."""

import ast
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

import headwise
from headwise.released import MOVED
from headwise.study.steps import HOMES

PACKAGE = Path(headwise.__file__).parent


class SourceFile:
    def __init__(self, path: Path) -> None:
        self.path, self.tree = path, ast.parse(path.read_bytes())

    @cached_property
    def imports(self) -> list[tuple[str, str]]:
        """Each name that it imports, lazily too, with the dotted path of what that is today."""
        found = []
        for node in _statements(self.tree):
            if isinstance(node, ast.Import):
                found += [(each.asname or each.name, _today(each.name)) for each in node.names]
            elif isinstance(node, ast.ImportFrom):
                found += [(each.asname or each.name, _today(f"{node.module}.{each.name}")) for each in node.names]
        return found

    @cached_property
    def definitions(self) -> dict[str, list[ast.stmt]]:
        """The statements that define each name. Under "" are those that act as soon as the file is imported."""
        found: dict[str, list[ast.stmt]] = {}
        for node in self.tree.body:
            for name in _defined(node):
                found.setdefault(name, []).append(node)
        return found


class Sources:
    """The modules of a copy of the package, each parsed once."""

    def __init__(self, package: Path = PACKAGE) -> None:
        self.paths = {
            ".".join(("headwise", *path.relative_to(package).with_suffix("").parts)).removesuffix(".__init__"): path
            for path in sorted(package.rglob("*.py"))
        }
        self.file = cache(lambda module: SourceFile(self.paths[module]))

    def split(self, dotted: str) -> tuple[str, str] | None:
        """The module, and the name within it if there is one. None for what is not Headwise's."""
        module, _, name = dotted.rpartition(".")
        return (dotted, "") if dotted in self.paths else (module, name) if module in self.paths else None


def within(dotted: str, places: tuple[str, ...]) -> bool:
    """Whether it is or lies in one of the places, which are named from below `headwise`."""
    return any(f"{dotted}.".startswith(f"headwise.{place}.") for place in places)


def _today(dotted: str) -> str:
    module, _, name = dotted.rpartition(".")
    if module == "headwise.stages" and name in HOMES:
        return f"{HOMES[name]}.{name}"
    if not dotted.startswith("headwise."):
        return dotted
    if moved := MOVED.get(dotted.removeprefix("headwise.")):
        return f"headwise.{moved}"
    new = MOVED.get(old := module.removeprefix("headwise."), old)
    renamed = MOVED.get(f"{old}:{name}") or MOVED.get(f"{new}:{name}")
    return dotted if (renamed, new) == (None, old) else "headwise." + (renamed or f"{new}:{name}").replace(":", ".")


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Several times faster than `ast.walk`, which visits every expression too."""
    for part in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, part, ()):
            yield child
            yield from _statements(child)


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        # A class registers itself by a keyword, as the score functions do, and so may a decorator.
        calls = [each.func if isinstance(each, ast.Call) else each for each in node.decorator_list]
        registers = getattr(node, "keywords", None) or any("register" in ast.unparse(each) for each in calls)
        return [node.name, ""] if registers else [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
        return [each.id for each in names if isinstance(each.ctx, ast.Store)] or [""]
    return [""]
