"""Chat rows: the user's turn is the article, and the assistant's its summary."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from headwise.corpus.cells import as_list
from headwise.corpus.reading import ReadingLog
from headwise.errors import HeadwiseError

USER, ASSISTANT = "user turn", "assistant turn"
CHAT_COLUMNS = ("messages", "conversations", "conversation", "chat", "prompt", "completion")
_SPEAKERS = {
    **dict.fromkeys(("user", "human"), USER),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), ASSISTANT),
    **dict.fromkeys(("system", "developer"), "system"),
}


def turns_of(row: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A row's messages: those of one column, or of a `prompt` and then a `completion`."""
    cells = {str(key).strip().lower(): value for key, value in row.items()}
    found = {name: turns for name in CHAT_COLUMNS if (turns := _messages(cells.get(name)))}
    if next(iter(found), None) == "prompt":
        answer = cells.get("completion")
        said = [{"role": "assistant", "content": answer}] if isinstance(answer, str) else []
        return found["prompt"] + found.get("completion", said)
    return next(iter(found.values()), [])


def _messages(value: Any) -> list[Mapping[str, Any]]:
    value = as_list(value) if isinstance(value, str) else value.tolist() if hasattr(value, "tolist") else value
    is_chat = isinstance(value, list) and all(isinstance(turn, dict) and {"role", "from"} & {*turn} for turn in value)
    return value if is_chat else []


def chat_columns(row: Mapping[str, Any], place: str, reading: ReadingLog) -> dict[str, str]:
    """The texts of the user's and the assistant's turn. Messages in a row from one speaker are one turn."""
    said = [(str(turn.get("role", turn.get("from"))).lower(), _content(turn, place)) for turn in turns_of(row)]
    if unknown := [role for role, _ in said if role not in _SPEAKERS]:
        raise HeadwiseError(f"{place}: the chat has a turn of {unknown[0]!r:.60}. Only user and assistant are read.")
    spoken = [(_SPEAKERS[role], text) for role, text in said if _SPEAKERS[role] != "system"]
    sizes = {who: sum(len(text) for role, text in said if _SPEAKERS[role] == who) for who in ("system", USER)}
    if sizes["system"] > max(300, 4 * sizes[USER]):
        raise HeadwiseError(f"{place}: the system message seems to hold the article. Move it to the user's turn.")
    if len(spoken) < len(said):
        reading.note("The chats' system messages were not read.")
    turns = [(who, "\n\n".join(text for _, text in run)) for who, run in groupby(spoken, lambda turn: turn[0])]
    if [who for who, _ in turns] not in ([USER], [USER, ASSISTANT]):
        found = ", ".join(who.split()[0] for who, _ in turns[:6]) or "missing"
        raise HeadwiseError(
            f"{place}: the chat's turns are {found}, so it is unclear which holds the article. "
            "Keep one turn of the user, and the assistant's answer to it."
        )
    return dict(turns)


def _content(turn: Mapping[str, Any], place: str) -> str:
    content = turn.get("content", turn.get("value"))
    parts = [content or ""] if content is None or isinstance(content, str | dict | int | float) else content
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise HeadwiseError(f"{place}: a message must be text, found {content!r:.60}.")
    return "\n".join(map(str, texts))
