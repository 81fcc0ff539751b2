"""A study's params.yaml as checked settings. docs/settings.md describes each key."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Discriminator, Field, Tag, model_validator

from headwise.config.analysis import Analysis
from headwise.config.base import Name, Positive, Seed, Settings, validated
from headwise.config.limits import MAX_ENTRIES
from headwise.config.models import PretrainedModel, TaggerTraining, TrainedModel
from headwise.config.yaml_file import read_yaml
from headwise.errors import HeadwiseError, check_format
from headwise.jobs.explain.settings import Explanations
from headwise.jobs.faithfulness.settings import FaithfulnessCheck
from headwise.jobs.intervene.settings import Interventions
from headwise.jobs.timeline.settings import TimelineBudget

PARAMS_FORMAT = 2


class Corpus(Settings):
    max_words: Positive | None = Field(default=None, description="Articles are cut here, for training and audits.")
    test_articles: Positive = Field(default=1000, description="So many are tagged and audited.")
    validation_articles: Positive = Field(default=100, description="So many are tagged, for interventions and sweeps.")
    draw: Literal["random", "first"] = Field(
        default="random", description="Which ones: a fixed `random` sample, or the `first`."
    )


# The two are told apart by type, so that an error speaks of the one that was meant. Errors omit the bracketed tags.
TaggerChoice = Annotated[
    Annotated[str, Tag("[name]")] | Annotated[TaggerTraining, Tag("[training]")],
    Discriminator(lambda value: "[training]" if isinstance(value, dict | TaggerTraining) else "[name]"),
]


class Tagging(Settings):
    """Each half is `lexicon`, a hub name or a folder, or the settings of a Flair tagger to train."""

    pos: TaggerChoice
    ner: TaggerChoice
    allow_demo_tagger: bool = False


# For each address, these are its schemes and the place where its password belongs.
_ADDRESSES = {
    "tracking_uri": (("http", "https"), "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"),
    "sweep_storage": (("postgresql", "postgres", "postgresql+psycopg"), "PGPASSWORD or ~/.pgpass"),
}


class Machines(Settings):
    """Where a study runs. Only `processes` changes a result, since each process draws its own dropout."""

    processes: Annotated[int, Field(ge=1, le=256)] = Field(default=1, description="So many train and audit a run.")
    tracking_uri: str | None = Field(default=None, description="An MLflow server, in place of mlruns/.")
    sweep_storage: str | None = Field(default=None, description="A PostgreSQL database, in place of SQLite.")

    @model_validator(mode="before")
    @classmethod
    def _check_addresses(cls, values: Any) -> Any:
        """This checks the whole section, since the error about a single key would repeat its value."""
        for name, (schemes, place) in _ADDRESSES.items():
            if not isinstance(values, dict) or values.get(name) is None:
                continue
            address = str(values[name])
            if re.search(r"://[^/]*:.*@|password=", address, re.IGNORECASE):
                raise ValueError(f"{name} holds a password, which would be committed and logged. Put it in {place}.")
            if not address.startswith(tuple(f"{scheme}://" for scheme in schemes)):
                raise ValueError(f"{name} must start with {schemes[0]}:// or {schemes[1]}://")
            try:
                _ = urlsplit(address).port
            except ValueError:
                raise ValueError(f"{name} has no valid host and port") from None
        return values


class Params(Settings):
    format: Positive
    profile: Name
    seeds: Annotated[list[Seed], Field(max_length=MAX_ENTRIES)]
    corpus: Corpus
    tagging: Tagging
    models: dict[Name, TrainedModel]
    pretrained: dict[Name, PretrainedModel]
    analysis: Analysis
    classes: str | list[str] | None = None  # Each is a file of the user's word classes, or an example's name.
    interventions: Interventions = Interventions()
    timeline: TimelineBudget = TimelineBudget()
    faithfulness: FaithfulnessCheck = FaithfulnessCheck()
    explain: Explanations = Explanations()
    machines: Machines = Machines()
    publish: Annotated[str, Field(pattern=r"\.csv$")] | None = None
    publish_tables: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        names = [f"{model}-{seed}" for model in self.models for seed in self.seeds] + list(self.pretrained)
        if not names:
            raise ValueError("nothing to study: list a model and a seed, or a pretrained model")
        if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
            raise ValueError(f"seeds, models and pretrained name the run {repeated[0]} twice")
        if unknown := sorted(self.interventions.per_model.keys() - {*self.models, *self.pretrained}):
            raise ValueError(f"interventions.per_model names {unknown[0]}, which is not under models or pretrained")
        if self.explain.riskiest > self.faithfulness.articles:
            raise ValueError(
                "explain.riskiest takes summaries from the faithfulness check: raise faithfulness.articles"
            )
        return self


def load_params(path: Path = Path("params.yaml")) -> Params:
    return validated(Params, read_params(path), path)


def read_params(path: Path) -> Any:
    """Read the file's values, and add those that its format implies."""
    if not path.exists():
        raise HeadwiseError(f"{path} not found. Work inside a study; `headwise init DIR` makes one.")
    values = read_yaml(path)
    if isinstance(values, dict) and "format" in values:
        check_format(values["format"], PARAMS_FORMAT, path)
        if values["format"] == 1 and isinstance(values.get("corpus"), dict):
            values["corpus"].setdefault("max_words", 400)  # These were the defaults of format 1.
            values["corpus"].setdefault("draw", "first")
    return values
