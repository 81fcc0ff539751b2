"""A forecast's folder, and what it says in words."""

from collections.abc import Mapping

import pandas as pd

from headwise.report.formatting import duration
from headwise.results.columns import Columns
from headwise.results.result_folder import ResultFolder, Row
from headwise.results.run_facts import TableFacts
from headwise.study.forecast.stages import CURRENT, DVC, MAY_RUN

HEADINGS = ("stage", "time", "CPU time", "memory", "disk", "state")
_COLUMNS = {
    "stages": Columns("stage command state bound note", "seconds cpu_seconds memory_bytes disk_bytes temporary_bytes"),
    "parts": Columns("stage part", "seconds cpu_seconds"),
}


class ForecastFacts(TableFacts):
    profile: str
    free_memory_bytes: int
    free_disk_bytes: int
    notes: list[str]


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 0.9995e9 else f"{count / 1e6:.0f} MB" if count >= 1e6 else "under 1 MB"


class Forecast(ResultFolder):
    """`stages` has a row for each stage. Its figures are missing where a stage is up to date or is not forecast."""

    WHAT, FORMAT = "forecasts", 1
    FACTS = ForecastFacts

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        return _COLUMNS

    @property
    def stages(self) -> pd.DataFrame:
        return self.tables["stages"]

    @property
    def seconds(self) -> float:
        return float(self.stages["seconds"].sum())

    @property
    def memory_bytes(self) -> float:
        """Stages run one at a time, so this is the largest's."""
        return float(self.stages["memory_bytes"].max())

    @property
    def disk_bytes(self) -> float:
        """The most that the study holds at any time, beyond what it holds now."""
        left, temporary = (self.stages[name].fillna(0) for name in ("disk_bytes", "temporary_bytes"))
        return float(left.sum() + temporary.max())

    @property
    def not_forecast(self) -> list[str]:
        return list(self.stages["stage"][self.stages["seconds"].isna() & (self.stages["state"] != CURRENT)])

    def lines(self) -> list[list[str]]:
        """The table as people read it, under `HEADINGS`."""
        rows = [[row["stage"], *_figures(row), row["state"]] for row in self.table("stages")]
        times = [duration(self.stages[name].sum()) for name in ("seconds", "cpu_seconds")]
        return [*rows, ["in all", *times, size(self.memory_bytes), size(self.disk_bytes), ""]]

    def longest_parts(self, count: int = 8) -> dict[str, float]:
        """Their seconds, over all runs. Every stage's start-up counts as one part."""
        parts = self.tables["parts"]
        names = parts["stage"].str.partition("@")[0] + ": " + parts["part"]
        names = names.mask(parts["part"] == "start-up", "starting the stages: imports, and loading models")
        return dict(parts.groupby(names)["seconds"].sum().nlargest(count))

    def notes(self) -> list[str]:
        """Each once, after the stages that it is about."""
        about: dict[str, list[str]] = {}
        for row in self.table("stages"):
            for note in row["note"].splitlines():
                about.setdefault(note, []).append(row["stage"])
        notes = [f"{_listed(stages)}: {note}" for note, stages in about.items()]
        if (self.stages["state"] == MAY_RUN).any():
            notes.append("A stage that may run is counted. It is skipped if the stages before it write what they did.")
        if (temporary := self.stages["temporary_bytes"].max()) > self.disk_bytes / 20:
            notes.append(f"The disk in all includes {size(temporary)} that a stage needs only while it runs.")
        return [*notes, *self.run["notes"]]

    @property
    def sentence(self) -> str:
        stages, free = self.stages, self.run["free_memory_bytes"]
        if self.memory_bytes > free:
            largest = stages.loc[stages["memory_bytes"].idxmax()]
            needs = f"{'at least' if pd.isna(largest['seconds']) else 'about'} {size(self.memory_bytes)}"
            return f"This study will not fit in memory: {largest['stage']} needs {needs}, and {size(free)} are free."
        if self.disk_bytes > (disk := self.run["free_disk_bytes"]):
            needs = size(self.disk_bytes)
            return f"This study will not fit on the disk: it needs about {needs}, and {size(disk)} are free."
        waiting = stages[(stages["state"] != CURRENT) & ~stages["stage"].isin(["fingerprint", "track", DVC])]
        if waiting.empty:
            return "This study is up to date, so `dvc repro` has no stage to repeat."
        bounds = set(stages["bound"].dropna()) | ({"at least"} if self.not_forecast else set())
        how = "at least" if bounds == {"at least"} else "up to about" if bounds == {"at most"} else "about"
        needs = f"{duration(self.seconds)}, {size(self.memory_bytes)} of memory and {size(self.disk_bytes)} of disk"
        whole = "The rest of this study" if (stages["state"] == CURRENT).any() else "This study"
        missing = f", without {_listed(self.not_forecast)}, for which there is no forecast" * bool(self.not_forecast)
        return f"{whole} will need {how} {needs} here{missing}."


def _figures(row: Row) -> list[str]:
    if row["state"] == CURRENT:
        return [""] * 4
    memory = size(row["memory_bytes"]) if row["memory_bytes"] > 0 else ""
    if pd.isna(row["seconds"]):
        return ["not forecast", "", memory and f"at least {memory}", ""]
    time = f"{row['bound']} {duration(row['seconds'])}".strip()
    return [time, duration(row["cpu_seconds"]), memory, size(row["disk_bytes"])]


def _listed(names: list[str], most: int = 4) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more stages"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1] if shown else ""]))
