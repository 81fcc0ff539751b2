"""The settings of a model: its architecture, its training and its decoding."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from headwise.config.attention import COATTENTION, ORACLE, Mechanism, Pruning, Recurrent, Supervision
from headwise.config.base import Count, Fraction, Positive, Seed, Settings, Weight
from headwise.config.limits import (
    MAX_BATCH_TOKENS,
    MAX_BEAMS,
    MAX_COUNT,
    MAX_LAYERS,
    MAX_LEARNING_RATE,
    MAX_LENGTH,
    MAX_LENGTH_PENALTY,
    MAX_NUMBER,
    MAX_PARAMETERS,
)
from headwise.config.loading import Loading
from headwise.config.options import option

AFTER_TRAINING = {"decoding", "device", "dtype"}  # A trained model's weights do not depend on these settings.
BATCH_SIZE = option(16, "The number of articles that are decoded together.")
MAX_KEPT = 1000  # One training may keep so many checkpoints after step 0.

Layers = Annotated[int, Field(ge=1, le=MAX_LAYERS)]
BatchTokens = Annotated[int, Field(ge=1, le=MAX_BATCH_TOKENS)]
Beams = Annotated[int, Field(ge=1, le=MAX_BEAMS)]
Length = Annotated[int, Field(ge=0, le=MAX_LENGTH)]
LengthPenalty = Annotated[float, Field(ge=-MAX_LENGTH_PENALTY, le=MAX_LENGTH_PENALTY)]
Factor = Annotated[float, Field(ge=1e-3, le=1e3)]


class Architecture(Settings):
    vocabulary: Annotated[int, Field(ge=10, le=MAX_COUNT)] = 50_000
    encoder_layers: Layers = 4
    decoder_layers: Layers = 4
    heads: Annotated[int, Field(ge=1, le=256)] = 8
    width: Positive = 512
    feed_forward: Positive = 2048
    dropout: Fraction = 0.2
    residual_scale: Weight = 1.0  # This multiplies the first weights of whatever a layer adds to its input.
    attention: dict[str, Mechanism] = {}  # The keys are kinds of attention.
    recurrent: Recurrent | None = None
    memory_hops: Annotated[int, Field(ge=0, le=MAX_LAYERS)] = 0
    coattention: bool = False
    pruning: Pruning | None = None

    @property
    def kinds(self) -> list[str]:
        if self.recurrent:
            return [] if self.recurrent.attention == "none" else ["cross"]
        return ["encoder", "cross", "decoder", *["memory"] * bool(self.memory_hops), *COATTENTION * self.coattention]

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored checkpoints and sweeps are named by a digest of this dump, so a scale of 1 must stay out of it."""
        return {name: value for name, value in dump(self).items() if name != "residual_scale" or value != 1}

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even and a multiple of heads ({self.heads})")
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        layers = self.encoder_layers + self.decoder_layers
        attentions = layers + self.decoder_layers + self.memory_hops
        if (weights := 4 * self.width**2 * attentions + 2 * self.width * self.feed_forward * layers) > MAX_PARAMETERS:
            raise ValueError(
                f"the layers would have about {weights:,} weights, and the limit is {MAX_PARAMETERS:,}: "
                "lower width, feed_forward or the number of layers"
            )
        return self

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        for name in ("feed_forward", "residual_scale", "memory_hops", "coattention") if self.recurrent else ():
            if getattr(self, name) != Architecture.model_fields[name].default:
                raise ValueError(f"{name} is for transformers: leave it out of a recurrent model")
        # Pruning a model without attention is refused as pruning its cross-attention.
        gated = (self.pruning.kinds or self.kinds or ["cross"]) if self.pruning else []
        if absent := [kind for kind in (*self.attention, *gated) if kind not in self.kinds]:
            raise ValueError(f"this model has no {absent[0]} attention. Its kinds: {', '.join(self.kinds) or 'none'}")
        one, other = (self.attention.get(kind, Mechanism()) for kind in COATTENTION)
        if (one.score, one.score_options) != (other.score, other.score_options):
            raise ValueError(f"{' and '.join(COATTENTION)} share one affinity matrix: give them the same score")
        return self

    @model_validator(mode="after")
    def _check_copy_head(self) -> Self:
        copies = self.recurrent is None or self.recurrent.copying
        one_cross_head = self.heads == 1 and (self.recurrent is not None or self.decoder_layers == 1)
        for kind, chosen in self.attention.items():
            has_copy_head = copies and kind == "cross"
            if chosen.include_copy_head and not has_copy_head:
                raise ValueError(f"include_copy_head is set, but this model's {kind} attention has no copy head")
            if has_copy_head and one_cross_head and chosen.distribution != "softmax" and not chosen.include_copy_head:
                raise ValueError("the only cross head is the copy head, which keeps softmax: set include_copy_head")
        return self


