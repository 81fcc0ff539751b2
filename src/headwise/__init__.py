"""Headwise: what a summarizer's attention heads attend to, beyond chance and across seeds."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from headwise.process import share_the_cores

__version__ = "0.5.0"
__all__ = [
    "HeadwiseError",
    "ablate",
    "audit",
    "explain",
    "faithfulness",
    "forecast",
    "load",
    "prune",
    "pruned_cache",
    "rank",
    "score_heads",
    "timeline",
    "trace",
    "track",
]
# These names are not in `headwise.api`.
_HOMES = {
    "HeadwiseError": "headwise.errors",
    "score_heads": "headwise.metrics.score_heads",
    "forecast": "headwise.study.forecast.api",
    "track": "headwise.study.tracking.api",
}

# The libraries read these when they are imported. A user's own values win.
for _name, _value in {
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "TOKENIZERS_PARALLELISM": "false",
    # On an H100 torch would take cuDNN's attention, which is slowly planned anew for each length of text.
    "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",
}.items():
    os.environ.setdefault(_name, _value)

share_the_cores()

if TYPE_CHECKING:
    from headwise.api import ablate, audit, explain, faithfulness, load, prune, pruned_cache, rank, timeline, trace
    from headwise.errors import HeadwiseError
    from headwise.metrics.score_heads import score_heads
    from headwise.study.forecast.api import forecast
    from headwise.study.tracking.api import track


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `headwise --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'headwise' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "headwise.api")), name)
