"""What a kit is to do, and the layout of its files."""

import bz2
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from headwise.config import Analysis, Architecture, CopyWarmup, Decoding, Settings
from headwise.config.base import Count, Fraction, Positive, Seed, Weight

KIT_FORMAT = 1
PLAN_FILE, TRAINING_FOLDER = "plan.json", "train"


class Recipe(Settings):
    """recipe.yaml explains the values."""

    train_seconds: Weight
    trial_seconds: Weight
    reserve_seconds: Weight
    batch_articles: Positive
    max_summary_words: Positive
    learning_rate: Annotated[float, Field(gt=0)]
    warmup_steps: Positive
    adam_beta2: Fraction
    weight_decay: Weight
    max_grad_norm: Annotated[float, Field(gt=0)]
    copy_warmup: CopyWarmup
    validations: Positive
    validation_articles: Positive
    searches: list[Decoding]
    search_articles: Positive
    trial_articles: Positive
    tests: Annotated[list[str], Field(min_length=1)]


class Plan(Settings):
    format: Count = KIT_FORMAT
    python: str  # the version that the packed wheels are for
    seeds: Annotated[list[Seed], Field(min_length=1)]
    max_words: Positive
    architecture: Architecture
    decoding: Decoding
    analysis: Analysis
    recipe: Recipe
    taggers: dict[str, str]
    generated: bool


def packed_rows(rows: Iterable[Mapping[str, Any]]) -> bytes:
    return bz2.compress(json.dumps(list(rows)).encode())


def read_rows(kit: Path, split: str) -> list[dict[str, Any]]:
    return json.loads(bz2.decompress((kit / f"{split}.json.bz2").read_bytes()))
