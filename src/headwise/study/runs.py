"""A study's settings, its runs, and where their outputs lie. Paths are relative to the study's folder."""

from dataclasses import dataclass
from pathlib import Path

from headwise.config import Decoding, Loading
from headwise.errors import HeadwiseError
from headwise.study.params import Params, load_params
from headwise.study.revisions import use_revisions

CORPUS = Path("data")
RUNS_IN_BAR = 3  # With more runs, only the study's page links to each.


@dataclass(frozen=True)
class Run:
    """A run is one model trained from one seed, or a pretrained model as it is."""

    name: str
    model: str
    seed: int | None
    checkpoint: str
    decoding: Decoding
    articles: int
    loading: Loading = Loading()


class Study:
    """The study in the working directory."""

    def __init__(self, params: Params | None = None) -> None:
        self.params = params or load_params()
        use_revisions()
        self.out = Path("out") / self.params.profile
        self.splits, self.taggers, self.tags = self.out / "splits", self.out / "taggers", self.out / "tags"
        self.comparison, self.validation = self.out / "comparison", self.out / "validation"
        self.faithfulness, self.explanations = self.out / "faithfulness", self.out / "explanations"

    def fingerprint(self, name: str) -> Path:
        return self.out / "fingerprints" / f"{name}.txt"

    def model_folder(self, run: str) -> Path:
        return self.out / "models" / run

    def audit_folder(self, run: str) -> Path:
        return self.out / "audits" / run

    def intervention_folder(self, run: str) -> Path:
        return self.out / "interventions" / run

    def timeline_folder(self, model: str) -> Path:
        return self.out / "timelines" / model

    @property
    def timelined(self) -> list[str]:
        """The models that keep checkpoints for a timeline."""
        return [name for name, model in self.params.models.items() if model.training.keep_every and self.params.seeds]

    @property
    def runs(self) -> list[Run]:
        """They come from the settings and not from the disk, where a removed seed's outputs stay."""
        tested = self.params.corpus.test_articles
        trained = [
            Run(
                f"{name}-{seed}",
                name,
                seed,
                self.model_folder(f"{name}-{seed}").as_posix(),
                model.decoding,
                tested,
                Loading(device=model.device, dtype=model.dtype),  # Its folder has its prompt and its tokenizer.
            )
            for name, model in self.params.models.items()
            for seed in self.params.seeds
        ]
        return trained + [
            Run(
                name, name, None, model.checkpoint, model.decoding, min(tested, model.articles or tested), model.loading
            )
            for name, model in self.params.pretrained.items()
        ]

    def run(self, name: str) -> Run:
        for run in self.runs:
            if run.name == name:
                return run
        raise HeadwiseError(f"params.yaml has no run {name}. Its runs: {', '.join(run.name for run in self.runs)}.")

    def pages(self, own: str, run: Run | None = None, model: str | None = None) -> dict[str, Path | None]:
        """Give by their labels the pages to which the page `own` links. It is about a run, a model or the study."""
        if run:
            model = run.model
            folders = {"Audit": self.audit_folder(run.name), "Interventions": self.intervention_folder(run.name)}
        else:
            names = [each.name for each in self.runs if model in (None, each.model)]
            folders = {}
            for name in names if len(names) <= RUNS_IN_BAR else ():
                folders[f"Audit of {name}"] = self.audit_folder(name)
                folders[f"Interventions on {name}"] = self.intervention_folder(name)
        for name in self.timelined:
            if model in (None, name):
                folders["Timeline" if model else f"Timeline of {name}"] = self.timeline_folder(name)
        folders = {"Study": self.out, **folders, "Comparison": self.comparison}
        return {label: folder / "report.html" for label, folder in folders.items()} | {own: None}
