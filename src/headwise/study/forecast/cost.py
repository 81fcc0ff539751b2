"""Measuring time, memory and disk, and what a probe makes of them."""

import resource
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
_STEADY_SECONDS = 0.2


@dataclass(frozen=True)
class Cost:
    """On the clock, and of the processor over all threads."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds)

    def __sub__(self, other: "Cost") -> "Cost":
        """Never negative, as the difference of two noisy timings can be."""
        return Cost(max(0.0, self.seconds - other.seconds), max(0.0, self.cpu_seconds - other.cpu_seconds))

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.seconds * times, self.cpu_seconds * times)

    def __truediv__(self, count: float) -> "Cost":
        return self * (1 / count)

    def at_most(self, other: "Cost") -> "Cost":
        return self - (self - other)

    @property
    def effort(self) -> float:
        """About the seconds that it takes on an idle machine. It sets a sample's size, which a load must not shrink."""
        return min(self.seconds, self.cpu_seconds)

    def fitting(self, seconds: float, fewest: int, most: int) -> int:
        """How many times to do this in a rehearsal of about so many seconds."""
        return min(most, max(fewest, int(seconds / max(self.effort, 1e-6))))


def total(costs: Iterable[Cost]) -> Cost:
    return sum(costs, Cost())


def now() -> Cost:
    """A GPU's work is waited for."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return Cost(time.time(), time.process_time())


def timed(work: Callable[..., T], *arguments: Any, **keywords: Any) -> tuple[T, Cost]:
    started = now()
    return work(*arguments, **keywords), now() - started


def cost_of(work: Callable[..., object], *arguments: Any, **keywords: Any) -> Cost:
    return timed(work, *arguments, **keywords)[1]


def steady_cost(work: Callable[..., object], *arguments: Any) -> Cost:
    """Quick work is repeated, since its first time is far from the thousandth."""
    first = cost_of(work, *arguments)
    times = first.fitting(_STEADY_SECONDS, 0, 20)
    return total(cost_of(work, *arguments) for _ in range(times)) / times if times else first


def peak_memory() -> int:
    """This process's, in bytes. Linux's `getrusage` would count the process that started it too."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def size_of(path: Path) -> int:
    """The bytes of a file or a folder's files. One that is missing has none."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


@dataclass
class Estimate:
    """Of one stage. Without `parts`, its time is not known. Sizes are bytes."""

    parts: dict[str, Cost] = field(default_factory=dict)
    memory: float = field(default_factory=peak_memory)
    disk: float = 0  # what it leaves
    temporary: float = 0  # what it needs besides while it runs
    bound: str = ""  # "at least" or "at most", if its time is only a bound
    notes: list[str] = field(default_factory=list)

    @property
    def cost(self) -> Cost:
        return total(self.parts.values())

    def joined(self, other: "Estimate") -> "Estimate":
        """Of a stage that does the work of both in one process, and so starts once."""
        return Estimate(
            self.parts | other.parts if self.parts and other.parts else {},
            max(self.memory, other.memory),
            self.disk + other.disk,
            max(self.temporary, other.temporary),
            self.bound or other.bound,
            list(dict.fromkeys(self.notes + other.notes)),
        )

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Estimate":
        return replace(cls(**values), parts={name: Cost(**cost) for name, cost in values["parts"].items()})
