"""The arguments and options that commands share. `--help` imports this and every command.py: keep them light."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from typer import Argument, Option

from headwise.corpus.options import ReadOptions

if TYPE_CHECKING:
    from headwise.config import Loading

Model = Annotated[str, Argument(help="A hub name, or the folder of a checkpoint or a PEFT adapter.")]
Corpus = Annotated[str, Argument(help="A file or folder of articles, or hf:NAME[:CONFIG].")]
Out = Annotated[Path, Option(help="The folder for the tables and the report.")]
Limit = Annotated[int | None, Option(min=1, help="Take only the first articles.")]
Split = Annotated[str | None, Option(help="The split of a corpus that has splits. By default test.")]
_decoding = partial(Option, rich_help_panel="Decoding")
Beams = Annotated[int | None, _decoding(min=1, help="The beam size. By default the checkpoint's own.")]
BatchSize = Annotated[int, _decoding(min=1, help="Articles decoded together.")]
MaxWords = Annotated[
    int | None, Option(min=1, max=10**12, help="Cut articles here. By default 400, or as a copy model was trained.")
]
MinLength = Annotated[int | None, _decoding(min=0, help="The shortest summary. By default the checkpoint's own.")]
MaxLength = Annotated[
    int | None, _decoding(min=1, help="The longest summary, in tokens. By default the checkpoint's own.")
]
TaggerPair = Annotated[Literal["auto", "flair", "light"], Option(help="auto: flair if it loads, else light.")]
Tagger = Annotated[
    str | None, Option(help="A tagger by hub name or folder. Flair models are pickles: name only those you trust.")
]
DropBad = Annotated[bool, Option("--drop-bad", help="Drop and count empty rows and leaks between splits.")]
Lists = Annotated[
    Literal["sentences", "references"] | None,
    Option(help="What a list of texts in the references' column holds. By default the column's name says."),
]

_READING = {
    "article_column": Annotated[str | None, Option(help="The articles' column, by name or by number from 1.")],
    "summary_column": Annotated[str | None, Option(help="The summaries' column, or `none`.")],
    "id_column": Annotated[str | None, Option(help="The ids' column, or `none` to number the rows.")],
    "encoding": Annotated[str | None, Option(help="The files' encoding, such as cp1250.")],
    "delimiter": Annotated[str | None, Option(help="A table's delimiter, `tab`, or `none` for one article a line.")],
    "header_row": Annotated[int | None, Option(min=0, help="The row that names a table's columns, or 0 for none.")],
    "sheet": Annotated[str | None, Option(help="The sheet of a workbook.")],
    "references": Annotated[Path | None, Option(help="The summaries, if they are in a file or folder of their own.")],
    "url_lists": Annotated[Path | None, Option(help="A folder of URL lists that split .story files, or `none`.")],
    "drop_bad": DropBad,
    "lists": Lists,
}

_LOADING = {
    "prompt": Annotated[
        str | None, Option(help="What the model is told, with {article} and perhaps {other columns}; or @FILE.")
    ],
    "system": Annotated[str | None, Option(help="A system message for the chat template, or @FILE.")],
    "chat_template": Annotated[
        bool | None, Option(help="Whether the prompt goes through the tokenizer's chat template, if it has one.")
    ],
    "device": Annotated[str | None, Option(help="cpu, cuda, cuda:N, mps, or auto to spread the model over the GPUs.")],
    "dtype": Annotated[Literal["float32", "bfloat16", "float16"] | None, Option(help="By default float32.")],
    "tokenizer": Annotated[str | None, Option(help="A hub name or a folder, for a checkpoint that has no tokenizer.")],
}
_PANELS = {"loading": "Prompt, device and tokenizer", "reading": "Reading the corpus (rarely needed)"}
Command = Callable[..., None]


def tell(details: Iterable[str], report: Path, answer: Iterable[str]) -> None:
    """The answer comes last, where the eye falls once the command has ended."""
    print(*filter(None, details), f"Report: {report}", "", *answer, sep="\n")


def reads_corpus(command: Command) -> Command:
    """Give a command the reading options. It receives them together, as its parameter `reading`."""
    return _with_options(command, "reading", _READING, ReadOptions, ReadOptions)


def loads_model(command: Command) -> Command:
    """Likewise the prompt, device and tokenizer options, as `loading`."""

    def gather(**given: Any) -> "Loading":
        from headwise.config import Loading, validated

        return validated(Loading, given, "The command")

    return _with_options(command, "loading", _LOADING, gather, None)


def _in_panel(kind: Any, panel: str) -> Any:
    type_, option = get_args(kind)
    (option := copy(option)).rich_help_panel = panel
    return Annotated[type_, option]


def _with_options(
    command: Command, group: str, kinds: Mapping[str, Any], gather: Callable[..., Any], defaults: object
) -> Command:
    signature = inspect.signature(command)
    own = [parameter for name, parameter in signature.parameters.items() if name != group]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=getattr(defaults, name, None),
            annotation=_in_panel(kind, _PANELS[group]),
        )
        for name, kind in kinds.items()
        if name not in signature.parameters
    ]

    @wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        given = {parameter.name: options.pop(parameter.name) for parameter in added if parameter.name in options}
        command(*arguments, **{group: gather(**given)} | options)

    run.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return run
