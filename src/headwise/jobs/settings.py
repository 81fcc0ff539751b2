"""The settings that jobs share. `--help` imports this and every job's settings.py, so they import nothing slow."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from headwise.config import Decoding, Loading, Positive, Seed
from headwise.config.limits import MAX_NUMBER
from headwise.config.options import REQUIRED, CommandSettings, argument, included, option
from headwise.corpus.options import ReadOptions
from headwise.effects import Mode

CORPUS = argument("A file or folder of articles, or hf:NAME[:CONFIG].")
CLASSES = option(
    [],
    "Your own classes of words: a YAML file, or the example `negations` or `numbers`.",
    metavar="FILE",
    is_input=True,
)

# The jobs that change heads share these.
Modes = Annotated[list[Mode], Field(min_length=1), AfterValidator(lambda modes: list(dict.fromkeys(modes)))]
Controls = Annotated[int, Field(ge=1, le=1000)] | None
ReferenceFormat = Literal["model", "given"]
HEADS = option([], "A head, such as cross.1.7.", flag="--head", metavar="HEAD")
SEED = option(0, "The seed of the random choices.")
CONTROLS = option(None, "The number of random controls for each result. By default as many as its test needs.")
MinKl = Annotated[float, Field(gt=0, le=MAX_NUMBER)]
MIN_KL = option(0.01, "The least `kl`, in nats per token, that counts as reliance.")
MIN_DELTA_NLL = option(0.01, "The least rise in loss per token that `matters`.")
REFERENCE_FORMAT = option("model", "Whether the references are spaced as the model would write them, or left as given.")


class JobSettings(CommandSettings):
    """The settings of a job that writes a result folder. A subclass's docstring is its command's help."""

    out: Path = option(REQUIRED, "The folder for the tables and the report.", metavar="DIR")


class ModelSettings(CommandSettings):
    """The settings of a job in which a model reads a corpus."""

    model: Any = argument("A hub name, the folder of a checkpoint or a PEFT adapter, or MLflow's models:/NAME/1.")
    corpus: Any = CORPUS
    limit: Positive | None = option(None, "Take only the first articles.")
    split: str | None = option(None, "The split of a corpus that has splits. By default test.")
    max_words: Positive | None = option(None, "Cut articles here. By default the model reads all that it can.")
    decoding: Decoding = included(Decoding, "Decoding (by default as the checkpoint says)")
    loading: Loading = included(Loading, "Prompt, device and tokenizer")
    reading: ReadOptions = included(ReadOptions, "Reading the corpus (rarely needed)")


class SummarySettings(ModelSettings):
    """The settings of a job that can take summaries from elsewhere. In Python they may be a list, or a dict by id."""

    summaries: Any = option(
        None,
        "A file of summaries, or `references` for the corpus's own. Nothing is then decoded.",
        metavar="FILE",
        is_input=True,
    )
    summaries_column: str | None = option(None, "The column of --summaries that holds them.")
    summaries_id_column: str | None = option(
        None, "The column of --summaries that holds the articles' ids, or `none` to pair by order."
    )

    @model_validator(mode="after")
    def _check_decoding(self) -> Self:
        if self.summaries is not None and self.decoding != Decoding():
            raise ValueError("Summaries are given, so nothing is decoded. Leave out the decoding settings.")
        return self


class TaggerSettings(ModelSettings):
    """The settings of a job that tags parts of speech and names."""

    taggers: Literal["auto", "flair", "light", "none"] = option(
        "auto", "The pair of taggers. auto takes flair if it loads, or else light, or none in too small an audit."
    )
    pos_tagger: str | Path | None = option(
        None, "A tagger of parts of speech, by hub name or folder. Flair's are pickles: name only those you trust."
    )
    ner_tagger: str | Path | None = option(None, "A tagger of names, by hub name or folder.")


class InterventionSettings(JobSettings, ModelSettings):
    """The settings of a job that changes heads. In Python, `audit` may be an opened audit."""

    audit: Any = option(
        None,
        "An audit of this model, which gives the roles and by default the heads. Its articles are left out.",
        metavar="DIR",
        is_input=True,
    )
    seed: Seed = SEED
