"""What the study's own store last said it holds. Importing MLflow to ask again takes seconds."""

from contextlib import suppress

from headwise.errors import HeadwiseError
from headwise.files import read_json, write_json
from headwise.study.tracking import store

FILE = store.FOLDER / "current.json"


def remembered_results(profile: str) -> dict[str, str]:
    """The run ids of the current results, or nothing if the database has been written or moved since."""
    with suppress(HeadwiseError, KeyError, TypeError):
        if (memo := read_json(FILE))["state"] == _state(profile):
            return dict(memo["results"])
    return {}


def remember_results(profile: str) -> dict[str, str]:
    """Ask the store. One with a run that has not ended holds nothing current."""
    store.open_experiment(profile)  # which may create the database, or follow a move
    state = _state(profile)  # before asking, so that a write meanwhile outdates the answer
    with store.store_errors(None):
        results = {} if store.has_running_runs(profile) else store.current_results(profile)
        write_json(FILE, {"state": state, "results": results})
    return results


def _state(profile: str) -> list[object]:
    files = sorted(store.FOLDER.resolve().glob(f"{store.DATABASE.name}*"))  # with SQLite's journal, if there is one
    stamps = []
    for file in files:
        with suppress(FileNotFoundError):
            stamps.append([str(file), (found := file.stat()).st_size, found.st_mtime_ns])
    return [profile, stamps]
