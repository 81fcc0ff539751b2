"""What each stage depends on beyond DVC's sight: its code, and files that params.yaml names.

Headwise lies in src/ in its own repository and in site-packages in a study, so dvc.yaml cannot name its modules.
Each stage depends instead on a list of digests, which is written anew before every run.
"""

import hashlib
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from headwise.config import Params, TaggerTraining, TrainedModel
from headwise.config.models import AFTER_TRAINING
from headwise.errors import HeadwiseError
from headwise.files import digest, digest_path, read_json, write_json
from headwise.study.checkpoints import check_checkpoints, files_of
from headwise.study.classes import CLASSES, classes_fingerprint
from headwise.study.digests.kept import SAME_RESULTS, SHIPPED_SCRIPTS, released_list
from headwise.study.digests.modules import file_digest, imported_modules
from headwise.study.digests.normal_form import NormalForm
from headwise.study.digests.parts import PARTS, reach
from headwise.study.digests.source import PACKAGE, SourceFile, Sources
from headwise.study.placeholders import remove_placeholders
from headwise.study.runs import Study

STAGES = "prepare train_taggers tag train audit intervene timeline check_summaries compare report".split()

Entries = dict[str, str]  # digests, by what they are of
_sources = cache(Sources)


def fingerprint_file(study: Study, stage: str) -> Path:
    return study.out / "fingerprints" / f"{stage}.txt"


