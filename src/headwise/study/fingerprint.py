"""The first stage. It checks the settings, and lists what each stage depends on beyond DVC's sight.

Headwise lies in src/ in its own repository and in site-packages in a study, so dvc.yaml cannot name its modules.
Each stage depends instead on its fingerprint, a list of digests that is written anew before every run. A costly stage
has a declared version there. The others have a digest of the whole package, so any upgrade repeats them.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from headwise.config import PretrainedModel, TaggerTraining, TrainedModel
from headwise.config.models import AFTER_TRAINING
from headwise.console import say
from headwise.corpus.cells import folded
from headwise.corpus.options import AS_LIST
from headwise.corpus.store import imported_columns
from headwise.errors import HeadwiseError
from headwise.files import digest, digest_path, read_json
from headwise.metrics.class_scores import check_class_names
from headwise.metrics.roles import class_named, own_class
from headwise.models.checkpoint_files import TRAINING_FILE, pinned
from headwise.models.prompts import prompt_columns, with_files_read
from headwise.models.retraining import why_train_again
from headwise.study.params import Params
from headwise.study.revisions import pin
from headwise.study.runs import CORPUS, Study
from headwise.study.versions import COSTLY_STAGES, model_version, script_digest, stage_version
from headwise.study.workspace import remove_placeholders
from headwise.tagging.classes.definitions import load_classes
from headwise.tagging.loading import LEXICON

STAGES = "prepare train_taggers tag train audit intervene timeline check_summaries compare report".split()
PACKAGE = Path(__file__).parents[1]

Entries = dict[str, str]  # Digests, by the name of what they stand for.
_TRAINED_AGAIN = {"trained again": "1"}


def write_fingerprints(study: Study, scripts: Path) -> None:
    params = study.params
    remove_placeholders(study.out.parent)
    _check_checkpoints(params, scripts.resolve().with_name("dvc.yaml"))
    pin(_hub_names(study))
    lists = {stage: entries | _named_files(params, stage) for stage, entries in _code_of_stages(scripts).items()}
    classes = _classes(params)
    for stage in ("audit", "intervene"):
        lists[stage] = lists.get(stage, {}) | classes
    lists["report"]["publish"] = digest(params.publish, params.publish_tables)
    # dvc.yaml cannot name a key that may be missing, such as `architecture`, `checkpoint` or `interventions`.
    for name, model in params.models.items():
        origin = model.model_dump(exclude={"training", *AFTER_TRAINING})
        lists[f"models/{name}"] = {"settings": digest(origin)} | _on_disk(*files_of(model)) | model_version(model)
        lists[f"running/{name}"] = _running(model)
        if model.needs_tags:
            tagger = stage_version(scripts / "tag.py") | _named_files(params, "tag")
            lists[f"models/{name}"]["tagging"] = digest(params.tagging.model_dump(), lists["train_taggers"], tagger)
        lists[f"models/{name}"] |= _new_revisions(study, name, lists[f"models/{name}"])
        if model.checkpoint and _replaces_faulty_weights(study, name, lists[f"models/{name}"]):
            lists[f"models/{name}"] |= _TRAINED_AGAIN
    for name, given in params.pretrained.items():
        lists[f"pretrained/{name}"] = {"settings": digest(given.checkpoint)} | _on_disk(*files_of(given))
        lists[f"pretrained/{name}"] |= _revisions(*files_of(given))
    if "tag" in lists:
        lists["tag"] |= _revisions(params.tagging.pos, params.tagging.ner)
    for name in (*params.models, *params.pretrained):
        lists[f"interventions/{name}"] = {"settings": digest(params.interventions.of(name).model_dump())}
        lists[f"interventions/{name}"] |= lists.get(f"running/{name}", {})
    if "timeline" in lists:
        kept = {name: _running(model) for name, model in params.models.items() if model.training.keep_every}
        lists["timeline"]["settings"] = digest(params.timeline.model_dump(), kept)
        (study.out / "models").mkdir(parents=True, exist_ok=True)  # The stage depends on it, even if none is trained.
    if "check_summaries" in lists:
        lists["check_summaries"]["settings"] = digest(params.faithfulness.model_dump(), params.explain.model_dump())
    elif params.faithfulness.articles or params.explain.ids:
        raise HeadwiseError(
            "This study has no stage for faithfulness or explain. Run `headwise init --update .` first."
        )
    for name, entries in lists.items():
        target = study.fingerprint(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(_text(entries), encoding="utf-8")


def _running(model: TrainedModel) -> Entries:
    """Digest the settings that change a trained model's audit, and not its weights."""
    return {"device and dtype": digest(model.device, model.dtype)}


