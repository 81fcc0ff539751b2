"""Everything that one teacher-forced pass over an article and a summary records."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from headwise.attention.alignment import WordAttention
from headwise.corpus.words import Text


@dataclass(frozen=True)
class Reading:
    article: Text
    summary: Text
    attention: dict[str, WordAttention]  # by kind; heads run layer by layer
    copy_gate: Float[np.ndarray, " summary_word"] | None = None