def write_fingerprints(study: Study, scripts: Path) -> None:
    params = study.params
    remove_placeholders(study.out.parent)
    check_checkpoints(params, scripts.resolve().with_name("dvc.yaml"))
    code = _code_of_stages(scripts, memo=study.out.with_name(".code.json"))
    lists = {stage: entries | _named_files(params, stage) for stage, entries in code.items()}
    for stage in ("audit", "intervene"):
        lists[stage] = lists.get(stage, {}) | classes_fingerprint(params)
    lists["report"]["publish"] = digest(params.publish, params.publish_tables)
    # dvc.yaml cannot name a key that may be missing, such as `architecture`, `checkpoint` or `interventions`.
    for name, model in params.models.items():
        origin = model.model_dump(exclude={"training", *AFTER_TRAINING})
        lists[f"models/{name}"] = {"settings": digest(origin)} | _on_disk(*files_of(model)) | model_code(model)
        lists[f"running/{name}"] = _running(model)
        if model.needs_tags:
            tagging = digest(params.tagging.model_dump(), lists["train_taggers"], _released(params, scripts / "tag.py"))
            lists[f"models/{name}"]["tagging"] = tagging
    for name, given in params.pretrained.items():
        lists[f"pretrained/{name}"] = {"settings": digest(given.checkpoint)} | _on_disk(*files_of(given))
    for name in (*params.models, *params.pretrained):
        lists[f"interventions/{name}"] = {"settings": digest(params.interventions.of(name).model_dump())}
        lists[f"interventions/{name}"] |= lists.get(f"running/{name}", {})
    if "timeline" in lists:
        kept = {name: _running(model) for name, model in params.models.items() if model.training.keep_every}
        lists["timeline"]["settings"] = digest(params.timeline.model_dump(), kept)
        (study.out / "models").mkdir(parents=True, exist_ok=True)  # that stage depends on it, even if none is trained
    if "check_summaries" in lists:
        lists["check_summaries"]["settings"] = digest(params.faithfulness.model_dump(), params.explain.model_dump())
    elif params.faithfulness.articles or params.explain.ids:
        raise HeadwiseError(
            "This study has no stage for faithfulness or explain. Run `headwise init --update .` first."
        )
    for name, entries in lists.items():
        target = fingerprint_file(study, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(_text(entries), encoding="utf-8")


def _running(model: TrainedModel) -> Entries:
    """The settings that change a trained model's audit, and not its weights."""
    return {"device and dtype": digest(model.device, model.dtype)}


def model_code(model: TrainedModel) -> Entries:
    """The parts of the code that only some models' weights depend on."""
    taught = any(each.teacher for each in model.training.supervision)
    used = {"fine-tuning": model.checkpoint, "lora": model.lora, "teacher": taught, "tags": model.needs_tags}
    return {name: found for part in used if used[part] for name, found in _changed(part).items()}


def released_digest(study: Study, script: Path) -> str:
    """That of the list which release 0.3.0 would write for a stage of this study."""
    return hashlib.sha256(_text(_released(study.params, script)).encode()).hexdigest()


def digest_without_classes(study: Study, stage: str) -> str:
    """That of a stage's list. A sweep measures no class of the user's, so it outlasts a change to them."""
    lines = fingerprint_file(study, stage).read_bytes().splitlines(keepends=True)
    return hashlib.sha256(b"".join(line for line in lines if line.split()[1:] != [CLASSES.encode()])).hexdigest()


def script_digest(script: Path) -> str:
    return digest(NormalForm(SourceFile(script).tree).form)[:16]


@cache
def part_digest(part: str) -> str:
    return reach(part, _sources()).digest()[:16]


def _code_of_stages(scripts: Path, memo: Path) -> dict[str, Entries]:
    """Parsing takes seconds, so the answer is kept until a byte of the package or of a script changes."""
    found = [script for stage in STAGES if (script := scripts / f"{stage}.py").is_file()]  # an older study has fewer
    files = [file for file in sorted(PACKAGE.rglob("*")) if "__pycache__" not in file.parts and file.is_file()]
    key = digest(sys.version, [(str(file), digest_path(file)) for file in (*found, *files)])
    with suppress(HeadwiseError, KeyError, TypeError):
        return dict(read_json(memo)[key])
    code = {script.stem: _stage_code(script) for script in found}
    memo.parent.mkdir(parents=True, exist_ok=True)
    write_json(memo, {key: code})
    return code


def _stage_code(script: Path) -> Entries:
    """The stages that lead to weights depend on definitions, and the others on whole modules."""
    if script.stem not in PARTS:
        return imported_modules(script, _sources())
    return (_changed(script.stem) or released_list(script.stem)) | _script(script)


def _changed(part: str) -> Entries:
    """Nothing, as long as the part gives what it gave in release 0.3.0."""
    return {} if part_digest(part) == SAME_RESULTS.get(part) else {f"{part} code": part_digest(part)}


def _script(script: Path) -> Entries:
    shipped = script_digest(script) in SHIPPED_SCRIPTS[script.stem]
    return {script.name: released_list(script.stem)[script.name] if shipped else file_digest(SourceFile(script))}


def _released(params: Params, script: Path) -> Entries:
    return released_list(script.stem) | _script(script) | _named_files(params, script.stem)


def _text(entries: Entries) -> str:
    return "".join(f"{entries[key][:16]}  {key}\n" for key in sorted(entries))


def _named_files(params: Params, stage: str) -> Entries:
    if stage == "train_taggers":
        return _on_disk(*_labelled_files(params))
    return _on_disk(params.tagging.pos, params.tagging.ner) if stage == "tag" else {}


def _on_disk(*names: object) -> dict[str, str]:
    return {name: digest_path(Path(name)) for name in names if isinstance(name, str) and Path(name).exists()}


def _labelled_files(params: Params) -> list[object]:
    halves = (half for half in (params.tagging.pos, params.tagging.ner) if isinstance(half, TaggerTraining))
    files = [file for half in halves for file in (*half.train, *half.validation)]
    if missing := [file for file in files if not Path(file).is_file()]:
        raise HeadwiseError(
            f"params.yaml trains a tagger on {missing[0]}, which does not exist. The demo's labelled sentences come "
            "with the demo corpus. For your own corpus run `headwise use small`, or name other taggers under tagging."
        )
    return [*files]
