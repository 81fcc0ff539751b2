"""An intervention is found through its folder alone, and the plan of release 0.3.0 still leads to the same jobs."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import headwise
from headwise.corpus.records import Record
from headwise.heads.head import Head
from headwise.jobs.ablate.intervention import AblateJob
from headwise.jobs.attack.intervention import AttackJob
from headwise.jobs.importance.intervention import ImportanceJob
from headwise.jobs.intervene.job import intervention_jobs
from headwise.jobs.intervene.run import InterventionOptions, InterventionPlan, run_interventions

JOBS = Path(headwise.__file__).with_name("jobs")


def test_each_declaration_fits_its_folder_and_has_its_own_tables():
    jobs = intervention_jobs()
    assert [job.NAME for job in jobs][:4] == ["ablate", "attack", "steer", "importance"]
    for job in jobs:
        assert job.__module__ == f"headwise.jobs.{job.NAME}.intervention"
        assert (JOBS / job.NAME / "templates/section.html").is_file()
        assert set(job.PUBLISHED) <= set(job.TABLES)
        assert not any("summary" in job.TABLES[name].texts for name in job.PUBLISHED)
    tables = [name for job in jobs for name in job.TABLES]
    assert len(tables) == len(set(tables))


def test_the_shared_code_imports_no_intervention():
    shared = "".join(file.read_text() for file in (JOBS / "intervene").glob("*.py"))
    assert [job.NAME for job in intervention_jobs() if f"headwise.jobs.{job.NAME}" in shared] == []


def test_the_declarations_import_neither_torch_nor_matplotlib():
    code = "import sys, headwise.jobs.intervene.job as job; job.intervention_jobs(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "headwise.jobs.attack.intervention" in modules
    assert {"torch", "matplotlib", "transformers"}.isdisjoint(modules)


def test_a_released_plan_gives_its_jobs():
    head, plan = Head("cross", 0, 1), import_module("headwise.workflows.intervening.run").Plan
    jobs = plan(ablate=[head], decoded_articles=3, attack=[[head]], attack_articles=2, importance=True).jobs
    assert jobs == [AblateJob([head], decoded_articles=3), AttackJob([[head]], articles=2), ImportanceJob(articles=3)]


@pytest.mark.parametrize(
    ("jobs", "message"),
    [([AblateJob(every_head=True)], "summary.*2,001 characters"), ([ImportanceJob(), ImportanceJob(1)], "job once")],
)
def test_an_overlong_reference_or_a_repeated_job_is_refused_before_any_work(checkpoints, tmp_path, jobs, message):
    records = [Record("1", "A cat sat.", "A cat."), Record("2", "A dog sat.", "x" * 2001)]
    model = headwise.load(checkpoints["copy"])
    with pytest.raises(headwise.HeadwiseError, match=message):
        run_interventions(model, records, InterventionPlan(jobs), tmp_path / "out", InterventionOptions(), {})
    assert not list(tmp_path.iterdir())  # not even a stopped run's work
