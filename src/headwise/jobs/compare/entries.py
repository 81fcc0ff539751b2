"""The audits to compare: their names, their configurations, and whether they can be compared at all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.headline import measured_roles, tested_classes
from headwise.jobs.compare.classes import check_same_classes
from headwise.metrics.roles import class_role, families_of
from headwise.released import former_names
from headwise.text.copies import units_of

__getattr__ = former_names(__name__)

ENOUGH_SEEDS = 5
TAG_ROLES = {"pos", "entity"}
_units_of = lru_cache(4)(units_of)  # seeds have the same articles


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
        return self._table(column)[[self.articles[name]["row"] for name in ids]]

    @cached_property
    def _table(self) -> Callable[[str], np.ndarray]:
        scores, shape = self.audit.scores, (len(self.articles), len(self.audit.heads))
        return cache(lambda column: scores[column].to_numpy(float).reshape(shape))

    def rouge(self, name: str, ids: Sequence[str]) -> np.ndarray:
        return np.array([self.articles[article]["rouge"][name] for article in ids])

    @cached_property
    def units(self) -> dict[str, int]:
        """By id. Copies of an article share theirs."""
        ids = sorted(self.articles)
        return dict(zip(ids, _units_of(tuple(self.articles[name]["text"] for name in ids)).tolist(), strict=True))

    def by_unit(self, values: np.ndarray, ids: Sequence[str]) -> np.ndarray:
        """The articles' values, with one mean for all copies of an article."""
        units = np.array([self.units[name] for name in ids])
        if len(set(units)) == len(units):
            return values
        return pd.DataFrame(values).groupby(units).mean().to_numpy().reshape(-1, *values.shape[1:])

    @cached_property
    def tag_heads(self) -> pd.DataFrame:
        """The heads that have or might have a tag role: no sinks, and none that only favours one token."""
        held = (heads := self.audit.reading_heads)["role"].map(families_of)
        return heads.loc[["piece" not in roles or bool(roles & TAG_ROLES) for roles in held]]

    def class_heads(self, name: str) -> pd.DataFrame:
        """As `tag_heads`, for a user's class."""
        held = (heads := self.audit.reading_heads)["role"]
        return heads.loc[["piece" not in families_of(roles) or class_role(name) in roles.split() for roles in held]]

    @cached_property
    def tested_roles(self) -> set[str]:
        """The families of roles that the audit looked for, and the roles of the user's classes."""
        few = len(set(self.units.values())) < self.audit.run["settings"]["analysis"]["min_articles"]
        classes = set(map(class_role, tested_classes(self.audit)))
        return set(measured_roles(self.audit)) - (TAG_ROLES if few else set()) | classes

    @property
    def seed(self) -> int | None:
        """If Headwise trained the model."""
        return self.audit.run["model"].get("training", {}).get("seed")


def shared_ids(entries: Sequence[ComparedAudit]) -> list[str]:
    return sorted(set.intersection(*(set(entry.articles) for entry in entries)))


def by_configuration(entries: Sequence[ComparedAudit]) -> dict[str, list[ComparedAudit]]:
    names = dict.fromkeys(entry.configuration for entry in entries)
    return {name: [entry for entry in entries if entry.configuration == name] for name in names}


def distinct_seeds(group: Sequence[ComparedAudit]) -> list[ComparedAudit]:
    """Two audits of one model would pass for seeds that agree."""
    return [entry for place, entry in enumerate(group) if not any(_same_model(entry, other) for other in group[:place])]


def partly_tested(group: Sequence[ComparedAudit]) -> set[str]:
    """Roles that only some of the seeds were tested for. Counted, they would seem to be missing in the others."""
    tested = [entry.tested_roles for entry in group]
    return set.union(*tested) - set.intersection(*tested)


def repeated_runs(entries: Sequence[ComparedAudit]) -> list[str]:
    counted = {entry.name for group in by_configuration(entries).values() for entry in distinct_seeds(group)}
    return [entry.name for entry in entries if entry.name not in counted]


