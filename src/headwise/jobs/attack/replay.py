"""A saved attack as head edits again."""

from pathlib import Path

import torch

from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.attack.edits import Replay
from headwise.jobs.attack.tables import saved_weights
from headwise.jobs.intervene.folder import InterventionResults
from headwise.results.result_folder import Row


def saved_attack(folder: str | Path, article: str, head: str) -> dict[Head, Replay]:
    """The edits of that article's attack on that head, and on any heads that were attacked with it."""
    found = InterventionResults(Path(folder))
    table = found.table("attack")
    rows = [(number, row) for number, row in enumerate(table) if row["id"] == article and head in row["group"].split()]
    if not rows:
        raise HeadwiseError(f"{folder} has no attack on {head} for the article {article!r}.")
    saved = saved_weights(found)
    return {Head.parse(row["name"]): Replay(torch.from_numpy(saved[str(number)]), _tokens(row)) for number, row in rows}


def _tokens(row: Row) -> torch.Tensor | None:
    """An earlier release stored none, and gave its attention to every hypothesis."""
    return torch.tensor(list(map(int, str(row["tokens"]).split()))) if "tokens" in row else None
