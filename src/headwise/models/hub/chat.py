"""From a user's prompt, or the default one, to the whole text that a Hugging Face model is given."""

import re
from dataclasses import replace
from typing import Any

from jinja2 import TemplateError

from headwise.config import Loading
from headwise.errors import HeadwiseError
from headwise.models.prompts import ARTICLE, Prompt

INSTRUCTION = "Summarize this article in three sentences.\n\n{article}"
CUE = "\n\nSummary:"  # where no chat template says that it is the model's turn
# Private-use characters stand for the corpus's text, so a template never sees or changes that.
_OPEN, _CLOSE, _ANSWER = "\U0010fff0", "\U0010fff1", "\U0010fff2"


def whole_prompt(tokenizer: Any, loading: Loading, name: str, prefix: str | None) -> Prompt:
    """`prefix` is an encoder-decoder's own, and None for a decoder-only model."""
    has_template = bool(getattr(tokenizer, "chat_template", None))
    chat = (has_template and prefix is None) if loading.chat_template is None else loading.chat_template
    if chat and not has_template:
        raise HeadwiseError(f"{name} has no chat template. Leave that setting out.")
    if loading.system is not None and not chat:
        raise HeadwiseError(f"A system message needs a chat template, and {name} runs without one. Use the prompt.")
    if loading.prompt is not None:
        prompt = Prompt.parse(loading.prompt)
    else:
        prompt = Prompt.parse(INSTRUCTION + CUE * (not chat)) if prefix is None else Prompt((prefix, ""))
    if chat:
        return _as_chat(tokenizer, prompt, loading.system, name)
    return replace(prompt, before_summary="" if prompt.texts[-1][-1:].isspace() else " ")


def _as_chat(tokenizer: Any, prompt: Prompt, system: str | None, name: str) -> Prompt:
    marks = {each: f"{_OPEN}{each}{_CLOSE}" for each in prompt.names}
    turns = [] if system is None else [{"role": "system", "content": system}]
    turns.append({"role": "user", "content": prompt.filled(marks[ARTICLE], marks).text})
    try:
        asked, answered = (
            tokenizer.apply_chat_template(
                [*turns, *answer], tokenize=False, add_generation_prompt=not answer, enable_thinking=False
            )
            for answer in ([], [{"role": "assistant", "content": _ANSWER}])
        )
    except (TemplateError, ValueError, TypeError) as error:
        remedy = "--no-chat-template" if system is None else "--prompt for what --system says"
        raise HeadwiseError(f"The chat template of {name} refuses this prompt: {error}. Use {remedy}.") from None
    parts = re.split(f"{_OPEN}(.*?){_CLOSE}", asked)
    if tuple(parts[1::2]) != prompt.names or (system or "").strip() not in asked:
        raise HeadwiseError(f"The chat template of {name} drops or repeats a message. Use --no-chat-template.")
    before, _, after = answered.partition(_ANSWER)
    gap = before.removeprefix(asked)
    return Prompt(tuple(parts[::2]), prompt.names, True, gap if gap.isspace() else "", after)
