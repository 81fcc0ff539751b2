"""The phases of one step, in one process. The launcher starts it, and it notes each phase that it finishes."""

import argparse
import json
import platform
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpu
import pandas as pd
import torch
import transformers

from gpu_kit import evaluation, token_ids
from gpu_kit.launcher import CHECKS, note_phase
from gpu_kit.plan import PLAN_FILE, TRAINING_FOLDER, Plan, read_rows
from gpu_kit.training import DeviceCorpus, train
from headwise.allocator import keep_freed_memory
from headwise.config import Loading
from headwise.console import say, without_weight_bars
from headwise.errors import HeadwiseError
from headwise.files import read_json, write_json
from headwise.models.devices import chosen_device
from headwise.models.loading import load_model
from headwise.models.word.vocabulary import Vocabulary
from headwise.tables import write_csv
from headwise.training.setup import build_model


@dataclass(frozen=True)
class Step:
    """`checks` is a trial of a seed's step: the same model and batches, for a few seconds and on a few articles."""

    name: str
    kit: Path
    plan: Plan
    deadline: float
    train_seconds: float | None
    cautious: list[str]  # the phases that are to take their slower, plainer way

    @property
    def folder(self) -> Path:
        return self.kit / "steps" / self.name

    def training(self) -> str:
        plan, recipe, trial = self.plan, self.plan.recipe, self.name == CHECKS
        seed = plan.seeds[0] if trial else int(self.name.removeprefix("seed-"))
        device, vocabulary = torch.device(chosen_device(None)), Vocabulary.load(self.kit)
        limits = plan.max_words, recipe.max_summary_words
        parts = [file.read_bytes() for file in sorted((self.kit / TRAINING_FOLDER).iterdir())]
        held_out = token_ids.encode(
            read_rows(self.kit, "validation")[: recipe.validation_articles], vocabulary, *limits
        )
        corpus, validation = (DeviceCorpus(token_ids.decode(each, *limits), device) for each in (parts, [held_out]))
        torch.manual_seed(seed)
        summarizer = build_model(plan.architecture, vocabulary, max_words=plan.max_words)
        if plain := "training" in self.cautious:
            torch.backends.cuda.enable_cudnn_sdp(False)  # the newest of the attention kernels
        trained = train(
            summarizer.model.to(device),
            corpus,
            validation,
            recipe,
            seed=seed,
            seconds=self.train_seconds or (recipe.trial_seconds if trial else recipe.train_seconds),
            deadline=self.deadline - (0 if trial else recipe.reserve_seconds),
            compiled=device.type == "cuda" and not plain,
        )
        self._write("speed", pd.DataFrame([_machine() | trained.speed]))
        self._write("curves", pd.DataFrame(trained.curve))
        shutil.rmtree(self.folder / "model", ignore_errors=True)
        summarizer.save(self.folder / "model")
        return f"{_rate(trained.speed)}, for {trained.curve[-1]['epochs']:.1f} epochs"

    def decoding(self) -> str:
        summarizer, test = load_model(self.folder / "model"), self._rows("test")
        validation = self._rows("validation")[: self.plan.recipe.search_articles]
        chosen, searches = evaluation.choose_search(summarizer, validation, self.plan)
        written = {"profile": evaluation.summarize(summarizer, test, self.plan, self.plan.decoding)}
        if chosen != self.plan.decoding:
            written["chosen"] = evaluation.summarize(summarizer, test, self.plan, chosen)
        write_json(self.folder / "summaries.json", written["profile"])
        self._write("searches", searches)
        self._write("rouge", table := evaluation.rouge_table(written, test, self.plan.analysis.resamples))
        figures = {"the lead": table["lead"][:3]}
        figures |= {f"the {name} search": rows["model"] for name, rows in table.groupby("search", sort=False)}
        found = (f"{name} {' / '.join(f'{value:.1f}' for value in values)}" for name, values in figures.items())
        return f"ROUGE-1 / -2 / -Lsum on {len(test):,} articles: {'; '.join(found)}"

    def audit(self) -> str:
        summarizer = load_model(self.folder / "model", Loading(device="cpu" if "audit" in self.cautious else None))
        summaries = read_json(self.folder / "summaries.json")
        audit = evaluation.audit(summarizer, self._rows("test"), summaries, self.plan, self.folder / "audit")
        taggers = {f"{task}_tagger": self.plan.taggers[task] for task in ("pos", "ner")}
        self._write("heads", audit.heads.assign(**taggers))
        if audit.positions is not None:
            self._write("positions", audit.positions)
        roles = int(audit.heads["role"].fillna("").astype(bool).sum())
        where = f"{len(summaries):,} articles ({summarizer.model.device})"
        return f"{roles} of {len(audit.heads)} heads have a role, on {where}"

    def benchmark(self) -> str:
        """Headwise's Trainer, as a study runs it."""
        speed = {"loop": "Trainer", **gpu.benchmark(False, None, self.plan.architecture)}
        own = pd.read_csv(self.folder / "tables/speed.csv").query("loop == 'kit'")
        self._write("speed", pd.concat([own, pd.DataFrame([_machine() | speed])]))
        return f"under Trainer, {_rate(speed)}"

    def _rows(self, split: str) -> list[dict[str, Any]]:
        return read_rows(self.kit, split)[: self.plan.recipe.trial_articles if self.name == CHECKS else None]

    def _write(self, name: str, table: pd.DataFrame) -> None:
        write_csv(table, partial := self.folder / f"{name}.partial")
        partial.replace(self.folder / "tables" / f"{name}.csv")


def _machine() -> dict[str, str]:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    versions = {"python": platform.python_version(), "torch": torch.__version__}
    return {"device": device, **versions, "transformers": transformers.__version__}


def _rate(speed: dict[str, Any]) -> str:
    share = f"{speed['share_of_matrix_rate']:.1%} of the matrix rate of {speed['matrix_tflops']:.3g} TFLOP/s"
    return f"{speed['articles_per_second']:,.0f} articles a second, {share}" + ", compiled" * speed["compiled"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", type=json.loads, help="the fields of a Step")
    parser.add_argument("phases", nargs="+")
    options = parser.parse_args()
    keep_freed_memory()
    step = Step(kit=Path.cwd(), plan=Plan.model_validate_json(Path(PLAN_FILE).read_text()), **options.step)
    for phase in options.phases:
        say(f"{step.name}: {phase}")
        started = time.time()
        try:
            with without_weight_bars():
                answer = getattr(step, phase)()
        except HeadwiseError as error:
            sys.exit(str(error))
        note_phase(step.folder, phase, "done", time.time() - started, answer)


if __name__ == "__main__":
    main()