class CopyWarmup(Settings):
    steps: Count = 0
    batch_size: Positive = 32
    window: Positive = 48
    span: Positive = 16

    @model_validator(mode="after")
    def _check_span(self) -> Self:
        if self.span > self.window:
            raise ValueError(f"span ({self.span}) must fit in window ({self.window})")
        if self.batch_size * self.window > MAX_BATCH_TOKENS:
            raise ValueError(f"batch_size × window passes the limit of {MAX_BATCH_TOKENS:,} words: lower either")
        return self


class Lesson(Settings):
    """A lesson of the length curriculum trains for some steps on the first words of each article."""

    steps: Positive
    max_words: Positive
    batch_tokens: BatchTokens | None = None


class Training(Settings):
    steps: Positive = Field(default=200_000, description="Updates on whole articles, after any warm-up and curriculum.")
    batch_tokens: BatchTokens = Field(default=4096, description="Words in a batch, with padding.")
    accumulate: Annotated[int, Field(ge=1, le=10_000)] = Field(
        default=1, description="Batches per update. Every token weighs the same."
    )
    max_summary_words: Positive = Field(default=100, description="Training summaries are cut here.")
    schedule: Literal["noam", "linear"] = Field(
        default="noam", description="`noam` is OpenNMT-py's. `linear` rises and falls to 0."
    )
    learning_rate: Annotated[float, Field(gt=0, le=MAX_LEARNING_RATE)] = Field(
        default=2.0, description="The peak, or under `noam` a factor."
    )
    warmup_steps: Count = Field(default=8000, description="The steps up to the peak.")
    optimizer: Literal["adamw", "muon"] = Field(
        default="adamw", description="`muon` trains the layers' matrices with Muon, and the rest with AdamW."
    )
    adam_beta2: Fraction = Field(default=0.998, description="For AdamW.")
    weight_decay: Weight = Field(default=0.0, description="For matrices and embeddings.")
    max_grad_norm: Weight = Field(default=0.0, description="0 turns clipping off.")
    label_smoothing: Fraction = Field(default=0.0, description="Not for a Hugging Face model.")
    validate_every: Positive = Field(default=10_000, description="The checkpoint with the lowest loss is kept.")
    validation_articles: Positive = Field(default=1000, description="The first so many of the split.")
    keep_every: Positive | None = Field(default=None, description="Keep the weights so often, for a timeline.")
    keep_early: Annotated[int, Field(ge=0, le=30)] = Field(
        default=0, description="Add so many halvings of `keep_every`."
    )
    data_seed: Seed | None = Field(default=None, description="Fixes data order and dropout. By default the seed.")
    compile: bool = Field(default=False, description="Train under `torch.compile`.")
    precision: Literal["float32", "bfloat16"] | None = Field(
        default=None, description="By default bfloat16 on a GPU that has it."
    )
    copy_warmup: CopyWarmup = Field(default=CopyWarmup(), description="The copying drill, which comes first.")
    curriculum: list[Lesson] = Field(default=[], description="Lessons on the articles' first words.")
    supervision: list[Supervision] = Field(default=[], description="Draws heads toward a target.")

    @property
    def total_steps(self) -> int:
        return self.copy_warmup.steps + sum(lesson.steps for lesson in self.curriculum) + self.steps

    @property
    def kept_steps(self) -> list[int]:
        """List the steps whose weights are kept: 0, every `keep_every`, `keep_early` halvings of that, and the last."""
        if not self.keep_every:
            return []
        early = (self.keep_every >> halvings for halvings in range(1, self.keep_early + 1))
        steps = {*range(0, self.total_steps, self.keep_every), *early}
        return [*sorted(step for step in steps if step < self.total_steps), self.total_steps]

    @model_validator(mode="after")
    def _check_kept(self) -> Self:
        if self.keep_every and self.total_steps > MAX_KEPT * self.keep_every:
            raise ValueError(
                f"keep_every ({self.keep_every:,}) would keep over {MAX_KEPT:,} copies of the model in "
                f"{self.total_steps:,} steps: raise it to {-(-self.total_steps // MAX_KEPT):,} or more"
            )
        return self

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored checkpoints and sweeps are named by a digest of this dump, so unused keys must stay out of it."""
        unused = ["keep_every", "keep_early"] * (not self.keep_every) + ["optimizer"] * (self.optimizer == "adamw")
        return {name: value for name, value in dump(self).items() if name not in unused}


class Decoding(Settings):
    """A setting that is left out keeps the checkpoint's own value."""

    beams: Beams | None = option(None, "The beam size.")
    min_length: Length | None = option(None, "The shortest summary, in tokens.")
    max_length: Annotated[int, Field(ge=1, le=MAX_LENGTH)] | None = option(None, "The longest summary, in tokens.")
    length_penalty: LengthPenalty | None = Field(default=None, description="A higher one favours longer summaries.")
    coverage_penalty: Weight | None = Field(default=None, description="Discourages attending to the same words again.")
    block_ngrams: Length | None = option(None, "Repeat no run of so many tokens. 0 is off.")
    repetition_penalty: Factor | None = option(None, "Discourage tokens that the summary has. 1 is off.")

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored sweeps are known by a digest of this dump, so an unused penalty must stay out of it."""
        return {name: value for name, value in dump(self).items() if value is not None or name != "repetition_penalty"}

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise ValueError(f"min_length ({self.min_length}) is above max_length ({self.max_length})")
        return self


class Lora(Settings):
    rank: Annotated[int, Field(ge=1, le=4096)] = Field(default=8, description="The rank of a layer's update.")
    alpha: Annotated[float, Field(gt=0, le=MAX_NUMBER)] = Field(
        default=16.0, description="The update is scaled by `alpha` / `rank`."
    )
    dropout: Fraction = Field(default=0.0, description="On the adapter's input.")
    modules: Annotated[list[str], Field(min_length=1)] | None = Field(
        default=None, description="The ends of layers' paths. By default all linear ones but the last."
    )


def named_file(given: str) -> str | None:
    """Give the file that a prompt or a system message names: a path that exists, or any path after an @."""
    if given.startswith("@"):
        return str(Path(given[1:]).expanduser())
    with suppress(OSError, RuntimeError):  # A long text is no valid path.
        if (path := Path(given).expanduser()).is_file():
            return str(path)
    return None


class _StudiedModel(Loading):
    @property
    def loading(self) -> Loading:
        return Loading(**{name: getattr(self, name) for name in Loading.model_fields})

    @property
    def loading_files(self) -> list[str]:
        """Name the files of the prompts and the tokenizer. The last may be a hub name instead."""
        texts = [named_file(text) for text in (self.prompt, self.system) if text]
        return [name for name in (*texts, self.tokenizer) if name]

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored checkpoints and sweeps are named by a digest of this dump, so unused keys must stay out of it."""
        optional = (*Loading.model_fields, "lora")
        return {name: value for name, value in dump(self).items() if value is not None or name not in optional}