def _replaces_faulty_weights(study: Study, model: str, entries: Entries) -> bool:
    """Whether a seed's stored weights are known to be wrong, or were so until DVC trained them again."""
    for run in (run for run in study.runs if run.model == model):
        if fault := why_train_again(run.checkpoint):
            say(f"{model} will be trained again. {run.name} {fault}.")
            return True
    return _is_recorded(entries | _TRAINED_AGAIN)


def _hub_names(study: Study) -> dict[str, str | None]:
    """Name the hub repositories that the study reads, each with any commit from which it has trained already."""
    params = study.params
    models: list[TrainedModel | PretrainedModel] = [*params.models.values(), *params.pretrained.values()]
    names = [params.tagging.pos, params.tagging.ner, *(name for model in models for name in files_of(model))]
    used = {params.models[name].checkpoint: _base_revision(study, name) for name in params.models}
    return {
        name: used.get(name) for name in names if isinstance(name, str) and name != LEXICON and not Path(name).exists()
    }


def _base_revision(study: Study, model: str) -> str | None:
    """Give the commit from which all of a model's stored seeds were trained, if there is one."""
    records = (Path(run.checkpoint, TRAINING_FILE) for run in study.runs if run.model == model)
    commits = {read_json(file).get("base_revision") for file in records if file.is_file()}
    return commits.pop() if len(commits) == 1 else None


def _revisions(*names: object) -> Entries:
    return {f"revision of {name}": digest(pinned[name]) for name in names if isinstance(name, str) and name in pinned}


def _new_revisions(study: Study, name: str, entries: Entries) -> Entries:
    """A model that was trained before its base was pinned, from that very commit, keeps the fingerprint that it had."""
    model = study.params.models[name]
    if _base_revision(study, name) == pinned.get(str(model.checkpoint)) and _is_recorded(entries):
        return {}
    return _revisions(*files_of(model))


def _is_recorded(entries: Entries) -> bool:
    """Whether DVC has run a stage with this fingerprint."""
    recorded = hashlib.md5(_text(entries).encode(), usedforsecurity=False).hexdigest()
    return (lock := Path("dvc.lock")).is_file() and recorded in lock.read_text(encoding="utf-8")


def _code_of_stages(scripts: Path) -> dict[str, Entries]:
    files = [file for file in PACKAGE.rglob("*") if "__pycache__" not in file.parts and file.is_file()]
    package = digest({file.relative_to(PACKAGE).as_posix(): digest_path(file) for file in files})
    present = [script for stage in STAGES if (script := scripts / f"{stage}.py").is_file()]
    return {
        script.stem: stage_version(script)
        if script.stem in COSTLY_STAGES
        else {"headwise": package, script.name: script_digest(script)}
        for script in present
    }


def _text(entries: Entries) -> str:
    return "".join(f"{entries[key][:16]}  {key}\n" for key in sorted(entries))


def _named_files(params: Params, stage: str) -> Entries:
    if stage == "train_taggers":
        return _on_disk(*_labelled_files(params))
    return _on_disk(params.tagging.pos, params.tagging.ner) if stage == "tag" else {}


def _on_disk(*names: object) -> Entries:
    return {name: digest_path(Path(name)) for name in names if isinstance(name, str) and Path(name).exists()}


