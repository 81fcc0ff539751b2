"""The `rouge` command."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.options import Lists

TextColumn = Annotated[str | None, Option(help="The column of texts, by name or by number from 1.")]
IdColumn = Annotated[str | None, Option(help="The column of ids, or `none` to pair the rows by order.")]


def rouge(
    predictions: Annotated[Path, Argument(help="One summary a line, or rows in JSON, CSV, Parquet or xlsx.")],
    references: Annotated[Path, Argument(help="As the predictions. It may be the same file, or a corpus's.")],
    prediction_column: TextColumn = None,
    reference_column: TextColumn = None,
    prediction_id_column: IdColumn = None,
    reference_id_column: IdColumn = None,
    lists: Lists = None,
    tokenizer: Annotated[
        Literal["auto", "english", "unicode"],
        Option(help="english is rouge-score's own. auto takes unicode for text in other languages."),
    ] = "auto",
    encoding: Annotated[str | None, Option(help="Both files' encoding, such as cp1250.")] = None,
    delimiter: Annotated[str | None, Option(help="Both tables' delimiter, `tab`, or `none` for whole lines.")] = None,
    header_row: Annotated[int | None, Option(min=0, help="The row that names the columns, or 0 for none.")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
) -> None:
    """Print ROUGE F1 and its 95% intervals, as JSON."""
    from headwise.corpus.summaries import read_pairs
    from headwise.metrics.rouge import score_articles, summarize_scores

    both = ReadOptions(encoding=encoding, delimiter=delimiter, header_row=header_row, sheet=sheet, lists=lists)
    ours = replace(both, summary_column=prediction_column, id_column=prediction_id_column)
    theirs = replace(both, summary_column=reference_column, id_column=reference_id_column)
    scores = score_articles(*read_pairs(predictions, references, ours, theirs), tokenizer)
    print(json.dumps(summarize_scores(scores), indent=2))