class TrainedModel(_StudiedModel):
    """A model that is trained once per seed, from scratch or from a checkpoint."""

    architecture: Architecture | None = None
    checkpoint: str | None = None
    lora: Lora | None = None
    training: Training
    decoding: Decoding

    @property
    def needs_tags(self) -> bool:
        """Whether its training articles must be tagged."""
        return any(each.tag is not None for each in self.training.supervision)

    def keeping_nothing(self) -> Self:
        """Give the same settings, but for a training that keeps no checkpoints along the way."""
        return self.model_copy(update={"training": self.training.model_copy(update={"keep_every": None})})

    @property
    def files(self) -> list[str]:
        """Name the files that its training reads beside the corpus. A checkpoint may be a hub name instead."""
        supervision = self.training.supervision
        marks = [each.sentences for each in supervision if each.sentences != ORACLE]
        names = (self.checkpoint, *self.loading_files, *(each.teacher for each in supervision), *marks)
        return [name for name in names if name]

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if (self.architecture is None) == (self.checkpoint is None):
            raise ValueError("give either architecture (to train from scratch) or checkpoint (to fine-tune)")
        given = [name for name in ("lora", *Loading.model_fields) if getattr(self, name) is not None]
        if self.architecture and given:
            raise ValueError(f"{given[0]} is for a checkpoint: leave it out of a model that is trained from scratch")
        return self


class PretrainedModel(_StudiedModel):
    """A model that a study audits as it is."""

    checkpoint: str
    articles: Positive | None = None
    decoding: Decoding = Decoding()

    @property
    def files(self) -> list[str]:
        return [self.checkpoint, *self.loading_files]


class TaggerTraining(Settings):
    """How a study trains a Flair tagger from files of labelled sentences."""

    train: Annotated[list[str], Field(min_length=1)]
    validation: list[str] = []
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 8
    width: Annotated[int, Field(ge=1, le=4096)] = 128
    seed: Seed = 1
