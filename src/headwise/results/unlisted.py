"""The files of a folder without a list: a corpus, a study's splits, or what releases up to 0.3.0 wrote.

These names describe released versions, so they stay as they are when a command comes to write other files.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from headwise.files import digest_file
from headwise.results.file_list import FileList, names_in

CORPORA, SPLITS = "corpora", "splits"
_MANIFEST = "corpus.json"
_SPLIT = "(train|validation|test)"
# What each holds, the file that marks it, and a pattern for all its files.
_BY_MARK = (
    (
        "models",
        "training.json",
        r"(config|generation_config|training|vocabulary|vocab|target_vocab|added_tokens|special_tokens_map)\.json"
        r"|tokenizer(_config)?\.json|merges\.txt|spiece\.model|(source|target)\.spm|curves\.csv"
        r"|model(-\d{5}-of-\d{5})?\.safetensors|model\.safetensors\.index\.json",
    ),
    (
        SPLITS,
        "splits.json",
        rf"splits\.json|{_SPLIT}/(data-\d{{5}}-of-\d{{5}}\.arrow|dataset_info\.json|state\.json)",
    ),
    ("tags", "tags.json", r"tags\.json|(test|validation)\.jsonl"),
    ("taggers", "scores.json", r"scores\.json|ready\.txt|(pos|ner)/(model\.pt|tagger\.json)"),
    (
        "sweep results",
        "trials.csv",
        r"trials\.csv|params(\.trial-\d+)?\.yaml|(validation_loss|pareto_front|(history|parallel|importance)_\w+)\.png",
    ),
)


def recognise(folder: Path) -> FileList:
    """Empty for a folder that Headwise did not write."""
    manifest, run = _object(folder / _MANIFEST), _object(folder / "run.json")
    if isinstance(manifest.get("generated"), bool) and isinstance(manifest.get("files"), dict):
        return FileList(CORPORA, manifest["files"] | {_MANIFEST: digest_file(folder / _MANIFEST)})
    if "format" in run:
        try:
            names = _result_names(folder, run) if "holds" in run else _audit_names(run)
            return FileList(run.get("holds", "audits"), dict.fromkeys(names))
        except (KeyError, TypeError, AttributeError):  # another program's run.json
            return FileList(None, {})
    for holds, mark, pattern in _BY_MARK:
        if (folder / mark).is_file():
            return FileList(holds, {name: None for name in names_in(folder) if re.fullmatch(pattern, name)})
    return FileList(None, {})


def _audit_names(run: dict[str, Any]) -> list[str]:
    names = ["run.json", "articles.jsonl", "scores.parquet", "heads.csv", "viewer.json", "report.html"]
    if run["kinds"]:
        figures = ("figure3-positions", "figure4-tags")
        names += [f"figures/{figure}.{suffix}" for figure in figures for suffix in ("pdf", "svg", "png")]
        names += [f"figures/table1-{kind['name']}.tex" for kind in run["kinds"] if kind["keys"] == "article"]
    if run["versions"]["headwise"] == "0.1.0":
        return names
    names += ["positions.csv", "rows.npz"]
    norm = [f"norm/{name}" for name in names] if run["settings"]["analysis"]["norm_weighted"] else []
    return [*names, *norm, "speed.json"]


def _result_names(folder: Path, run: dict[str, Any]) -> Iterable[str]:
    tables = run["tables"]
    yield from ("run.json", *(f"{name}.csv" for name in tables))
    figures: list[str] = []
    if run["holds"] == "comparisons":
        yield from ("metrics.json", "report.html")
        figures = ["roles", "scores", *["matches"] * ("matches" in tables)]
    if run["holds"] == "interventions":
        yield from ("metrics.json", "report.html", "examples.json", *["attack.npz"] * ("attack" in tables))
        figures = ["reliance"] * ("verdicts" in tables) + ["divergence"] * ("attack" in tables)
        figures += [f"attack-{example['head']}" for example in _object(folder / "examples.json").get("attack", ())]
    yield from (f"figures/{name}.svg" for name in figures)


def _object(file: Path) -> dict[str, Any]:
    try:
        found = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
