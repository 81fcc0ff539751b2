"""A digest of the functions, classes and constants that some code can reach, wherever their files lie.

A name is followed to its definition. A method counts once any reached code uses an attribute of that name, or if a
library may call it. So the digest may hold too much, and misses only what is looked up by a computed name.
"""

import ast
import copy
from collections.abc import Iterable

from headwise.files import digest
from headwise.study.digests.normal_form import NormalForm
from headwise.study.digests.source import Sources, within

_PLAIN_BASES = ("ABC", "Generic", "NamedTuple", "Protocol", "str")  # these call none of a subclass's methods


class Reach:
    def __init__(self, sources: Sources, roots: Iterable[str], apart: tuple[str, ...]) -> None:
        """`roots` and `apart` are named from below `headwise`. `apart` may also hold `*.NAME`, for any module's."""
        self.sources, self.apart = sources, apart
        self.digests: dict[str, list[str]] = {}  # by the dotted name of what was reached
        self._followed: set[str] = set()
        self._attributes: set[str] = set()
        self._methods: list[tuple[str, str, ast.FunctionDef]] = []  # of reached classes, and not yet used
        for root in roots:
            self._follow(f"headwise.{root}")
        while used := [each for each in self._methods if each[2].name in self._attributes]:
            self._methods = [each for each in self._methods if each not in used]
            for module, owner, method in used:
                self._add(module, f"{owner}.{method.name}", method)

    def digest(self) -> str:
        return digest(sorted(each for found in self.digests.values() for each in found))

    def _follow(self, dotted: str) -> None:
        if dotted in self._followed or not (place := self.sources.split(dotted)):
            return
        self._followed.add(dotted)
        module, name = place
        if module == "headwise" or within(dotted, self.apart) or f"*.{name}" in self.apart:
            return
        file = self.sources.file(module)
        if not name:
            for each in filter(None, file.definitions):
                self._follow(f"{module}.{each}")
        elif name not in file.definitions:
            self._follow(self._origin(module, name))
        else:
            for node in file.definitions[name]:
                self._add_definition(module, name, node)
            self._add_effects_of_importing(module)

    def _add_effects_of_importing(self, module: str) -> None:
        if (mark := f"{module}:") in self._followed:
            return
        self._followed.add(mark)
        for node in self.sources.file(module).definitions.get("", ()):
            if isinstance(node, ast.Import):
                for each in node.names:
                    self._follow(each.name)
            elif isinstance(node, ast.ClassDef | ast.FunctionDef):
                self._follow(f"{module}.{node.name}")
            else:
                self._add(module, "", node)

    def _add_definition(self, module: str, name: str, node: ast.stmt) -> None:
        if not isinstance(node, ast.ClassDef):
            self._add(module, name, node)
            return
        shell, all_count = copy.copy(node), self._extends_a_library(module, node)
        shell.body = [each for each in node.body if not isinstance(each, ast.FunctionDef)]
        self._add(module, name, shell)
        for member in node.body:
            if isinstance(member, ast.AnnAssign) and all_count:  # pydantic builds the classes that its fields name
                for each in NormalForm(member.annotation).names:
                    if self._class(dotted := self._origin(module, each)):
                        self._follow(dotted)
            elif isinstance(member, ast.FunctionDef) and f"*.{member.name}" not in self.apart:
                if all_count or member.name.startswith("__"):
                    self._add(module, f"{name}.{member.name}", member)
                else:
                    self._methods.append((module, name, member))

    def _add(self, module: str, name: str, node: ast.stmt) -> None:
        def spell(each: str) -> str:
            return each if (origin := self._origin(module, each)).startswith("headwise.") else origin

        if (code := NormalForm(node, spell)).form:
            self.digests.setdefault(f"{module}.{name}", []).append(digest(name, code.form))
        self._attributes |= code.attributes
        for each in code.names:
            self._follow(self._origin(module, each))

    def _origin(self, module: str, name: str) -> str:
        """The dotted path of what a name stands for in a module, through any modules that only pass it on."""
        file = self.sources.file(module)
        if name in file.definitions:
            return f"{module}.{name}"
        dotted = dict(file.imports).get(name, name)
        place = self.sources.split(dotted)
        return self._origin(*place) if place and place[1] and place[0] not in ("headwise", module) else dotted

    def _class(self, dotted: str) -> tuple[str, ast.ClassDef] | None:
        module, name = self.sources.split(dotted) or ("", "")
        nodes = self.sources.file(module).definitions.get(name, ()) if name else ()
        return next(((module, node) for node in nodes if isinstance(node, ast.ClassDef)), None)

    def _extends_a_library(self, module: str, node: ast.ClassDef) -> bool:
        for base in node.bases:
            name = ast.unparse(base.value if isinstance(base, ast.Subscript) else base)
            own = self._class(self._origin(module, name))
            if self._extends_a_library(*own) if own else name not in _PLAIN_BASES:
                return True
        return False
