"""The audits to compare: which of them are seeds of one configuration, and whether they can be compared at all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report_differences import ENOUGH_SEEDS
from headwise.jobs.job import distinct_names
from headwise.metrics.roles import class_role, families_of
from headwise.models.weights import same_setup, same_weights
from headwise.statistics.over_articles import unit_means
from headwise.text.copies import units_of
from headwise.text.words import UNSPACED, list_words, unicode_tokens

TAG_ROLES = {"pos", "entity"}
PHRASE = 3  # Copying and repetition are counted in phrases of so many words.
_THRESHOLDS = ("positional_ratio", "pos_kl_excess", "nep_ratio", "sink_mass", "false_discovery_rate", "min_articles")
_units_of = lru_cache(4)(units_of)  # Seeds have the same articles, so their copies are sought once.


@dataclass(frozen=True)
class Run:
    """One audit in a comparison."""

    name: str
    configuration: str
    audit: Audit

    @cached_property
    def articles(self) -> dict[str, dict[str, Any]]:
        """The articles by id, each with the number of its `row` in the audit."""
        rows = self.audit.articles.to_dict("records")
        return {row["id"]: row | {"row": number} for number, row in enumerate(rows)}

    @cached_property
    def units(self) -> dict[str, int]:
        """A number for each article's id, which the article's copies share."""
        ids = sorted(self.articles)
        return dict(zip(ids, _units_of(tuple(self.articles[name]["text"] for name in ids)).tolist(), strict=True))

    @cached_property
    def tested_roles(self) -> set[str]:
        """The families of roles that the audit looked for, and the roles of the user's classes."""
        return {*self.audit.tested_roles, *map(class_role, self.audit.tested_classes)}

    @property
    def seed(self) -> int | None:
        """The seed is known only if Headwise trained the model."""
        return self.audit.run["model"].get("training", {}).get("seed")

    def scores(self, column: str, ids: Sequence[str]) -> np.ndarray:
        """One score, with a row for each of these articles and a column for each head."""
        scores = self.audit.scores[column].to_numpy(float).reshape(len(self.articles), len(self.audit.heads))
        return scores[[self.articles[name]["row"] for name in ids]]

    def rouge(self, variant: str, ids: Sequence[str], of: str = "rouge") -> np.ndarray:
        return np.array([self.articles[name][of][variant] for name in ids])

    @cached_property
    def of_summaries(self) -> pd.DataFrame:
        """The length, the copying and the repetition of each summary, by the article's id."""
        rows = {name: _summary_scores(row["summary"], row["text"]) for name, row in self.articles.items()}
        return pd.DataFrame.from_dict(rows, orient="index")

    def entity_shares(self, ids: Sequence[str]) -> np.ndarray:
        return np.array([np.mean(np.array(self.articles[name]["ner"]) != "O") for name in ids])

    def by_unit(self, values: np.ndarray, ids: Sequence[str]) -> np.ndarray:
        """Replace the rows of an article's copies by their mean, so that the article counts once."""
        return unit_means(values, [self.units[name] for name in ids])

    def heads_for(self, wanted: set[str]) -> pd.DataFrame:
        """The heads that have or might have one of these roles: no sinks, and none that only favours one token."""
        heads = self.audit.reading_heads
        has_one = [bool(wanted & {*families_of(roles), *roles.split()}) for roles in heads["role"]]
        return heads.loc[heads.index.isin(self.audit.tag_heads.index) | np.array(has_one, bool)]


def _summary_scores(summary: str, article: str) -> dict[str, float]:
    """A word is copied if it lies in a phrase that the article has, and repeated if the summary had it before."""
    words, read = unicode_tokens(summary), unicode_tokens(article)
    copied, repeated = np.zeros((2, max(1, len(words))))
    in_article, earlier = {tuple(read[start : start + PHRASE]) for start in range(len(read))}, set()
    for start in range(len(words) - PHRASE + 1):
        phrase = tuple(words[span := slice(start, start + PHRASE)])
        copied[span] += phrase in in_article
        repeated[span] += phrase in earlier
        earlier.add(phrase)
    shares = {"copied_share": float((copied > 0).mean()), "repeated_share": float((repeated > 0).mean())}
    return {"summary_words": summary_length(summary), **shares}


def summary_length(summary: str) -> int:
    """Count the words between spaces, and split further those of a script without spaces, such as Chinese or Thai."""
    return sum(len(list_words(stretch)) if UNSPACED.search(stretch) else 1 for stretch in summary.split())


