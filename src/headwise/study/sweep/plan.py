"""A sweep's file joined to params.yaml: the settings of each trial, and which trial comes next."""

import itertools
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from headwise.config import Params, validated
from headwise.config.sweep import LOSS, Sweep
from headwise.config.yaml_file import read_yaml
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.study.checkpoints import files_of
from headwise.study.runs import Study
from headwise.study.sweep.space import DRAWS, Point, Space

SEED = "seed"  # the one dimension of a sweep without a space
RANDOM_TRIALS = 10
_SEARCHABLE = ("corpus.max_words", "corpus.validation_articles", "tagging", "analysis")
_CHANGE_THE_LOSS = (
    "checkpoint",
    "tokenizer",
    "chat_template",
    "architecture.vocabulary",
    "architecture.recurrent",
    "training.max_summary_words",
    "training.validation_articles",
)


class SweepPlan:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.study = sweep, Study()
        self.folder = self.study.out / "sweeps" / sweep.name
        self._base = _with(
            read_yaml(Path("params.yaml")), sweep.fixed | ({"seeds": sweep.seeds} if sweep.seeds else {})
        )
        self.model, self.trains = self._choose_model()
        self.section = f"{'models' if self.trains else 'pretrained'}.{self.model}"
        self._check_keys()
        self.space = Space(sweep.space or {SEED: list(self._base["seeds"])}, self._fractional())
        self.example = self._first_valid()
        if (sweep.pruning or LOSS in sweep.objectives) and (keys := self._changing_the_loss()):
            say(f"Warning: {keys[0]} changes what {LOSS} measures, and this sweep ranks or prunes trials by it.")

    def values(self, point: Point) -> dict[str, Any]:
        """The whole of params.yaml for a trial."""
        return _with(self._base, self.space.settings(point) if self.sweep.space else {})

    def params(self, point: Point) -> Params:
        return validated(Params, self.values(point), f"params.yaml under the sweep {self.sweep.name}")

    def seeds(self, point: Point) -> list[int | None]:
        if not self.trains:
            return [None]
        return list(self._base["seeds"]) if self.sweep.space else [point[SEED]]

    def named_files(self) -> list[str]:
        """What the trials may read beside the corpus: checkpoints, taggers and the like. Not all are files."""
        params = self.example
        model = files_of(params.models[self.model] if self.trains else params.pretrained[self.model])
        choices = [each for each in self.sweep.space.values() if isinstance(each, list)]
        named = (text.removeprefix("@") for text in _texts([params.tagging.model_dump(), choices]))
        return sorted(name for name in {*model, *named} if name and _fits_a_path(name))

    def propose(self, trials: Sequence[FrozenTrial]) -> Point | None:
        """Valid settings that no trial has had, or None when the sweep has all its trials."""
        if self.sweep.trials is not None and len(trials) >= self.sweep.trials:
            return None
        taken = [trial.params for trial in trials]
        for point in self._candidates(trials):
            if point not in taken:
                try:
                    self.params(point)
                    return point
                except HeadwiseError as error:
                    say(f"Passing over a point of the space. {error}", once=True)
        return None

    def _candidates(self, trials: Sequence[FrozenTrial]) -> Iterable[Point]:
        if self.sweep.sampler == "grid" or not self.sweep.space:
            return self.space.in_order()
        # One seed for all would repeat its draws in every worker, and after every restart.
        seed = int(np.random.SeedSequence([self.sweep.sampler_seed, len(trials)]).generate_state(1)[0])
        if self.sweep.sampler == "random":
            return self.space.at_random(seed)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)
        # A copy, so that a draw which is passed over leaves no trial behind.
        copy = optuna.create_study(directions=list(self.sweep.objectives.values()), sampler=sampler)
        copy.add_trials(trials)
        return itertools.chain([self.space.ask(copy)], self.space.at_random(seed))

    def _choose_model(self) -> tuple[str, bool]:
        trained, given = (self._base.get(section) or {} for section in ("models", "pretrained"))
        names = list(trained or given)
        name = self.sweep.model or (names[0] if len(names) == 1 else None)
        if name is None or name not in (*trained, *given):
            raise HeadwiseError(f"Name the model to measure under `model`, one of: {', '.join((*trained, *given))}.")
        if name not in trained and (self.sweep.seeds or self.sweep.pruning or LOSS in self.sweep.objectives):
            raise HeadwiseError(f"{name} is not trained, so its sweep has no seeds, no pruning and no {LOSS}.")
        if name not in trained and not self.sweep.space:
            raise HeadwiseError(f"{name} is not trained, so it has no seeds to sweep. Give a space.")
        if name in trained and not self._base["seeds"]:
            raise HeadwiseError("There is no seed to train from. List some under `seeds`.")
        return name, name in trained

    def _check_keys(self) -> None:
        for key in self.sweep.fixed:
            if key.split(".")[0] in ("format", "profile", "seeds", "machines"):
                raise HeadwiseError(f"A sweep cannot fix {key}. Seeds go under `seeds`, and the rest in params.yaml.")
        for key in self.sweep.space:
            if not any(f"{key}.".startswith(f"{start}.") for start in (self.section, *_SEARCHABLE)):
                raise HeadwiseError(
                    f"Searching {key} cannot change what the sweep measures. "
                    f"Search settings under {', '.join((self.section, *_SEARCHABLE))}. Seeds go under `seeds`."
                )

    def _changing_the_loss(self) -> list[str]:
        """The searched keys that are, hold or lie within a setting under which losses cannot be compared."""
        keys = [f"{self.section}.{name}." for name in _CHANGE_THE_LOSS]
        return [
            key for key in self.sweep.space if any(f"{key}.".startswith(k) or k.startswith(f"{key}.") for k in keys)
        ]

    def _fractional(self) -> set[str]:
        """The searched settings whose present or default value is a fraction."""
        present = self.study.params.model_dump()
        return {key for key in self.sweep.space if isinstance(_lookup(present, key), float)}

    def _first_valid(self) -> Params:
        """Also the check that the sweep names real settings, before any work."""
        errors = []
        first = self.space.in_order()[:DRAWS] if self.sweep.sampler == "grid" else []
        for point in itertools.chain(first, itertools.islice(self.space.at_random(0), DRAWS)):
            try:
                return self.params(point)
            except HeadwiseError as error:
                errors.append(error)
        raise errors[0]


def _with(values: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with dotted keys set. It goes through JSON, so that a change does not spread along a YAML anchor."""
    result: dict[str, Any] = json.loads(json.dumps(values))
    for key, value in changes.items():
        *path, last = key.split(".")
        node: Any = result
        try:
            for part in path:
                if isinstance(node, dict) and node.get(part) is None:
                    node[part] = {}
                node = node[int(part) if isinstance(node, list) else part]
            node[int(last) if isinstance(node, list) else last] = json.loads(json.dumps(value))
        except (IndexError, TypeError, ValueError) as error:
            raise HeadwiseError(f"{key} cannot be set in params.yaml: {error}.") from None
    return result


def _fits_a_path(text: str) -> bool:
    """A prompt may be so long that looking for a file of that name is an error."""
    return len(text.encode()) < 4096 and all(len(part) < 256 for part in text.encode().split(b"/"))


def _texts(node: Any) -> list[str]:
    if isinstance(node, dict | list):
        return [text for item in (node.values() if isinstance(node, dict) else node) for text in _texts(item)]
    return [node] if isinstance(node, str) else []


def _lookup(node: Any, key: str) -> Any:
    try:
        for part in key.split("."):
            node = node[int(part) if isinstance(node, list) else part]
    except (LookupError, TypeError, ValueError):
        return None
    return node
