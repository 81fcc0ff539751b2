"""Headwise: what a summarizer's attention heads attend to, beyond chance and across seeds."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from headwise.released import answer_old_paths
from headwise.threads import share_the_cores

__version__ = "0.4.0"
__all__ = [
    "HeadwiseError",
    "ablate",
    "audit",
    "explain",
    "faithfulness",
    "forecast",
    "load",
    "prune",
    "rank",
    "score_heads",
    "timeline",
    "track",
]
# Where the functions are that `headwise.api` lacks.
_HOMES = {
    **{job: f"headwise.jobs.{job}.api" for job in ("explain", "faithfulness", "timeline")},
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
    "TOKENIZERS_PARALLELISM": "false",
}.items():
    os.environ.setdefault(_name, _value)

share_the_cores()
answer_old_paths()

if TYPE_CHECKING:
    from headwise.api import HeadwiseError, ablate, audit, load, prune, rank, score_heads
    from headwise.jobs.explain.api import explain
    from headwise.jobs.faithfulness.api import faithfulness
    from headwise.jobs.timeline.api import timeline
    from headwise.study.forecast.api import forecast
    from headwise.study.tracking.api import track


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `headwise --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'headwise' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "headwise.api")), name)
