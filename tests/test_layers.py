"""Imports point one way, and each platform library has one home."""

import ast

from headwise.ops.fingerprint import PACKAGE

LAYERS = [
    "allocator config console errors files lines tables",
    "attention corpus",
    "analysis decoding models tagging",
    "interventions report training",
    "workflows",
    "ops",
    "api cli __init__ __main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
HOMES = {"mlflow": "ops", "dvc": "ops", "optuna": "ops", "great_expectations": "ops", "flair": "tagging"}


def imports():
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for module in [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]:
                    yield file.relative_to(PACKAGE).parts[0].removesuffix(".py"), module.split(".")


def test_imports_point_down():
    own = [(part, module[1]) for part, module in imports() if module[0] == "headwise" and len(module) > 1]
    assert len(own) > 100
    assert [(part, other) for part, other in own if RANK[other] > RANK[part]] == []


def test_platform_libraries_stay_at_home():
    assert [(part, module) for part, module in imports() if HOMES.get(module[0], part) != part] == []
