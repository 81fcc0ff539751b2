"""The paths and names of earlier releases, which programs and studies' stage scripts still import.

Whoever moves a module or a public name adds a line here. tests/test_released_names.py holds the table to release 0.3.0.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

# Below `headwise`, a module's old path and its new one; or `module:name` for a name that left its module or changed.
MOVED = {
    "analysis.across_seeds": "statistics.across_seeds",
    "analysis.effects": "statistics.effects",
    "analysis.entropy": "statistics.entropy",
    "analysis.examples": "jobs.audit.examples",
    "analysis.heads": "metrics.head_table",
    "analysis.layout": "metrics.layout",
    "analysis.matching": "jobs.compare.matching",
    "analysis.null": "statistics.null",
    "analysis.null:null_metrics": "metrics.families.tags:null_metrics",
    "analysis.positions": "metrics.position_check",
    "analysis.roles": "metrics.roles",
    "analysis.rouge": "metrics.rouge",
    "analysis.row_metrics": "metrics.score_table",
    "analysis.row_metrics:OFFSETS": "metrics.families.offsets:OFFSETS",
    "analysis.row_sample": "jobs.audit.row_sample",
    "analysis.scores": "metrics.score_table",
    "analysis.statistics": "statistics.over_articles",
    "analysis.tag_metrics": "metrics.families.tags",
    "attention.alignment": "heads.alignment",
    "attention.coattention": "models.word.coattention",
    "attention.distributions": "models.word.distributions",
    "attention.dropout": "models.word.dropout",
    "attention.edits": "heads.edits",
    "attention.gates": "models.word.gates",
    "attention.heads": "heads.head",
    "attention.multihead": "models.word.multihead",
    "attention.reading": "heads.recorded",
    "attention.reading:PieceReading": "heads.recorded:PieceAttention",
    "attention.reading:Reading": "heads.recorded:ArticleAttention",
    "attention.registry": "models.word.registry",
    "attention.scores": "models.word.scores",
    "cli.compare": "jobs.compare.command",
    "cli.interventions": "jobs.intervene.command",
    "cli.interventions:ablate": "jobs.ablate.command:ablate",
    "cli.interventions:attack": "jobs.attack.command:attack",
    "cli.interventions:importance": "jobs.importance.command:importance",
    "cli.interventions:steer": "jobs.steer.command:steer",
    "cli.options": "jobs.options",
    "cli.models": "cli.audit",
    "cli.models:rouge": "cli.rouge:rouge",
    "cli.models:summarize": "jobs.summarize.command:summarize",
    "corpus.reading:Reading": "corpus.reading:ReadingLog",
    "corpus.sentences": "text.sentences",
    "corpus.words": "text.words",
    "decoding.beam": "models.word.beam",
    "decoding.penalties": "models.word.penalties",
    "files:check_target": "results.ownership:check_target",
    "files:staged_folder": "results.staging:staged_folder",
    "interventions.ablation": "jobs.ablate.ablation",
    "interventions.attack": "jobs.attack.adversary",
    "interventions.choice": "jobs.intervene.choice",
    "interventions.choice:control_heads": "jobs.steer.choice:control_heads",
    "interventions.choice:entity_class": "jobs.steer.choice:entity_class",
    "interventions.edits": "jobs.attack.edits",
    "interventions.edits:OnePath": "jobs.ablate.edits:OnePath",
    "interventions.edits:Steer": "jobs.steer.edits:Steer",
    "interventions.importance": "jobs.importance.measures",
    "interventions.steering": "jobs.steer.steering",
    "interventions.verdict": "jobs.ablate.verdict",
    "models.copy_summarizer": "models.word.summarizer",
    "models.copy_transformer": "models.word.copy_transformer",
    "models.detokenize": "models.word.detokenize",
    "models.families": "models.hub.families",
    "models.hub_decoding": "models.hub.decoding",
    "models.hub_summarizer": "models.hub.summarizer",
    "models.memory": "models.word.memory",
    "models.objectives": "models.word.objectives",
    "models.pieces": "models.hub.pieces",
    "models.recurrent": "models.word.recurrent",
    "models.vocabulary": "models.word.vocabulary",
    "models.word_model": "models.word.base",
    "ops.fingerprint": "study.fingerprint",
    "ops.launch": "study.launch",
    "ops.stage": "study.stage",
    "ops.study": "study.runs",
    "ops.study_examples": "study.examples",
    "ops.study_models": "study.models",
    "ops.study_tags": "study.tags",
    "ops.sweep.measure": "study.sweep.measure",
    "ops.sweep.plan": "study.sweep.plan",
    "ops.sweep.plan:Plan": "study.sweep.plan:SweepPlan",
    "ops.sweep.plots": "study.sweep.plots",
    "ops.sweep.pruning": "study.sweep.pruning",
    "ops.sweep.results": "study.sweep.results",
    "ops.sweep.runs": "study.sweep.runs",
    "ops.sweep.space": "study.sweep.space",
    "ops.sweep.storage": "study.sweep.storage",
    "ops.sweep.trial": "study.sweep.trial",
    "ops.sweep.worker": "study.sweep.worker",
    "ops.tracking.calls": "study.tracking.calls",
    "ops.tracking.live": "study.tracking.live",
    "ops.tracking.mirror": "study.tracking.mirror",
    "ops.tracking.results": "study.tracking.results",
    "ops.tracking.mirror:HEAD_METRICS": "metrics.registry:HEAD_METRICS",
    "ops.tracking.mirror:WITH_NULL": "metrics.registry:WITH_NULL",
    "ops.tracking.results:HEAD_METRICS": "metrics.registry:HEAD_METRICS",
    "ops.tracking.results:WITH_NULL": "metrics.registry:WITH_NULL",
    "ops.tracking.store": "study.tracking.store",
    "ops.tracking.ui": "study.tracking.ui",
    "ops.validation": "study.validation",
    "ops.workspace": "study.workspace",
    "report.audit_page": "jobs.audit.page",
    "report.caveats": "jobs.audit.caveats",
    "report.comparison_figures": "jobs.compare.figures",
    "report.comparison_page": "jobs.compare.page",
    "report.drawing:Drawn": "report.drawing:CaptionedFigure",
    "report.figures": "jobs.audit.figures",
    "report.findings": "jobs.audit.findings",
    "report.folder": "jobs.audit.folder",
    "report.headline": "jobs.audit.headline",
    "report.intervention_figures": "jobs.intervene.page",
    "report.intervention_folder": "jobs.intervene.folder",
    "report.intervention_folder:Intervened": "jobs.intervene.folder:InterventionResults",
    "report.intervention_page": "jobs.intervene.page",
    "report.pages:tagged_kinds": "jobs.audit.view:tagged_kinds",
    "report.pages:view_of": "jobs.audit.view:view_of",
    "report.published": "study.published",
    "report.result_folder": "results.result_folder",
    "report.study_page": "study.page",
    "report.table": "jobs.audit.table",
    "report.table:latex_table": "jobs.audit.latex:latex_table",
    "report.verdicts": "jobs.intervene.verdicts",
    "report.verdicts:reliance": "jobs.ablate.verdict:reliance",
    "report.verdicts:signed": "report.formatting:signed",
    "report.verdicts:with_interval": "report.formatting:with_interval",
    "training.batches:Course": "training.batches:TrainingSchedule",
    "training.batches:Material": "training.batches:BatchSource",
    "training.callbacks:Watch": "training.callbacks:ProgressCallback",
    "workflows.audit": "jobs.audit.run",
    "workflows.comparing.claims": "jobs.compare.claims",
    "workflows.comparing.entries": "jobs.compare.entries",
    "workflows.comparing.entries:Entry": "jobs.compare.entries:ComparedAudit",
    "workflows.comparing.matches": "jobs.compare.matches",
    "workflows.comparing.run": "jobs.compare.run",
    "workflows.comparing.tables": "jobs.compare.tables",
    "workflows.intervening.ablate": "jobs.ablate.run",
    "workflows.intervening.attack": "jobs.attack.run",
    "workflows.intervening.importance": "jobs.importance.run",
    "workflows.intervening.replay": "jobs.attack.replay",
    "workflows.intervening.request": "jobs.intervene.inputs",
    "workflows.intervening.request:Request": "jobs.intervene.inputs:InterventionInputs",
    "workflows.intervening.request:classes": "jobs.steer.options:classes",
    "workflows.intervening.run": "jobs.intervene.run",
    "workflows.intervening.run:Conditions": "jobs.intervene.run:InterventionOptions",
    "workflows.intervening.run:Plan": "jobs.former_plan:Plan",
    "workflows.intervening.steer": "jobs.steer.run",
    "workflows.intervening.trial": "jobs.intervene.context",
    "workflows.intervening.trial:Outcome": "jobs.intervene.job:JobOutput",
    "workflows.intervening.trial:Trial": "jobs.intervene.context:InterventionContext",
    "workflows.recording": "jobs.audit.recording",
    "workflows.recording:Item": "jobs.audit.recording:AuditedArticle",
    "workflows.score_heads": "jobs.audit.score_heads",
    "workflows.sharing": "jobs.sharing",
    "workflows.sharing:Team": "jobs.sharing:ProcessGroup",
    "workflows.summarize": "jobs.summarize.run",
    "workflows.torchrun": "jobs.torchrun",
    "workflows.versions": "results.versions",
}
# By a class's present name, its methods that became functions of an instance.
MOVED_METHODS = {
    "InterventionInputs": {
        "following_audit": "jobs.former_plan:following_audit",
        "steerings": "jobs.steer.options:steerings",
    },
    "InterventionResults": {
        "attacks": "jobs.attack.tables:attack_means",
        "main_attacks": "jobs.attack.tables:main_attacks",
    },
}
_PACKAGES = ("analysis", "attention", "decoding", "interventions", "ops", "workflows")  # which are gone
_Class = TypeVar("_Class", bound=type)


def former_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module that lost a name. One that has also moved gets it on import by its old path."""
    here = module.removeprefix("headwise.")
    paths = [here, *(old for old, new in MOVED.items() if new == here)]

    def find(name: str) -> Any:
        for path in paths:
            if target := MOVED.get(f"{path}:{name}"):
                return _load(target)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def with_former_methods(cls: _Class) -> _Class:
    """A decorator for a class of `MOVED_METHODS`. A function's module is imported when it is first called."""

    def forwarding(target: str) -> Callable[..., Any]:
        return lambda *arguments, **options: _load(target)(*arguments, **options)

    for name, target in MOVED_METHODS[cls.__name__].items():
        setattr(cls, name, forwarding(target))
    return cls


def _load(target: str) -> Any:
    module, name = target.split(":")
    return getattr(import_module(f"headwise.{module}"), name)


class _OldPaths(MetaPathFinder, Loader):
    """An old path gives the very module that the new one does."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        root, _, old = name.partition(".")
        is_package = old.startswith(_PACKAGES) and any(each.startswith(f"{old}.") for each in MOVED)
        return (
            ModuleSpec(name, self, is_package=is_package)
            if root == "headwise" and (is_package or old in MOVED)
            else None
        )

    def exec_module(self, module: ModuleType) -> None:
        if new := MOVED.get(module.__name__.removeprefix("headwise.")):
            moved = sys.modules[module.__name__] = import_module(f"headwise.{new}")
            vars(moved).setdefault("__getattr__", former_names(moved.__name__))


def answer_old_paths() -> None:
    sys.meta_path.append(_OldPaths())
