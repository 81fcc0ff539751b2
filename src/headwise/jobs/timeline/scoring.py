"""One checkpoint's table of heads, its loss, and how far its attention lies from the first checkpoint's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from headwise.config import Analysis
from headwise.jobs.audit.recording import ARTICLES_PER_CHUNK, PLAIN, record_repeats, record_rows, record_scores
from headwise.jobs.sharing import Arrays, SharedWork, chunked
from headwise.jobs.timeline.articles import Articles
from headwise.metrics.head_table import head_table
from headwise.models.summarizer import Summarizer
from headwise.statistics.entropy import jensen_shannon
from headwise.statistics.over_articles import mean, mean_interval, unit_means

HEADS_FILE, ROWS_FILE = "heads.parquet", "first.rows"


def score_checkpoint(
    summarizer: Summarizer, articles: Articles, analysis: Analysis, work: SharedWork, first: Path | None
) -> pd.DataFrame:
    """An audit's heads.csv, with `distance` and `loss`. It stays in the work's folder, in place of its large chunks.

    first: the work's folder of the first checkpoint, unless this is that one.
    """
    finished = (file := work.folder / HEADS_FILE).exists()
    work.team.wait()
    if not finished:
        recorded = record_scores(summarizer, articles.items, articles.layouts, analysis, work, articles.units)
        loss = _loss(summarizer, articles, work)
        work.team.wait()
        if work.team.rank == 0:
            heads = head_table(
                recorded.scores[PLAIN],
                list(articles.layouts.values()),
                analysis,
                summarizer.copy_head,
                units=list(articles.units.values()),
                repeats=record_repeats(summarizer),
                favourites=recorded.favourites.get(PLAIN),
            )
            rows = record_rows(summarizer, articles.items, analysis, recorded.rows)[PLAIN]
            if first is None:
                with (work.folder / ROWS_FILE).open("wb") as stored:
                    np.savez(stored, allow_pickle=False, **rows)
            with np.load((first or work.folder) / ROWS_FILE) as start:
                moved = _distances(summarizer, start, rows, list(articles.units.values()), analysis.resamples)
            pruned = [head in summarizer.pruned for head in summarizer.heads()]
            heads.assign(pruned=pruned, **moved, loss=loss).to_parquet(scratch := file.with_suffix(".partial"))
            scratch.replace(file)
            for chunk in work.folder.glob("*.npz"):
                chunk.unlink()
        work.team.wait()
    return pd.read_parquet(file)


def _loss(summarizer: Summarizer, articles: Articles, work: SharedWork) -> float:
    """Per token of the forced summaries."""

    @torch.no_grad()
    def measure(names: Sequence[str]) -> list[tuple[float, int]]:
        passes = (summarizer.log_probs([item.text], [item.summary]) for item in map(articles.items.__getitem__, names))
        steps = (summarizer.free_steps(each).target_log_probs() for each in passes)
        return [(-float(each.double().sum()), len(each)) for each in steps]

    total, tokens = np.sum(
        work.gather("measuring the loss", chunked(articles.different, ARTICLES_PER_CHUNK), measure), 0
    )
    return float(total / tokens)


def _distances(
    summarizer: Summarizer, start: Arrays, now: Arrays, units: Sequence[int], resamples: int
) -> dict[str, np.ndarray]:
    """The mean Jensen–Shannon distance between a head's rows then and now, as `compare` measures it between heads."""
    lines = sorted({int(key.partition(".")[0]) for key in now})
    if not lines:
        return dict.fromkeys(("distance", "distance_low", "distance_high"), np.full(len(summarizer.heads()), np.nan))

    def between(line: int, kind: str, heads: int) -> np.ndarray:
        if (key := f"{line}.{kind}.weights") not in now or not now[key].size:  # an empty summary has no rows
            return np.full(heads, np.nan)
        return jensen_shannon(_whole(start[key]), _whole(now[key])).sqrt().mean(-1).numpy()

    sizes = [(kind.name, kind.layers * kind.heads) for kind in summarizer.kinds]
    by_article = np.stack([np.concatenate([between(line, *size) for size in sizes]) for line in lines])
    by_unit = unit_means(by_article, np.array(units)[lines])
    low, high = mean_interval(by_unit, resamples)
    return {"distance": mean(by_unit), "distance_low": np.maximum(low, 0), "distance_high": high}


def _whole(rows: np.ndarray) -> torch.Tensor:
    """What a row gives to special tokens is one more entry. Double precision keeps equal rows at a distance of 0."""
    words = torch.from_numpy(rows.astype(float))
    whole = torch.cat([words, (1 - words.sum(-1, keepdim=True)).clamp_min(0)], -1)
    return whole / whole.sum(-1, keepdim=True)
