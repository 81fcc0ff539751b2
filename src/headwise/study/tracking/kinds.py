"""Opening a result folder of any kind. A kind is a subclass of `ResultFolder` in a job's folder.py."""

from functools import cache
from importlib import import_module
from pathlib import Path

from headwise import jobs
from headwise.errors import HeadwiseError
from headwise.jobs.audit.folder import Audit
from headwise.results.result_folder import ResultFolder
from headwise.study.tracking.folders import read_facts

_PUBLISHED = "headwise.study.published"


def open_folder(folder: Path) -> Audit | ResultFolder:
    """With its tables checked, so that a damaged one is refused before anything is logged."""
    if (holds := read_facts(folder).get("holds")) is None:
        (audit := Audit(folder)).check_roles()
        return audit
    if (kind := _kinds().get(str(holds))) is None:
        raise HeadwiseError(f"{folder} holds {holds}, which this Headwise does not know. Upgrade Headwise.")
    _ = (found := kind(folder)).tables
    return found


def job_of(found: ResultFolder) -> str:
    """The name of the package that defines its kind, such as `faithfulness`."""
    return type(found).__module__.split(".")[-2]


@cache
def _kinds() -> dict[str, type[ResultFolder]]:
    packages = sorted(file.parent.name for path in jobs.__path__ for file in Path(path).glob("*/folder.py"))
    modules = map(import_module, (*(f"headwise.jobs.{name}.folder" for name in packages), _PUBLISHED))
    classes = (value for module in modules for value in vars(module).values() if isinstance(value, type))
    return {kind.WHAT: kind for kind in classes if issubclass(kind, ResultFolder) and hasattr(kind, "WHAT")}
