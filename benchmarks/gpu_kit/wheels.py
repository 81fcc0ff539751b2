"""The packages that the GPU host lacks, in the versions that are installed here."""

import subprocess
import sys
from collections.abc import Collection
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from headwise.errors import HeadwiseError

# What the tests, training, decoding and the audit import. The rehearsal fails if one is missing.
NEEDED = """accelerate chardet entmax filelock hypothesis jaxtyping jinja2 json-stream langdetect matplotlib nltk
numpy pandas platformdirs pyarrow pydantic pytest pyyaml regex rich rouge-score ruamel.yaml safetensors scikit-learn
scipy segtok statsmodels torch transformers typer""".split()
PLATFORM = "x86_64-manylinux_2_28"


def host_packages(file: Path) -> set[str]:
    """The names in a list such as `pip freeze` writes."""
    lines = (line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines())
    try:
        names = {canonicalize_name(Requirement(line).name) for line in lines if line and line[0] not in "#-"}
    except ValueError as error:
        raise HeadwiseError(f"{file} is not a list as `pip freeze` writes it: {error}") from None
    if "torch" not in names:
        raise HeadwiseError(f"{file} does not list torch, which is too large to carry.")
    return {*names}


def missing_from(host: Collection[str]) -> list[str]:
    """As `name==version`, with whatever these need in turn. What a package of the host needs, the host has."""
    found: dict[str, str] = {}
    waiting = list(NEEDED)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in host and name not in found:
            found[name] = (installed := distribution(name)).version
            needs = map(Requirement, installed.requires or ())
            waiting += [each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})]
    return sorted(f"{name}=={version}" for name, version in found.items())


def unpack_wheels(packages: list[str], python: str, folder: Path) -> None:
    """Unpacked, so that the host needs no installer. uv builds those that are published only as source."""
    folder.mkdir()
    target = ["--target", str(folder), "--python", sys.executable, "--python-version", python]
    command = ["pip", "install", "--quiet", "--no-config", "--no-deps", "--python-platform", PLATFORM, *target]
    if packages and subprocess.run([sys.executable, "-m", "uv", *command, *packages]).returncode:
        raise HeadwiseError(f"The wheels for Python {python} could not be fetched: see uv's message above.")
