"""How long a training has taken over all its sittings. The figures travel in the log that checkpoints hold."""

import time
from typing import Any

from transformers import TrainerCallback

from headwise.training.callbacks import Pace
from headwise.training.sharding import from_all

TIME, _SPENT = "time", "spent"  # keys that are added to the entries of the log


class Clock(TrainerCallback):
    """Pauses between sittings do not count, and nor do steps that were lost and made again."""

    def __init__(self) -> None:
        self.pace, self.since, self.cpu_since = Pace(), time.monotonic(), time.process_time()
        self.before = {"started": time.time(), "seconds": 0.0, "cpu_seconds": 0.0, "steps": 0, "step_seconds": 0.0}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.before = next((log[_SPENT] for log in reversed(state.log_history) if _SPENT in log), self.before)

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.log_history[-1][TIME] = round(time.time(), 3)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A checkpoint follows."""
        state.log_history[-1][_SPENT] = self._spent()

    def facts(self) -> dict[str, float | None]:
        """For training.json. Every process must ask."""
        spent = self._spent()
        pace = spent["steps"] / spent["step_seconds"] if spent["step_seconds"] else None
        return {
            "started": round(spent["started"], 3),
            "ended": round(time.time(), 3),
            "seconds": round(spent["seconds"], 1),
            "cpu_seconds": round(spent["cpu_seconds"], 1),
            "steps_per_cpu_second": pace and float(f"{pace:.4g}"),
        }

    def _spent(self) -> dict[str, float]:
        own = time.process_time() - self.cpu_since, self.pace.seconds
        cpu, stepping = map(sum, zip(*from_all(own), strict=True))
        now = {"seconds": time.monotonic() - self.since, "cpu_seconds": cpu, "steps": self.pace.steps}
        return self.before | {
            name: self.before[name] + value for name, value in (now | {"step_seconds": stepping}).items()
        }