def open_runs(folders: Sequence[Path], configurations: Sequence[str] = ()) -> list[Run]:
    """Unless their configurations are named, audits are seeds of one if their models were made and decoded alike."""
    if configurations and len(configurations) != len(folders):
        raise HeadwiseError(f"Give one --configuration per audit, in order: {len(configurations)} for {len(folders)}.")
    names, audits = distinct_names(folders), [Audit(folder) for folder in folders]
    if not configurations:
        with_setup = all("setup" in (audit.run["model"].get("weights") or ()) for audit in audits)
        recipes = [_recipe(audit, with_setup) for audit in audits]
        groups = [[name for name, other in zip(names, recipes, strict=True) if other == own] for own in recipes]
        configurations = [f"{group[0]} and {len(group) - 1} more" if group[1:] else group[0] for group in groups]
    return [Run(*parts) for parts in zip(names, configurations, audits, strict=True)]


def _recipe(audit: Audit, with_setup: bool) -> str:
    """A digest of all that the seeds of one configuration have in common."""
    model = audit.run["model"]
    made = [model.get(key) for key in ("architecture", "parameters", "revision", "base")]
    training = [model.get("training", {}).get(key) for key in ("settings", "data_hash", "step")]
    return digest(made, audit.run["kinds"], training, _setup(audit), with_setup and model["weights"]["setup"])


def _view(audit: Audit) -> str:
    return audit.run.get("view", "attention")


def shared_ids(runs: Iterable[Run]) -> list[str]:
    return sorted(set.intersection(*(set(run.articles) for run in runs)))


def by_configuration(runs: Sequence[Run]) -> dict[str, list[Run]]:
    names = dict.fromkeys(run.configuration for run in runs)
    return {name: [run for run in runs if run.configuration == name] for name in names}


def distinct_seeds(group: Sequence[Run]) -> list[Run]:
    """Keep the first audit of each model, since two would pass for seeds that agree."""
    return [run for place, run in enumerate(group) if not any(_same_model(run, other) for other in group[:place])]


def seeds_by_configuration(runs: Sequence[Run]) -> dict[str, list[Run]]:
    return {name: distinct_seeds(group) for name, group in by_configuration(runs).items()}


def repeated_runs(runs: Sequence[Run]) -> list[str]:
    counted = {run.name for seeds in seeds_by_configuration(runs).values() for run in seeds}
    return [run.name for run in runs if run.name not in counted]


def _same_model(first: Run, second: Run) -> bool:
    """Two checkpoints of one training are one seed. Without a digest of the weights, the hub's revision tells."""
    same = same_weights(*(run.audit.run["model"].get("weights") for run in (first, second)))
    revision, *seeds = _origin(first)
    if same or (_origin(first) == _origin(second) and (seeds != [None, None] or (revision and same is None))):
        return True
    ids = shared_ids([first, second])
    ours, theirs = (run.scores("entropy", ids) for run in (first, second))
    return ours.shape == theirs.shape and ours.size > 0 and np.allclose(ours, theirs, atol=1e-5, equal_nan=True)


def has_same_weights(first: Run, second: Run) -> bool:
    return bool(same_weights(*(run.audit.run["model"].get("weights") for run in (first, second))))


def what_differs(first: Run, second: Run) -> list[str]:
    """Name what two runs differ in, of their weights, their prompts, their decoding and the text that they read."""
    ours, theirs = setup_of(first), setup_of(second)
    weights = [run.audit.run["model"].get("weights") or {} for run in (first, second)]
    unknown = same_weights(*weights) is None and _origin(first) == _origin(second) and _origin(first)[0]
    differ = {"weights": not (has_same_weights(first, second) or unknown)}
    differ["rope settings or edited heads"] = not differ["weights"] and not same_setup(*weights)
    differ |= {key: ours[key] != theirs[key] for key in ("prompt", "decoding", "max_words", "view")}
    return [name for name, does in differ.items() if does]


def setup_of(run: Run) -> dict[str, Any]:
    return {"model": run.audit.run["model"]["name"]} | _setup(run.audit)


def _setup(audit: Audit) -> dict[str, Any]:
    model, settings = audit.run["model"], audit.run["settings"]
    return {
        "prompt": model.get("prompt") or model.get("prefix", "") + "{article}",
        "decoding": settings["decoding"],
        "max_words": settings["max_words"] if audit.run["counts"]["articles_cut_at_max_words"] else None,
        "view": _view(audit),
    }


def _origin(run: Run) -> list[object]:
    model = run.audit.run["model"]
    revision = model.get("adapter", model.get("revision"))  # An adapter's `revision` is that of its base.
    return [revision, *map(model.get("training", {}).get, ("seed", "data_seed"))]


def partly_tested(seeds: Sequence[Run]) -> set[str]:
    """The roles that only some seeds were tested for. If counted, they would seem to be missing in the others."""
    tested = [run.tested_roles for run in seeds]
    # Without the values' sizes, as in an older audit, a sink on a token passes for a favourite token.
    sized = {run.audit.has_value_sizes for run in seeds}
    return set.union(*tested) - set.intersection(*tested) | ({"piece", "sink"} if len(sized) > 1 else set())


