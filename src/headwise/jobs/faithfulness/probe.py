"""A probe: the regressions that turn a word's features into its risk. It is stored as JSON, with what it is for."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from jaxtyping import Float
from pydantic import BaseModel, Field

from headwise.config import validated
from headwise.errors import HeadwiseError, check_format
from headwise.files import digest, read_json, write_json
from headwise.jobs.faithfulness.folder import SCORES
from headwise.jobs.faithfulness.regression import Features, Layout, Regression
from headwise.models.summarizer import Summarizer

PROBE_FORMAT, HOLDS = 1, "faithfulness probe"
Level = Literal["words", "summaries"]
Weight = Annotated[float, Field(ge=-1e9, le=1e9)]


class ModelIdentity(BaseModel):
    name: str
    weights: str | None  # a digest. None if they are not all in memory.
    prompt: str | None
    dtype: str | None

    @classmethod
    def of(cls, summarizer: Summarizer) -> "ModelIdentity":
        facts = summarizer.facts
        return cls(
            name=summarizer.name, weights=_digest(summarizer), prompt=facts.get("prompt"), dtype=facts.get("dtype")
        )


def _digest(summarizer: Summarizer) -> str | None:
    """Of its matrices as bfloat16 has them, so that neither that type, a device nor a folder's name changes it."""
    parts = summarizer.parts()
    if parts is None or any(each.is_meta for each in parts.network.parameters()):
        return None
    matrices = (each.detach().to("cpu", torch.bfloat16) for each in parts.network.parameters() if each.dim() > 1)
    return digest(sorted({zlib.crc32(each.contiguous().view(torch.int16).numpy().data) for each in matrices}))[:32]


class Measured(BaseModel):
    """A row of evaluation.csv."""

    level: Level
    score: str
    auroc: float
    low: float | None
    high: float | None
    cases: int
    positives: int
    groups: int


class Origin(BaseModel):
    model: ModelIdentity
    corpus: str
    labels: Level
    evaluation: list[Measured]
    articles: list[str]  # a sketch of each that it was fitted on


class _StoredRegression(BaseModel):
    intercept: Weight
    weights: dict[str, tuple[Weight, Weight]]


class _StoredProbe(Origin):
    features: list[str]
    scores: dict[str, _StoredRegression]


@dataclass(frozen=True)
class Probe:
    features: Sequence[str]
    regressions: Mapping[str, Regression]  # one for each of SCORES
    origin: Origin | None = None  # None for the score that needs no labels
    file: Path | None = field(default=None, compare=False)

    def logits(self, features: Features, layout: Layout) -> Float[np.ndarray, "word score"]:
        return np.stack([self.regressions[name].logits(features, layout) for name in SCORES], 1)

    def stored(self) -> dict[str, Any]:
        def weights(regression: Regression) -> dict[str, list[float]]:
            return {name: row for name, row in zip(self.features, regression.weights.tolist(), strict=True) if any(row)}

        scores = {
            name: {"intercept": each.intercept, "weights": weights(each)} for name, each in self.regressions.items()
        }
        origin = self.origin.model_dump() if self.origin else {}
        return {"format": PROBE_FORMAT, "holds": HOLDS, **origin, "features": list(self.features), "scores": scores}

    def write(self, file: Path) -> None:
        write_json(file, self.stored())

    @classmethod
    def read(cls, file: Path) -> "Probe":
        """From the file, or from the folder that holds it."""
        values = read_json(file := file / "probe.json" if file.is_dir() else file)
        if not isinstance(values, dict) or values.get("holds") != HOLDS:
            raise HeadwiseError(f"{file} is no probe. `headwise faithfulness --fit` writes one, as probe.json.")
        check_format(values.get("format"), PROBE_FORMAT, file)
        found = validated(_StoredProbe, values, file)
        named = {name for each in found.scores.values() for name in each.weights}
        if set(found.scores) != set(SCORES) or not named <= set(found.features):
            raise HeadwiseError(f"{file} is damaged: its scores and its features do not fit together. Fit it again.")
        regressions = {
            name: Regression(np.array([each.weights.get(key, (0.0, 0.0)) for key in found.features]), each.intercept)
            for name, each in found.scores.items()
        }
        return cls(found.features, regressions, Origin.model_validate(values), file)

    def check_model(self, model: ModelIdentity, features: Sequence[str]) -> None:
        """Heads of two models, even of two seeds, have nothing in common but their numbers."""
        assert self.origin
        own, made = self.origin.model, f"{self.file} was fitted on {self.origin.model.name}"
        same = own.weights == model.weights if own.weights and model.weights else own.name == model.name
        if not same or list(self.features) != list(features):
            rounded = own.dtype != model.dtype and "float16" in (own.dtype, model.dtype)
            hint = f" If it is the same model, load it with --dtype {own.dtype}." if rounded else ""
            raise HeadwiseError(
                f"{made}, and {model.name} has other weights or heads. A probe fits one model alone: "
                f"use that one, or make a new probe with --fit.{hint}"
            )
        if own.prompt != model.prompt:
            raise HeadwiseError(
                f"{made} with the prompt {own.prompt!r:.300}, and this one is {model.prompt!r:.300}. "
                "Give the same prompt, or make a new probe with --fit."
            )
