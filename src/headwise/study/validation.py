"""Great Expectations suites for the splits, the tags and the attention tables. A failure stops the run."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import great_expectations as gx
import great_expectations.expectations as expect
import pandas as pd
from great_expectations.core import ExpectationSuiteValidationResult
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.render.renderer import ValidationResultsPageRenderer
from great_expectations.render.view import DefaultJinjaSectionView
from markupsafe import Markup

from headwise.corpus.reading import SPLITS
from headwise.errors import HeadwiseError
from headwise.heads.head import Head, Kind
from headwise.metrics.class_scores import class_column
from headwise.metrics.families.positions import TENTHS
from headwise.metrics.registry import REQUIRED, SHOWN, with_nulls
from headwise.report.pages import render
from headwise.results.result_folder import Output
from headwise.tagging.tagset import ENTITY_CLASSES, OUTSIDE, POS_TAGS

ROWS_NAMED = 5
TOLERANCE = 1e-3

logging.getLogger("great_expectations").setLevel(logging.WARNING)

Suite = Mapping[str, Any]  # The keys say what each expectation promises.
Results = list[Any]  # Great Expectations' result for each expectation.


class ValidationError(HeadwiseError):
    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results


@contextmanager
def failure_shown_beside(folder: Path) -> Iterator[None]:
    """If validation stops `folder` from being written, write a page of what failed, and name it in the error."""
    try:
        yield
    except ValidationError as error:
        page = folder.resolve().with_name(f"{folder.resolve().name}-failed-validation.html")
        write_data_docs(error.results, f"What stopped {folder}", page)
        raise HeadwiseError(f"{error}\nEvery expectation is on the page {page}") from None


def write_data_docs(results: Results, title: str, page: Path) -> None:
    """Write Great Expectations' Data Docs of these results, in a frame that loads nothing from the network."""
    # Without an id or a time, equal results give equal pages.
    meta = {"run_id": {"run_name": title}, "great_expectations_version": gx.__version__}
    passed = sum(bool(each.success) for each in results)
    statistics = {
        "evaluated_expectations": len(results),
        "successful_expectations": passed,
        "unsuccessful_expectations": len(results) - passed,
        "success_percent": 100 * passed / len(results),
    }
    whole = ExpectationSuiteValidationResult(passed == len(results), results, title, statistics=statistics, meta=meta)
    _overview, *columns = ValidationResultsPageRenderer().render(whole).sections
    view = DefaultJinjaSectionView()
    sections = [Markup(view.render({"section": each.to_json_dict(), "section_loop": {"index": 1}})) for each in columns]
    render("study/templates/validation.html", page, title=title, passed=passed, total=len(results), sections=sections)


def check_splits(splits: Mapping[str, Any]) -> Results:
    """`splits` are the prepared data sets. Only their ids, digests and flags are loaded."""
    columns = ["id", "digest", "has_article", "has_summary"]
    parts = [table.select_columns(columns).to_pandas().assign(split=name) for name, table in splits.items()]
    frame = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[*columns, "split"])
    frame["splits_of_article"] = frame.groupby("digest")["split"].transform("nunique")
    suite = {
        "every split has articles": expect.ExpectColumnDistinctValuesToEqualSet(column="split", value_set=list(SPLITS)),
        "no article is empty": expect.ExpectColumnValuesToBeInSet(column="has_article", value_set=[True]),
        "no summary is empty": expect.ExpectColumnValuesToBeInSet(column="has_summary", value_set=[True]),
        "no article is in two splits": _between("splits_of_article", 1, 1),
    }
    advice = "Mend those rows, or import the corpus again with --drop-bad."
    return _validate("splits", frame, suite, ["split", "id"], advice)


def check_tags(rows: Sequence[Mapping[str, Any]]) -> Results:
    """Each row has an article's `id`, its number of `words`, and its `pos` and `ner` labels."""
    counts = [(row["id"], row["words"], len(row["pos"]), len(row["ner"])) for row in rows]
    suite = {
        "there are tagged articles": expect.ExpectTableRowCountToBeBetween(min_value=1),
        "every word has one part of speech": expect.ExpectColumnPairValuesToBeEqual(column_A="pos", column_B="words"),
        "every word has one entity label": expect.ExpectColumnPairValuesToBeEqual(column_A="ner", column_B="words"),
    }
    results = _validate("tags", pd.DataFrame(counts, columns=["id", "words", "pos", "ner"]), suite, ["id"])
    for task, known in (("pos", POS_TAGS), ("ner", (*ENTITY_CLASSES, OUTSIDE))):
        labels = pd.DataFrame([(row["id"], label) for row in rows for label in set(row[task])], columns=["id", task])
        suite = {
            "every label is known": expect.ExpectColumnValuesToBeInSet(column=task, value_set=list(known)),
            "no label is missing": expect.ExpectColumnValuesToNotBeNull(column=task),
        }
        results += _validate("tags", labels, suite, ["id", task])
    return results


