"""The audits to compare: their names, their configurations, and whether they can be compared at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.jobs.audit.folder import Audit
from headwise.released import former_names

__getattr__ = former_names(__name__)

ENOUGH_SEEDS = 5


@dataclass(frozen=True)
class ComparedAudit:
    name: str
    configuration: str
    audit: Audit

    @cached_property
    def articles(self) -> dict[str, dict[str, Any]]:
        """By id, each with its `row` in the audit."""
        rows = self.audit.articles[["id", "text", "reference", "rouge"]].to_dict("records")
        return {row["id"]: row | {"row": number} for number, row in enumerate(rows)}

    def scores(self, column: str, ids: Sequence[str]) -> np.ndarray:
        """[article, head]."""
        table = self.audit.scores[column].to_numpy(float).reshape(len(self.articles), len(self.audit.heads))
        return table[[self.articles[name]["row"] for name in ids]]

    def rouge(self, name: str, ids: Sequence[str]) -> np.ndarray:
        return np.array([self.articles[article]["rouge"][name] for article in ids])


def shared_ids(entries: Sequence[ComparedAudit]) -> list[str]:
    return sorted(set.intersection(*(set(entry.articles) for entry in entries)))


def by_configuration(entries: Sequence[ComparedAudit]) -> dict[str, list[ComparedAudit]]:
    names = dict.fromkeys(entry.configuration for entry in entries)
    return {name: [entry for entry in entries if entry.configuration == name] for name in names}


def entries_of(folders: Sequence[Path], configurations: Sequence[str] = ()) -> list[ComparedAudit]:
    """Unless their configurations are named, audits are seeds of one if their models were made and decoded alike."""
    paths = [folder.resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise HeadwiseError("An audit is named twice, and would count as two seeds.")
    if configurations and len(configurations) != len(folders):
        raise HeadwiseError(f"Give one --configuration per audit, in order: {len(configurations)} for {len(folders)}.")
    audits = [Audit(folder) for folder in folders]
    depth = next(n for n in range(1, 1000) if len({path.parts[-n:] for path in paths}) == len(paths))
    names, recipes = ["/".join(path.parts[-depth:]) for path in paths], list(map(_recipe, audits))
    if not configurations:
        members = [[name for name, other in zip(names, recipes, strict=True) if other == recipe] for recipe in recipes]
        configurations = [group[0] + f" and {len(group) - 1} more" * (len(group) > 1) for group in members]
    return [ComparedAudit(*parts) for parts in zip(names, configurations, audits, strict=True)]


def _recipe(audit: Audit) -> str:
    model, settings = audit.run["model"], audit.run["settings"]
    training = {key: model.get("training", {}).get(key) for key in ("settings", "data_hash")}
    made = model["architecture"], model["parameters"], model.get("revision"), audit.run["kinds"], training
    return digest(made, settings["decoding"], settings["max_words"], audit.run.get("view", "attention"))


def _weights(entry: ComparedAudit) -> list[object]:
    model = entry.audit.run["model"]
    return [model.get("revision"), *map(model.get("training", {}).get, ("seed", "data_seed"))]


def check_comparable(entries: Sequence[ComparedAudit]) -> list[str]:
    """Refuse audits of different articles. Return what a reader of the comparison must know."""
    for first, second in combinations(entries, 2):
        shared = shared_ids([first, second])
        if len(shared) < min(len(first.articles), len(second.articles)):
            raise HeadwiseError(
                f"{first.name} and {second.name} are audits of different articles: they share {len(shared)} of "
                f"{len(first.articles)} and {len(second.articles)}. Audit both on one corpus."
            )
        for name in shared:
            shorter, longer = sorted((entry.articles[name]["text"] for entry in (first, second)), key=len)
            references = {entry.articles[name]["reference"] for entry in (first, second) if entry.audit.run["rouge"]}
            if not longer.startswith(shorter) or len(references) > 1:
                raise HeadwiseError(f"{first.name} and {second.name} have different texts for the article {name!r}.")

    def differ(value: Any) -> bool:
        return len({digest(value(entry.audit.run)) for entry in entries}) > 1

    thresholds = ("positional_ratio", "pos_kl_excess", "nep_ratio", "sink_mass", "false_discovery_rate", "min_articles")
    few = [name for name, group in by_configuration(entries).items() if len(group) < ENOUGH_SEEDS]
    small = [
        entry.name for entry in entries if len(entry.articles) < entry.audit.run["settings"]["analysis"]["min_articles"]
    ]
    twice = [
        f"{first.name} and {second.name}"
        for first, second in combinations(entries, 2)
        if first.configuration == second.configuration and _weights(first) == _weights(second) != [None] * 3
    ]
    notes = (
        (twice, f"These are counted as two seeds, but have the same seed or hub revision: {'; '.join(twice)}."),
        (
            few,
            f"With fewer than {ENOUGH_SEEDS} seeds, an interval understates how much seeds differ, and with one "
            f"it covers the articles only. That is so for {', '.join(few)}.",
        ),
        (small, f"Too few articles for any part-of-speech or entity role: {', '.join(small)}."),
        (
            differ(lambda run: run["articles"]),
            "Some audits cover fewer articles. Each figure uses those that its runs share.",
        ),
        (differ(lambda run: run["taggers"]), "The audits used different taggers, which alone can change the roles."),
        (differ(lambda run: run["settings"]["max_words"]), "The audits cut the articles at different lengths."),
        (differ(lambda run: run.get("view", "attention")), "Only some of the audits are of norm-weighted attention."),
        (
            differ(lambda run: [run["settings"]["analysis"][key] for key in thresholds]),
            "The audits used different thresholds for the roles.",
        ),
    )
    return [note for applies, note in notes if applies]
