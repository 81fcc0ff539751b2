"""The kit for a GPU host, rehearsed on the CPU with only the packages that the host has or the kit carries."""

import io
import json
import sys
import tarfile
import zipfile
from importlib.metadata import packages_distributions

import pack_gpu_kit as packer
import pytest
import tiny
import torch
from gpu import operations_per_article
from gpu_kit import run as kit
from packaging.utils import canonicalize_name
from studies import new_study, read, run
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.study.params import load_params

HOST = packer.host_packages(packer.KIT / "host.txt")
PYTHON = "{}.{}".format(*sys.version_info)


def test_the_kits_model_is_the_papers_but_for_its_first_weights():
    files = packer.KIT / "paper-size.yaml", packer.ROOT / "profiles/paper.yaml"
    short, paper = (load_params(file).models["copy"].architecture for file in files)
    assert short.model_dump(exclude={"residual_scale"}) == paper.model_dump(exclude={"residual_scale"})


def test_an_article_that_needs_icu_is_known():
    records = [Record("a", text, "A summary.") for text in ("Beijing is 北京.", "Café – Москва")]
    assert [*map(packer.needs_icu, records)] == [True, False]


def test_the_count_of_operations_is_torchs_own():
    model = tiny.copy_summarizer(map(str, range(500)), width=64, heads=8, feed_forward=128).model
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        model(torch.full((2, 40), 7), torch.full((2, 9), 7))["loss"].backward()
    assert 0.99 < 2 * operations_per_article(model.config, 40, 9) / counter.get_total_flops() <= 1


def test_the_kit_carries_what_the_host_lacks_and_what_that_needs(tmp_path):
    carried = set(packer.carried(HOST))
    assert carried >= {"pydantic-core", "dvc", "mlflow"} and not carried & {"torch", "numpy", "flair", "headwise"}
    for text, message in (("numpy==2\n", "does not list torch"), ("Package  Version\n", "not a list")):
        (tmp_path / "host.txt").write_text(text)
        with pytest.raises(HeadwiseError, match=message):
            packer.host_packages(tmp_path / "host.txt")


@pytest.mark.wheel
def test_the_wheels_are_those_of_the_hosts_python():
    code = packer.packed_code({"pydantic-core": packer.carried(HOST)["pydantic-core"]}, "3.12")
    with tarfile.open(fileobj=io.BytesIO(code)) as archive:
        assert "site/pydantic_core/_pydantic_core.cpython-312-x86_64-linux-gnu.so" in archive.getnames()


@pytest.mark.system
def test_a_kit_is_filled_to_its_limit_and_runs_the_study_without_its_taggers(request, tmp_path):
    study, out = new_study(request, tmp_path / "study", finished=True), tmp_path / "kit.zip"
    code = packer.packed_code({}, PYTHON)
    assert " 150 of 150 training articles" in packer.pack(study, out, code, PYTHON, 10**7)
    said = packer.pack(study, out, code, PYTHON, limit := out.stat().st_size - 500)
    unpacked = kit.unpack(out, tmp_path / "work")
    count = len((unpacked / "study/data/train.jsonl").read_text().splitlines())
    assert 30 < count < 150 and f" {count} of 150 " in said and out.stat().st_size <= limit

    for module, names in packages_distributions().items():
        if set(map(canonicalize_name, names)) <= packer.UNUSED and module.isidentifier():
            (unpacked / "site" / f"{module}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    assert (unpacked / "site/flair.py").exists()
    run(tmp_path, sys.executable, "kit.zip", "dvc", "repro", "audit", HEADWISE_KIT=str(tmp_path / "work"))
    home, away = (folder / "out/demo/audits/copy-1" for folder in (study, unpacked / "study"))
    tags = [[json.loads(line)["ner"] for line in (folder / "articles.jsonl").open()] for folder in (home, away)]
    assert tags[0] == tags[1] and read(home / "run.json")["taggers"] == read(away / "run.json")["taggers"]

    with pytest.raises(HeadwiseError, match="Raise --megabytes"):
        packer.pack(study, out, code, PYTHON, 5000)
    zipfile.ZipFile(out, "w").close()
    with pytest.raises(HeadwiseError, match="is no kit"):
        packer.pack(study, out, code, PYTHON, 10**7)
