"""What a piece of code computes: its syntax tree without docstrings, annotations, imports, messages and refusals."""

import ast
from collections.abc import Callable
from typing import Any

_UNSAID = ("annotation", "returns", "type_comment", "type_params", "ctx", "kind", "simple")
_REFUSALS = ("HeadwiseError", "UnfitSettings", "ValueError")


class NormalForm:
    """`form` is the same under every version of Python. `names` and `attributes` are those that the code uses."""

    def __init__(self, node: ast.AST, spell: Callable[[str], str] = str) -> None:
        """`spell` gives a name as it is to count, such as a library's by its whole path."""
        self.names: set[str] = set()
        self.attributes: set[str] = set()
        self._spell = spell
        self.form = self._of([node])

    def _of(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._of(each) for each in node if not _has_no_effect(each)]
        if not isinstance(node, ast.AST):
            return repr(node)
        if isinstance(node, ast.Name):
            self.names.add(node.id)
            return self._spell(node.id)
        if isinstance(node, ast.Attribute):
            self.attributes.add(node.attr)
        elif isinstance(node, ast.Call) and _called(node) == "getattr" and isinstance(node.args[1], ast.Constant):
            self.attributes.add(str(node.args[1].value))
        elif isinstance(node, ast.Call) and _called(node) in (*_REFUSALS, "progress"):
            return _called(node)
        elif isinstance(node, ast.AnnAssign) and node.value:
            node = ast.Assign([node.target], node.value)
        fields = {name: self._of(value) for name, value in ast.iter_fields(node) if name not in _UNSAID}
        return {"": type(node).__name__} | {name: value for name, value in fields.items() if value not in ([], "None")}


def _called(node: ast.AST | None) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _has_no_effect(node: object) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant) or _called(node.value) == "say"
    if isinstance(node, ast.If) and not node.orelse:
        assigns = any(isinstance(each, ast.NamedExpr) for each in ast.walk(node.test))
        return not assigns and all(_has_no_effect(each) or _refuses(each) for each in node.body)
    return isinstance(node, ast.Import | ast.ImportFrom | ast.Assert | ast.Pass)


def _refuses(node: ast.stmt) -> bool:
    return isinstance(node, ast.Raise) and _called(node.exc) in _REFUSALS
