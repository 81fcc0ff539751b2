"""How a Hugging Face model is loaded, and what it is told."""

from typing import Annotated, Literal

from pydantic import Field

from headwise.config.base import Settings

Precision = Literal["float32", "bfloat16", "float16"]


class Loading(Settings):
    """A setting that is left out keeps what the model was fine-tuned with, or else the default."""

    prompt: str | None = None  # a text with {article}, or @FILE
    system: str | None = None
    chat_template: bool | None = None  # by default the tokenizer's is used, if it has one
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda|cuda:\d{1,3})$")] | None = None
    dtype: Precision | None = None
    tokenizer: str | None = None
