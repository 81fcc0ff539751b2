"""From the command's --head, --to and --from to what is steered."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.audit.folder import Audit
from headwise.jobs.intervene.choice import roles_by_head
from headwise.jobs.intervene.inputs import InterventionInputs
from headwise.jobs.prompt_columns import with_columns
from headwise.jobs.steer.choice import Steering, entity_class
from headwise.jobs.steer.intervention import SteerJob
from headwise.jobs.steer.steering import word_class
from headwise.metrics.roles import class_role
from headwise.tagging.classes.definitions import ClassSources, WordClass, class_columns, load_classes
from headwise.tagging.tagset import ENTITY_CLASSES


def classes(to: str | None, source: str | None, own: Sequence[WordClass] = ()) -> tuple[str | None, str | None]:
    if source is not None and source.upper() not in ENTITY_CLASSES:
        raise HeadwiseError(f"--from takes an entity class: {', '.join(ENTITY_CLASSES)}. Found {source!r}.")
    return None if to is None else word_class(to, own), source and source.upper()


def targets(
    to: str | None, source: str | None, files: ClassSources, audit: Path | None
) -> tuple[str | None, str | None, list[WordClass]]:
    """As `classes`, and the user's class if `to` is one. That of `files` comes before the audit's of the same name."""
    given = load_classes(files)
    if given and to is None:
        if len(given) > 1:
            raise HeadwiseError(f"Say with --to which class to steer onto: {', '.join(each.name for each in given)}.")
        to = given[0].name
    known = {each.name: each for each in (*(Audit(audit).word_classes if audit else ()), *given)}
    to, source = classes(to, source, list(known.values()))
    return to, source, [each for each in known.values() if class_role(each.name) == to]


def with_class(options: Mapping[str, Any], own: Sequence[WordClass]) -> dict[str, Any]:
    """The command's options, with the class's column to be read, and without taggers if there are to be none."""
    found = {**options, "reading": with_columns(options["reading"], class_columns(own))}
    if options["taggers"] != "none":
        return found
    if not own or options["source"] or options["pos_tagger"] or options["ner_tagger"]:
        raise HeadwiseError("--taggers none goes with --to a class of your own, and without --from or a tagger.")
    return {key: value for key, value in found.items() if key not in ("taggers", "pos_tagger", "ner_tagger")}


def steerings(inputs: InterventionInputs, named: Sequence[Head], to: str | None, source: str | None) -> list[Steering]:
    job = inputs.planned(SteerJob)
    planned = {each.head: each.to for each in job.steerings} if job else {}
    roles = roles_by_head(inputs.conditions.audit.live_heads) if inputs.conditions.audit else {}
    steerings = []
    for head in inputs.heads(named, list(planned)):
        target = to or planned.get(head, inputs.conditions.settings.steer_to)
        own = entity_class(roles.get(head, ()))
        if source == target:
            raise HeadwiseError(f"{head} would be steered from {source} to {target}. Change --from or --to.")
        steerings.append(Steering(head, target, source or (own if own != target else None)))
    return steerings
