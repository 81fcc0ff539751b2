"""The built wheel, outside the checkout, started cold. It borrows the libraries of this environment."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.wheel
def test_the_wheel_runs_a_study_and_an_audit(tmp_path, checkpoints):
    def run(*command, cwd=tmp_path):
        environment = os.environ | {"PATH": f"{tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    uv, python = (sys.executable, "-m", "uv"), tmp_path / "env/bin/python"
    run(*uv, "build", "--out-dir", tmp_path, ROOT)  # the source distribution, and the wheel from that
    venv.create(tmp_path / "env")
    (next(tmp_path.glob("env/lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(*uv, "pip", "install", "--python", python, "--no-deps", next(tmp_path.glob("*.whl")))
    assert run(python, "-c", "import headwise; print(headwise.__file__)").startswith(str(tmp_path / "env"))

    study = tmp_path / "study"
    run("headwise", "init", study)
    params = (study / "params.yaml").read_text()
    assert params == (ROOT / "params.yaml").read_text()
    short = re.sub(r"(?m)^( +steps|  test_articles|  articles): \d+", r"\1: 10", params).replace(
        "seeds: [1, 2]", "seeds: [1]"
    )
    (study / "params.yaml").write_text(short)
    assert (study / "sweeps/demo.yaml").is_file()
    run("dvc", "repro", cwd=study)
    assert "Table 1" in (study / "out/demo/report.html").read_text()
    options = ("--limit", "2", "--pos-tagger", "lexicon", "--ner-tagger", study / "out/demo/taggers/ner")
    examples = ("--classes", "negations", "--classes", "numbers")
    run("headwise", "audit", checkpoints["marian"], study / "data", "--out", "audit", *options, *examples)
    assert "class_negation,class_negation_null" in (tmp_path / "audit/heads.csv").read_text()
    assert "function unpack" in (tmp_path / "audit/report.html").read_text()
