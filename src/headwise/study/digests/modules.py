"""A digest of every module that a script can import. The stages that are quick to repeat depend on these."""

import ast
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from headwise.files import digest, digest_path
from headwise.study.digests.source import SourceFile, Sources, within

# Messages, the mirror in MLflow and the table of old names change no result.
NO_EFFECT = ("console", "errors", "released", "study.tracking")
_PAGES = "headwise.report.pages"  # which reads templates, styles and scripts


def imported_modules(script: Path, sources: Sources) -> dict[str, str]:
    """The script, each module that it reaches, and, if it writes pages, the templates beside those."""
    file = SourceFile(script)
    found, waiting = {script.name: file_digest(file)}, list(_imported(file, "", sources))
    while waiting:
        if (module := waiting.pop()) not in found and module != "headwise" and not within(module, NO_EFFECT):
            found[module] = file_digest(file := sources.file(module))
            waiting += [module.rpartition(".")[0], *_imported(file, module, sources)]
    if _PAGES in found:
        packages = {name: path.parent for name, path in sources.paths.items() if path.name == "__init__.py"}
        for name in packages.keys() & found:
            found |= {f"{name}/{folder.name}": digest_path(folder) for folder in _assets(packages[name])}
    return found


@cache
def file_digest(file: SourceFile) -> str:
    """Comments and layout do not change it."""
    return digest(ast.unparse(file.tree))


def _imported(file: SourceFile, module: str, sources: Sources) -> Iterator[str]:
    yield from (place[0] for _, dotted in file.imports if (place := sources.split(dotted)))
    if module and any(dotted == "importlib.import_module" for _, dotted in file.imports):
        package = module if file.path.name == "__init__.py" else module.rpartition(".")[0]
        for node in ast.walk(file.tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "import_module":
                pattern = _pattern(node.args[0], package)
                yield from (each for each in sources.paths if fnmatch(each, pattern))


def _pattern(name: ast.expr, package: str) -> str:
    """The modules that a call may import: `headwise.jobs.*.run` for an f-string, or else all of its own package."""
    parts = name.values if isinstance(name, ast.JoinedStr) else [name]
    pattern = "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)
    return f"{package}.*" if pattern.startswith(("*", ".")) else pattern


def _assets(package: Path) -> list[Path]:
    folders = (each for each in package.iterdir() if each.is_dir() and each.name != "__pycache__")
    return [folder for folder in folders if not (folder / "__init__.py").exists()]
