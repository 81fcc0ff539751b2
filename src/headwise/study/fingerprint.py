"""What each stage depends on beyond DVC's sight: the modules that it imports, and files that params.yaml names.

Headwise lies in src/ in its own repository and in site-packages in a study, so dvc.yaml cannot name its modules.
Each stage depends instead on a list of them with their digests, which is written anew before every run.
"""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import headwise
from headwise.config import Params, TaggerTraining
from headwise.errors import HeadwiseError
from headwise.files import digest, digest_path
from headwise.study.runs import Study

PACKAGE = Path(headwise.__file__).parent
STAGES = ("prepare", "train_taggers", "tag", "train", "audit", "intervene", "compare", "report")
# Messages and the mirror in MLflow change no result, so they are no reason to train again.
_NO_EFFECT = ("headwise.console", "headwise.errors", "headwise.study.tracking")
_ASSETS = {"headwise.report.pages": ("report/templates", "report/static")}  # folders that a module reads


def fingerprint_file(study: Study, stage: str) -> Path:
    return study.out / "fingerprints" / f"{stage}.txt"


def write_fingerprints(study: Study, scripts: Path) -> None:
    params = study.params
    files: dict[str, list[object]] = {
        "train_taggers": _labelled_files(params),
        "tag": [params.tagging.pos, params.tagging.ner],
    }
    stages = [stage for stage in STAGES if (scripts / f"{stage}.py").is_file()]  # an older study has fewer
    lists = {stage: _imported(scripts / f"{stage}.py") | _on_disk(*files.get(stage, ())) for stage in stages}
    lists["report"]["publish"] = digest(params.publish, params.publish_tables)
    # dvc.yaml cannot name a key that may be missing, such as `architecture`, `checkpoint` or `interventions`.
    for name, model in params.models.items():
        origin = model.model_dump(include={"architecture", "checkpoint"})
        lists[f"models/{name}"] = {"settings": digest(origin)} | _on_disk(*model.files)
        if model.needs_tags:
            lists[f"models/{name}"] |= {
                "tagging": digest(params.tagging.model_dump(), lists["train_taggers"], lists["tag"])
            }
    for name, given in params.pretrained.items():
        lists[f"pretrained/{name}"] = {"settings": digest(given.checkpoint)} | _on_disk(given.checkpoint)
    for name in (*params.models, *params.pretrained):
        lists[f"interventions/{name}"] = {"settings": digest(params.interventions.of(name).model_dump())}
    for name, entries in lists.items():
        target = fingerprint_file(study, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text("".join(f"{entries[key][:16]}  {key}\n" for key in sorted(entries)), encoding="utf-8")


def _on_disk(*names: object) -> dict[str, str]:
    return {name: digest_path(Path(name)) for name in names if isinstance(name, str) and Path(name).exists()}


def _labelled_files(params: Params) -> list[object]:
    halves = (half for half in (params.tagging.pos, params.tagging.ner) if isinstance(half, TaggerTraining))
    files = [file for half in halves for file in (*half.train, *half.validation)]
    if missing := [file for file in files if not Path(file).is_file()]:
        raise HeadwiseError(
            f"params.yaml trains a tagger on {missing[0]}, which does not exist. The demo's labelled sentences come "
            "with the demo corpus. For your own corpus run `headwise use small`, or name other taggers under tagging."
        )
    return [*files]


def _imported(script: Path) -> dict[str, str]:
    """The digests of a script and of every Headwise module that it can reach, lazy imports included."""
    found: dict[str, str] = {}
    waiting = {script.name: script}
    while waiting:
        name, file = waiting.popitem()
        found[name], imports = _parse(file)
        found |= {assets: digest_path(PACKAGE / assets) for assets in _ASSETS.get(name, ())}
        for module in imports:
            path = PACKAGE.parent / module.replace(".", "/")
            source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
            if module.startswith("headwise.") and not module.startswith(_NO_EFFECT) and source.is_file():
                waiting |= {} if module in found else {module: source}
    return found


@cache
def _parse(file: Path) -> tuple[str, list[str]]:
    """A digest that comments and layout do not change, and the names that the file imports."""
    tree = ast.parse(file.read_bytes())
    return digest(ast.unparse(tree)), [name for node in ast.walk(tree) for name in _names(node)]


def _names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
