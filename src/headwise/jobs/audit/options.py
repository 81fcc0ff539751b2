"""The option that `audit` and `steer` share."""

from typing import Annotated

from typer import Option

Classes = Annotated[
    list[str] | None,
    Option(
        metavar="FILE",
        help="Your own classes of words: a YAML file, or the example `negations` or `numbers`. Repeat it for several.",
    ),
]
