"""What release 0.3.0 defined can still be imported from where it was, and takes the arguments that it took."""

import inspect
import pickle
from importlib import import_module
from operator import attrgetter
from pathlib import Path

from headwise.released import MOVED

# A line for each module of that release: its public functions with their parameters, its classes and their methods.
RELEASED = Path(__file__).with_name("fixtures") / "names-0.3.0.txt"
# Hooks on the insides of transformers 4's modules, which no manual page or stage script named.
RETIRED = ("headwise.models.interception", "headwise.models.shared_source")


def fault(module, entry):
    name, _, parameters = entry.rstrip(")").partition("(")
    try:
        found = attrgetter(name)(import_module(module))
    except (ImportError, AttributeError) as error:
        return f"{module}:{name}: {error}"
    wanted = list(filter(None, parameters.split(",")))
    if not wanted or module.startswith("headwise.cli"):  # a command's parameters are its options, in no order
        return None
    now = inspect.signature(found).parameters
    places = [each for each in now if now[each].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD]
    kept = set(wanted) <= set(now) and all(
        old == new or new not in wanted for old, new in zip(wanted, places, strict=False)
    )
    return None if kept else f"{module}:{entry} now takes {list(now)}"


def test_every_released_name_is_where_it_was():
    lines = [line.split() for line in RELEASED.read_text().splitlines() if not line.startswith(RETIRED)]
    faults = [fault(module, entry) for module, *entries in lines for entry in ("__name__", *entries)]
    assert len(faults) > 700
    assert list(filter(None, faults)) == []


def test_an_old_path_gives_the_same_module_and_the_table_has_no_stale_line():
    for old, new in MOVED.items():
        found = [import_module(f"headwise.{path.split(':')[0]}") for path in (old, new)]
        if ":" in old:
            found = [getattr(module, path.split(":")[1]) for module, path in zip(found, (old, new), strict=True)]
        assert found[0] is found[1], old


def test_a_pickle_that_names_an_old_path_loads():
    assert pickle.loads(b"cheadwise.attention.heads\nHead\n(Vcross\nI1\nI7\ntR.") == ("cross", 1, 7)