def _same_model(first: ComparedAudit, second: ComparedAudit) -> bool:
    ids = shared_ids([first, second])
    ours, theirs = (entry.scores("entropy", ids) for entry in (first, second))
    return ours.shape == theirs.shape and ours.size > 0 and np.allclose(ours, theirs, atol=1e-5, equal_nan=True)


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
    made = [model["architecture"], model["parameters"], model.get("revision"), audit.run["kinds"], training]
    made += model.get("base"), _prompt(audit.run)
    return digest(made, settings["decoding"], settings["max_words"], audit.run.get("view", "attention"))


def _prompt(run: Mapping[str, Any]) -> str:
    return run["model"].get("prompt") or run["model"].get("prefix", "") + "{article}"


def _weights(entry: ComparedAudit) -> list[object]:
    model = entry.audit.run["model"]
    revision = model.get("adapter", model.get("revision"))  # an adapter has its base's
    return [revision, *map(model.get("training", {}).get, ("seed", "data_seed"))]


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

    on_classes = check_same_classes({entry.name: entry.audit for entry in entries})

    def differ(value: Any) -> bool:
        return len({digest(value(entry.audit.run)) for entry in entries}) > 1

    thresholds = ("positional_ratio", "pos_kl_excess", "nep_ratio", "sink_mass", "false_discovery_rate", "min_articles")
    groups = {name: distinct_seeds(group) for name, group in by_configuration(entries).items()}
    few = [name for name, group in groups.items() if 1 < len(group) < ENOUGH_SEEDS]
    repeated = repeated_runs(entries)
    units = {entry.name: len(set(entry.units.values())) for entry in entries}
    copies = [
        f"{units[each.name]} of {len(each.articles)} in {each.name}"
        for each in entries
        if units[each.name] < len(each.articles)
    ]
    small = [each.name for each in entries if units[each.name] < each.audit.run["settings"]["analysis"]["min_articles"]]
    partly = [
        f"{', '.join(sorted(roles))} in {name}" for name, group in groups.items() if (roles := partly_tested(group))
    ]
    unmatched = [
        f"“{name}” in {entry.name}"
        for entry in entries
        for name in entry.audit.classes
        if class_role(name) not in entry.tested_roles and entry.name not in small
    ]
    untagged = [entry.name for entry in entries if not entry.audit.run["taggers"]]
    old = [entry.name for entry in entries if "copy_score" not in entry.audit.heads]
    twice = [
        f"{first.name} and {second.name}"
        for group in groups.values()
        for first, second in combinations(group, 2)
        if _weights(first) == _weights(second) != [None] * 3
    ]
    notes = (
        (twice, f"These are counted as two seeds, but have the same seed or hub revision: {'; '.join(twice)}."),
        (
            few,
            f"With fewer than {ENOUGH_SEEDS} seeds, intervals over seeds are wide, and may miss what only some seeds "
            f"learn. That is so for {', '.join(few)}.",
        ),
        (repeated, f"These attend exactly as an earlier seed does, and do not count again: {', '.join(repeated)}."),
        (copies, f"Copies of an article count as one. Different articles: {', '.join(copies)}."),
        (partly, f"Roles that only some seeds were tested for are not counted: {'; '.join(partly)}."),
        (untagged, f"Audited without taggers, and so without part-of-speech or entity figures: {', '.join(untagged)}."),
        (
            old,
            f"Audited by an earlier release, whose tag roles may stem from one token. Audit again: {', '.join(old)}.",
        ),
        (differ(lambda run: run["model"].get("dtype", "float32")), "The models ran at different precisions."),
        (small, f"Too few articles for any part-of-speech or entity role, or correlation: {', '.join(small)}."),
        (unmatched, f"Some classes occur in too few articles for a role: {'; '.join(unmatched)}."),
        (
            differ(lambda run: run["articles"]),
            "Some audits cover fewer articles. Each figure uses those that its runs share.",
        ),
        (
            len({digest(taggers) for entry in entries if (taggers := entry.audit.run["taggers"])}) > 1,
            "The audits used different taggers, which alone can change the roles.",
        ),
        (differ(lambda run: run["settings"]["max_words"]), "The audits cut the articles at different lengths."),
        (differ(lambda run: run.get("view", "attention")), "Only some of the audits are of norm-weighted attention."),
        (
            differ(lambda run: [run["settings"]["analysis"][key] for key in thresholds]),
            "The audits used different thresholds for the roles.",
        ),
    )
    return [note for applies, note in notes if applies] + on_classes
