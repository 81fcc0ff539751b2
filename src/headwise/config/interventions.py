"""The settings of ablation, attack, steering and importance."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from headwise.config.attention import HeadName
from headwise.config.base import Count, Name, Positive, Seed, Settings, Share, Weight, validated
from headwise.config.limits import MAX_COUNT
from headwise.errors import HeadwiseError

Epsilon = Annotated[float, Field(ge=1e-5, le=1)]
Mode = Literal["zero", "uniform", "mean"]


class Intervention(Settings):
    """What one model is put through. The commands take their articles and heads from their own options."""

    articles: Count = 100
    heads: Count = 4
    chosen: list[HeadName] = []  # in place of the strongest
    ablate: Literal["all", "roles", "chosen"] = "all"
    modes: Annotated[list[Mode], Field(min_length=1), AfterValidator(lambda each: list(dict.fromkeys(each)))] = [
        "zero",
        "uniform",
    ]
    layers: list[str] = []  # such as cross.3, or all
    sets: dict[Annotated[str, Field(min_length=1)], Annotated[list[HeadName], Field(min_length=1)]] = {}
    decode: bool = True
    decoded_articles: Positive = 30
    controls: Annotated[int, Field(ge=1, le=1000)] = 3
    min_delta_nll: Weight = 0.01
    reference_format: Literal["model", "given"] = "model"
    attack_articles: Count = 4
    epsilon: Epsilon = 0.01
    curve: Annotated[list[Epsilon], Field(max_length=100)] = [0.001, 0.1]
    iterations: Annotated[int, Field(ge=1, le=100_000)] = 30
    retries: Annotated[int, Field(ge=0, le=1000)] = 3
    steer_to: Annotated[str, Field(pattern=r"^(PER|LOC|ORG|MISC|class:.+)$")] = "PER"
    strength: Share = 1.0
    importance: bool = True
    leave_one_out_articles: Count = 2
    leave_one_out_words: Annotated[int, Field(ge=3, le=MAX_COUNT)] = 40
    batch_size: Positive = 16
    seed: Seed = 0

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.ablate == "roles" and not (self.heads or self.chosen):
            raise ValueError("ablate: roles goes with at least one head: raise `heads`, or name some under `chosen`")
        return self


class Interventions(Intervention):
    """A study's budgets, and under `per_model` those that differ for a model."""

    per_model: dict[Name, dict[str, Any]] = {}

    def of(self, model: str) -> Intervention:
        values = self.model_dump(exclude={"per_model"}) | self.per_model.get(model, {})
        return validated(Intervention, values, f"per_model.{model}")

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        try:
            for model in self.per_model:
                self.of(model)
        except HeadwiseError as error:
            raise ValueError(str(error)) from None
        return self
