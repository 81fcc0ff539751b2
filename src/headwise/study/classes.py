"""A study's own classes of words, which params.yaml names under `classes`."""

from headwise.config import Params
from headwise.corpus.kept_columns import AS_LIST
from headwise.corpus.store import imported_columns
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.jobs.steer.own_classes import own_class
from headwise.metrics.class_scores import check_class_names
from headwise.metrics.roles import class_named
from headwise.study.runs import CORPUS
from headwise.tagging.classes.definitions import WordClass, load_classes

CLASSES = "<classes>"  # in a list of digests, beside the names of modules and files


def classes_fingerprint(params: Params) -> dict[str, str]:
    """For the stages that use the classes, with the words of every list. What they would refuse is refused now."""
    classes = load_classes(params.classes)
    check_class_names(each.name for each in classes)
    _check_columns(classes)
    for model in (*params.models, *params.pretrained):
        if class_named(to := params.interventions.of(model).steer_to) and not own_class(to, classes):
            raise HeadwiseError(f"params.yaml: steer_to is {to}, and `classes` has no such class.")
    return {CLASSES: digest([(each.name, each.definition()) for each in classes])} if classes else {}


def _check_columns(classes: tuple[WordClass, ...]) -> None:
    kept = imported_columns(CORPUS)
    known = {name.removesuffix(AS_LIST).strip().lower() for name in kept}
    if missing := [each for each in classes if each.column and each.column.strip().lower() not in known]:
        names = dict.fromkeys((*kept, *(f"{each.column}{AS_LIST}" for each in missing)))
        raise HeadwiseError(
            f"The class {missing[0].name!r} names the column {missing[0].column!r}, and the corpus in {CORPUS}/ was "
            "imported without it. Import it again: headwise import SOURCE --replace "
            + " ".join(f"--keep-column {name!r}" for name in names)
        )