def _labelled_files(params: Params) -> list[str]:
    halves = (half for half in (params.tagging.pos, params.tagging.ner) if isinstance(half, TaggerTraining))
    files = [file for half in halves for file in (*half.train, *half.validation)]
    if missing := [file for file in files if not Path(file).is_file()]:
        raise HeadwiseError(
            f"params.yaml trains a tagger on {missing[0]}, which does not exist. The demo's labelled sentences come "
            "with the demo corpus. For your own corpus run `headwise use small`, or name other taggers under tagging."
        )
    return files


def files_of(model: TrainedModel | PretrainedModel) -> list[str]:
    """Name the files that a model rests on, with the base of an adapter. Any may be a hub name instead."""
    adapter = _beside(model, "adapter_config.json")
    return [*model.files, *filter(None, [adapter.get("base_model_name_or_path")])]


def _check_checkpoints(params: Params, pipeline: Path) -> None:
    """Refuse what would go wrong with the Hugging Face models. `pipeline` is the study's dvc.yaml."""
    models: dict[str, TrainedModel | PretrainedModel] = {**params.models, **params.pretrained}
    for name, model in models.items():
        try:
            _check_prompt(model)
        except HeadwiseError as error:
            raise HeadwiseError(f"params.yaml, the model {name}: {error}") from None
    for name, trained in params.models.items():
        if (trained.device or trained.dtype) and "fingerprints/running/" not in pipeline.read_text(encoding="utf-8"):
            raise HeadwiseError(
                f"This study's dvc.yaml would not notice a change to the device or dtype of {name}. "
                "Run `headwise init --update .` first."
            )
        if trained.checkpoint and not trained.lora and trained.training.data_seed is not None and len(params.seeds) > 1:
            say(
                f"Warning: every seed of {name} starts from the same checkpoint and has the same data_seed, so all "
                "give one model. Leave data_seed out to compare seeds."
            )


def _check_prompt(model: TrainedModel | PretrainedModel) -> None:
    prompt = with_files_read(model.loading).prompt
    if prompt is None:
        prompt = (_beside(model, "training.json").get("loading") or {}).get("prompt")
    named = () if prompt is None else prompt_columns(prompt)
    if missing := [name for name in named if name not in imported_columns(CORPUS)]:
        raise _not_imported(f"the prompt names {{{missing[0]}}}", named)


def _not_imported(what: str, needed: Iterable[str]) -> HeadwiseError:
    options = " ".join(f"--keep-column {name!r}" for name in dict.fromkeys((*imported_columns(CORPUS), *needed)))
    return HeadwiseError(
        f"{what}, and the corpus in {CORPUS}/ was imported without that column. "
        f"Import it again: headwise import SOURCE --replace {options}"
    )


def _beside(model: TrainedModel | PretrainedModel, name: str) -> dict[str, Any]:
    """Read a JSON file of a local checkpoint. Loading the model refuses one that is damaged."""
    values = read_json(file) if model.checkpoint and (file := Path(model.checkpoint) / name).is_file() else {}
    return values if isinstance(values, dict) else {}


def _classes(params: Params) -> Entries:
    """Digest the user's classes with the words of every list. What a later stage would refuse is refused now."""
    classes = load_classes(params.classes)
    check_class_names(each.name for each in classes)
    kept = {folded(name.removesuffix(AS_LIST)) for name in imported_columns(CORPUS)}
    if missing := [each for each in classes if each.column and folded(each.column) not in kept]:
        what = f"The class {missing[0].name!r} names the column {missing[0].column!r}"
        raise _not_imported(what, (f"{each.column}{AS_LIST}" for each in missing))
    for model in (*params.models, *params.pretrained):
        if class_named(to := params.interventions.of(model).steer_to) and not own_class(to, classes):
            raise HeadwiseError(f"params.yaml: steer_to is {to}, and `classes` has no such class.")
    return {"<classes>": digest([(each.name, each.definition()) for each in classes])} if classes else {}
