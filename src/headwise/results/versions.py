"""The versions that a result was made with."""

import platform
from importlib.metadata import version

from headwise import __version__


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "transformers", "rouge-score")}
    return {"headwise": __version__, "python": platform.python_version(), **libraries}