def check_audit(output: Output) -> None:
    """Refuse an audit's scores, in any of its views, before they are written."""
    heads = [head for kind in output.facts["kinds"] for head in Kind(**kind).all_heads()]
    for view in (output, *output.parts.values()):
        check_scores(view.tables["scores"], view.tables["articles"]["id"].tolist(), heads)


def check_scores(scores: pd.DataFrame, ids: Sequence[str], heads: Sequence[Head]) -> Results:
    names = ["id", "kind", "layer", "head"]
    tags = [f"pos_{tag}" for tag in POS_TAGS]
    if missing := [
        name
        for name in (*names, *with_nulls([column for column in REQUIRED if column.label]), *tags, "total_mass", "rows")
        if name not in scores
    ]:
        raise HeadwiseError(f"The attention tables failed validation: they lack the columns {missing}.")
    if not heads:
        none = {"there is no head": expect.ExpectTableRowCountToEqual(value=0)}
        return _validate("attention tables", scores, none, names)
    ranged = {name: column for name, column in with_nulls(SHOWN).items() if name in scores}
    ranged = {name: column for name, column in ranged.items() if scores[name].notna().any()}

    masses = scores.reindex(columns=[*TENTHS, "article_mass", "summary_mass", "special_mass", "first_mass"])
    sums = {
        "region_mass": (
            masses["article_mass"] + masses["summary_mass"] + masses["special_mass"],
            "article, summary and special mass sum to 1",
        ),
        "tenth_mass": (masses[list(TENTHS)].sum(axis=1, skipna=False), "the mass on the tenths sums to 1"),
    }

    classes = scores[[name for name in scores if name.startswith(class_column(""))]]

    # A copy of the few columns that are checked. An empty summary has no rows, and so no mass.
    frame = scores[[*names, *ranged]].assign(
        row_mass=scores["total_mass"].fillna(0).where(scores["rows"] > 0, 1),
        tag_mass=sum(scores[tag] for tag in tags),
        **{name: total for name, (total, _) in sums.items()},
        other_special_mass=masses["special_mass"] - masses["first_mass"],
        least_class_share=classes.min(axis=1).astype(float),
        largest_class_share=classes.max(axis=1).astype(float),
    )
    suite = {
        "word mass and special mass sum to 1": _between("row_mass", 1 - TOLERANCE, 1 + TOLERANCE),
        "the mass on the 12 tags sums to 1": _between("tag_mass", 1 - TOLERANCE, 1 + TOLERANCE),
        **{promise: _between(name, 1 - TOLERANCE, 1 + TOLERANCE) for name, (_, promise) in sums.items()},
        "the first token's mass is part of the special mass": _between("other_special_mass", -TOLERANCE, 1 + TOLERANCE),
        **{
            f"the {end} share of a class lies between 0 and 1": _between(f"{end}_class_share", 0, 1 + TOLERANCE)
            for end in ("least", "largest")
            if len(classes.columns)
        },
        **{
            f"{name} lies between {column.low:g} and {column.high:g}": _between(
                name, column.low, column.high + TOLERANCE
            )
            for name, column in ranged.items()
        },
    }
    results = _validate("attention tables", frame, suite, names)

    per_head = scores.groupby(names[1:])["id"].agg(rows="size", articles="nunique")
    expected = pd.MultiIndex.from_tuples(heads, names=names[1:])
    present = per_head.reindex(expected.union(per_head.index), fill_value=0).reset_index()
    suite = {
        "every head is present for every article": _between("articles", len(ids), len(ids)),
        "no head has two rows for an article": _between("rows", None, len(ids)),
        "there is no other head": expect.ExpectTableRowCountToEqual(value=len(heads)),
    }
    return results + _validate("attention tables", present, suite, names[1:])


def _between(column: str, low: float | None, high: float) -> Any:
    return expect.ExpectColumnValuesToBeBetween(column=column, min_value=low, max_value=high)


def _validate(what: str, frame: pd.DataFrame, suite: Suite, naming: list[str], advice: str = "") -> Results:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("headwise").add_dataframe_asset(what)
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    expectations = [item.copy(update={"description": f"Expected that {promise}"}) for promise, item in suite.items()]
    options = {"result_format": "SUMMARY", "partial_unexpected_count": ROWS_NAMED}
    results = batch.validate(gx.ExpectationSuite(what, expectations), result_format=options).results
    if failures := [_describe(result, frame, naming) for result in results if not result.success]:
        raise ValidationError("\n".join([f"The {what} failed validation:", *failures, advice]).rstrip(), results)
    return list(results)


def _describe(result: Any, frame: pd.DataFrame, naming: list[str]) -> str:
    config, outcome = result.expectation_config, result.result
    if rows := outcome.get("partial_unexpected_index_list"):
        named: Iterable[str] = (" ".join(map(str, row)) for row in frame.loc[rows, naming].itertuples(index=False))
        detail = f"{outcome['unexpected_count']} rows fail, such as ({', '.join(naming)}): {'; '.join(named)}"
    else:
        detail = f"found {outcome.get('observed_value', result.exception_info)}"
    return f"  {config.description} ({config.type}): {detail}"
