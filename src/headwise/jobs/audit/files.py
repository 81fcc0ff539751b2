"""An audit's files, each held against what run.json says of the articles and the heads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from headwise.errors import HeadwiseError
from headwise.files import read_json_lines
from headwise.heads.head import Head, Kind
from headwise.jobs.audit.facts import ArticleFacts
from headwise.metrics.class_scores import HEAD_ENDS, class_column
from headwise.metrics.head_table import FAVOURITE_TEXTS, HEAD_KEY
from headwise.metrics.registry import REQUIRED, with_nulls
from headwise.results.run_facts import damaged
from headwise.results.stored import check_columns, check_count, check_unchanged, read_arrays, read_table

Run = Mapping[str, Any]
_HEAD_TEXTS = ["kind", "role", *(f"{name}_{tags}" for name in ("top", "lift", "excess") for tags in ("pos", "ne"))]
_HEAD_NUMBERS = [
    *("layer", "head", "articles", "neighbor_ratio_null", "special_mass_null"),
    *(f"{column.name}{end}" for column in REQUIRED for end in ("", "_sd")),
    *(
        f"{column.name}_{end}"
        for column in REQUIRED
        if column.has_null
        for end in ("null", "excess", "excess_low", "excess_high")
    ),
    *(f"{column.name}_q" for column in REQUIRED if column.tested),
    *("sparsity", "sparsity_sd", "nep_beyond_pos_q"),
    *("top_pos_share", "top_ne_share", "lift_pos_ratio", "lift_ne_ratio"),
]
_SCORES = [*with_nulls(REQUIRED), "sparsity", "total_mass", "rows"]
_SINCE_0_2 = ("sparsity", "sparsity_sd", "pruned")


def is_first_release(run: Run) -> bool:
    return "pruned_heads" not in run


def read_heads(file: Path, run: Run) -> pd.DataFrame:
    """In the model's order, however a spreadsheet has sorted them."""
    tokens = _of_classes(run, "_taken_out")
    table, heads = read_table(file, ["role", *FAVOURITE_TEXTS, *tokens]), _heads(run)
    numbers, flags = _written(_HEAD_NUMBERS, run), _written(["copy_head", "pruned"], run)
    numbers += [name for name in _of_classes(run, *HEAD_ENDS) if name not in tokens]
    check_columns(file, table, texts=[*_HEAD_TEXTS, *tokens], numbers=numbers, flags=flags)
    if is_first_release(run) and "pruned" in table:
        raise damaged(file.with_name("run.json"), "it lacks pruned_heads")
    check_count(file, len(table), len(heads), "heads")
    places = {key: row for row, key in enumerate(table[HEAD_KEY].itertuples(index=False, name=None))}
    if missing := [head for head in heads if head not in places]:
        raise damaged(file, f"it lacks the head {missing[0]}")
    return table.iloc[[places[head] for head in heads]].reset_index(drop=True).fillna({"role": ""}).copy()


def read_articles(file: Path, run: Run) -> pd.DataFrame:
    rows = []
    for place, row in read_json_lines(file):
        ArticleFacts.check(row, place)
        if run["taggers"] and not len(row["offsets"]) == len(row["pos"] or ()) == len(row["ner"] or ()):
            raise damaged(place, "its words and tags differ in number")
        if row.get("classes", {}).keys() != run.get("classes", {}).keys():
            raise damaged(place, "its classes are not those of run.json")
        if any(run[key] and not row[key] for key in ("rouge", "lead_rouge")):
            raise damaged(place, "it lacks its ROUGE")
        rows.append(row)
    check_count(file, len(rows), run["articles"], "articles")
    check_count(file, len({row["id"] for row in rows}), run["articles"], "different ids")
    return pd.DataFrame(rows)


def read_scores(file: Path, run: Run, ids: Sequence[str]) -> pd.DataFrame:
    """Readers reshape a column to [article, head], so every row must be in its place.

    Other orders are refused, not mended: it may be articles.jsonl that was sorted, and rows.npz counts its lines.
    """
    try:
        table = pd.read_parquet(file, page_checksum_verification=True)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise HeadwiseError(f"{file} cannot be read: {error}") from None
    heads = pd.DataFrame(_heads(run), columns=HEAD_KEY)
    numbers = ["layer", "head", *_written(_SCORES, run), *_of_classes(run, "", "_null")]
    check_columns(file, table, texts=["id", "kind"], numbers=numbers)
    check_count(file, len(table), len(ids) * len(heads), "rows")
    expected = {name: np.tile(heads[name].to_numpy(), len(ids)) for name in HEAD_KEY}
    expected["id"] = np.repeat(np.array(ids, object), len(heads))
    if not all((table[name].to_numpy() == values).all() for name, values in expected.items()):
        articles = file.with_name("articles.jsonl")
        raise damaged(f"{file} or {articles}", "the rows are not each head of each article, in the same order")
    return table.reset_index(drop=True)


def read_positions(file: Path, run: Run) -> pd.DataFrame | None:
    if is_first_release(run) and not file.exists():
        return None
    check_unchanged(file)
    table = read_table(file)
    check_columns(file, table, numbers=["layer", "own_word", "own_word_low", "own_word_high", "chance"])
    for kind in run["kinds"]:
        if kind["name"] == "encoder" and len(table) and sorted(table["layer"]) != list(range(kind["layers"])):
            raise damaged(file, f"it has not one row for each of the {kind['layers']} encoder layers")
    return table.sort_values("layer", ignore_index=True)


def read_rows(file: Path, run: Run) -> dict[str, np.ndarray]:
    arrays, kinds = read_arrays(file), run["kinds"]
    lines = {name.partition(".")[0] for name in arrays}
    kept = min(run["articles"], run["settings"]["analysis"].get("match_articles", len(lines))) if kinds else 0
    check_count(file, len(lines), kept, "articles")
    for line in lines:
        for kind in kinds:
            weights, words = (arrays.get(f"{line}.{kind['name']}.{part}") for part in ("weights", "words"))
            if weights is None or words is None or weights.shape[:2] != (kind["layers"] * kind["heads"], len(words)):
                raise damaged(file, f"it lacks rows of {line}.{kind['name']}")
    return arrays


def _heads(run: Run) -> list[Head]:
    return [head for kind in run["kinds"] for head in Kind(**kind).all_heads()]


def _of_classes(run: Run, *ends: str) -> list[str]:
    return [class_column(name) + end for name in run.get("classes", ()) for end in ends]


def _written(columns: Sequence[str], run: Run) -> list[str]:
    return [name for name in columns if name not in _SINCE_0_2 or not is_first_release(run)]
