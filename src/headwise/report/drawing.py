"""Figures for a page, saved for a paper too."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from headwise.released import former_names

__getattr__ = former_names(__name__)

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a user's dollar sign is text
    "svg.fonttype": "none",  # and the browser draws it, in any script
    "svg.hashsalt": "headwise",
}


@dataclass(frozen=True)
class CaptionedFigure:
    name: str
    caption: str
    figure: Figure


def save_figures(figures: Iterable[CaptionedFigure], folder: Path) -> dict[str, str]:
    """Write each as SVG, and give its caption by name. Pass a generator: figures take their style as they are made."""
    folder.mkdir(exist_ok=True)
    captions = {}
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for drawn in figures:
            drawn.figure.savefig(folder / f"{drawn.name}.svg", metadata={"Date": None})
            captions[drawn.name] = drawn.caption
    return captions
