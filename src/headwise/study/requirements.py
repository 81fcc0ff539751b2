"""Writes a study's requirements.txt: Headwise and all that it needs, in the versions that are installed."""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution, distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HEADING = "# All that the study needs, so install it with --no-deps. `headwise init --update .` renews the versions."


def installed_with(names: Iterable[str], without: Collection[str] = ()) -> dict[str, str]:
    """Give the installed version of each package and of all that it needs, but for those that are `without`."""
    versions, seen, waiting = dict[str, str](), set[tuple[str, str]](), [(name, "") for name in names]
    while waiting:
        name, extra = waiting.pop()
        if (name := canonicalize_name(name)) in without or (name, extra) in seen:
            continue
        seen.add((name, extra))
        with suppress(PackageNotFoundError):  # The environment does without it.
            versions[name] = (installed := distribution(name)).version
            for need in map(Requirement, installed.requires or ()):
                if not need.marker or need.marker.evaluate({"extra": extra}):
                    waiting += [(need.name, each) for each in ("", *need.extras)]
    return versions


def requirements(earlier: str = "") -> str:
    """The `earlier` file's other lines are the user's, and stay. A build's label such as +cpu is left out."""
    remotes = [each.name for each in distributions() if each.name.lower().startswith(("dvc-", "dvc_"))]
    pins = {
        name: f"{name}=={version.partition('+')[0]}" for name, version in installed_with(["headwise", *remotes]).items()
    }
    pins["headwise"] = _own_source()
    lines = (line for line in earlier.splitlines() if line != HEADING)
    others = [line for line in lines if canonicalize_name(re.split(r"[^\w.-]", line)[0]) not in pins]
    return "\n".join([HEADING, *sorted(pins.values()), *others, ""])


def _own_source() -> str:
    """Name Headwise by where it was installed from: a commit, a wheel, a folder or else the package index."""
    own = distribution("headwise")
    if not (source := json.loads(own.read_text("direct_url.json") or "{}")):
        return f"headwise=={own.version}"
    if checkout := source.get("vcs_info"):
        url = source["url"].replace("file:///", "file://localhost/")  # An older pip wants a host here.
        return f"headwise @ {checkout['vcs']}+{url}@{checkout['commit_id']}"
    return f"headwise @ {source['url']}"