def check_comparable(runs: Sequence[Run]) -> None:
    """Refuse audits that differ in their articles, in the words of a class, or in what a role means."""
    for first, second in combinations(runs, 2):
        both, shared = f"{first.name} and {second.name}", shared_ids([first, second])
        if len(shared) < min(len(first.articles), len(second.articles)):
            raise HeadwiseError(
                f"{both} are audits of different articles: they share {len(shared)} of "
                f"{len(first.articles)} and {len(second.articles)}. Audit both on one corpus."
            )
        for name in shared:
            articles = first.articles[name], second.articles[name]
            shorter, longer = sorted((article["text"] for article in articles), key=len)
            references = {run.articles[name]["reference"] for run in (first, second) if run.audit.own_rouge}
            if not longer.startswith(shorter) or len(references) > 1:
                raise HeadwiseError(f"{both} have different texts for the article {name!r}.")
            for own in sorted(first.audit.classes.keys() & second.audit.classes.keys()):
                read = min(len(article["offsets"]) for article in articles)
                ours, theirs = ([word for word in article["classes"][own] if word < read] for article in articles)
                if ours != theirs:
                    raise HeadwiseError(
                        f"{both} both have a class {own!r}, but it marks different words in the article {name!r}. "
                        "Audit both with the same classes, or give the two classes different names."
                    )
    tagged = {_has_early_roles(run): run.name for run in runs if run.audit.run["taggers"]}
    if len(tagged) > 1:
        raise HeadwiseError(
            f"{tagged[True]} was audited by Headwise 0.3.0 or earlier, which defined part-of-speech and entity roles "
            f"and the best heads otherwise than for {tagged[False]}. Audit it again."
        )


def _has_early_roles(run: Run) -> bool:
    return "copy_score" not in run.audit.heads


def cautions(runs: Sequence[Run]) -> Iterator[str]:
    """What a reader of the comparison must know about these audits."""

    def those(applies: Callable[[Run], object]) -> list[str]:
        return [run.name for run in runs if applies(run)]

    groups, units = seeds_by_configuration(runs), {run.name: len(set(run.units.values())) for run in runs}
    small = those(lambda run: units[run.name] < run.audit.analysis.min_articles)
    named = {
        "These have no ROUGE, since their summaries were given and not the model's own": those(
            lambda run: run.audit.run["lead_rouge"] and not run.audit.own_rouge
        ),
        f"Fewer than {ENOUGH_SEEDS} seeds may well miss what only some seeds learn": [
            name for name, seeds in groups.items() if 1 < len(seeds) < ENOUGH_SEEDS
        ],
        "These have the weights or the seed of an earlier run, and do not count again": repeated_runs(runs),
        "Copies of an article count as one. Different articles": [
            f"{units[run.name]} of {len(run.articles)} in {run.name}"
            for run in runs
            if units[run.name] < len(run.articles)
        ],
        "Roles that only some seeds were tested for are not counted": [
            f"{role} in {name}" for name, seeds in groups.items() for role in sorted(partly_tested(seeds))
        ],
        "Audited without taggers, and so without part-of-speech or entity figures": those(
            lambda run: not run.audit.run["taggers"]
        ),
        "Audited by an earlier release, whose tag roles may stem from one token. Audit again": those(_has_early_roles),
        "Too few articles for any part-of-speech or entity role, or correlation": small,
        "Some classes occur in too few articles for a role": [
            f"“{name}” in {run.name}"
            for run in runs
            for name in run.audit.classes
            if class_role(name) not in run.tested_roles and run.name not in small
        ],
    }
    for name in dict.fromkeys(name for run in runs for name in run.audit.classes):
        without = [run.name for run in runs if name not in run.audit.classes]
        named[f"Audited without the class “{name}”, and so without its role"] = without
    yield from (f"{caution}: {', '.join(names)}." for caution, names in named.items() if names)

    ids, facts = shared_ids(runs), [run.audit.run for run in runs]
    compared = {
        "The models ran at different precisions.": [each["model"].get("dtype", "float32") for each in facts],
        "Some audits cover fewer articles. Each figure uses those that its runs share.": [
            each["articles"] for each in facts
        ],
        "The audits used different taggers, which alone can change the roles.": [
            each["taggers"] for each in facts if each["taggers"]
        ],
        "The audits cut the articles at different lengths.": [
            [run.articles[name]["text"] for name in ids] for run in runs
        ],
        "Only some of the audits are of norm-weighted attention.": [_view(run.audit) for run in runs],
        "The audits used different thresholds for the roles.": [
            [getattr(run.audit.analysis, key) for key in _THRESHOLDS] for run in runs
        ],
    }
    yield from (caution for caution, values in compared.items() if any(each != values[0] for each in values))
