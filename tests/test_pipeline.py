"""A tiny study through the real `headwise init`, DVC and MLflow. Each test leaves it up to date."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pages import assert_fits_a_phone
from ruamel.yaml import YAML
from studies import GIT, free_port, mlflow_runs, new_study, read, run, stages

from headwise.study.fingerprint import PACKAGE

pytestmark = pytest.mark.system
PER_RUN = ("train", "audit", "intervene")


def repro(study):
    """The stages that ran, other than the two that always do."""
    return stages(run(study, "dvc", "repro"))


def edit(study, change):
    params = YAML().load(study / "params.yaml")
    change(params)
    YAML().dump(params, study / "params.yaml")


def store(study):
    """MLflow's client and the runs, without their comparison."""
    client, runs = mlflow_runs(study)
    return client, [each for each in runs if each.info.run_name != "comparison"]


@pytest.fixture(scope="module")
def study(tmp_path_factory, demo, checkpoints, flair_taggers, warm_start):
    study = tmp_path_factory.mktemp("studies") / 'it\'s "my" a%20b study?#'
    run(study.parent, "headwise", "init", study.name)
    shutil.copytree(demo, study / "data", dirs_exist_ok=True)

    def shrink(params):
        params["corpus"].update(test_articles=32, validation_articles=4)
        params["models"]["copy"]["training"].update(steps=8, validate_every=4, validation_articles=8)
        params["pretrained"] = {
            "t5": {
                "checkpoint": str(shutil.copytree(checkpoints["t5"], study.parent / 'it\'s "a" $HOME; model')),
                "articles": 3,
            }
        }
        params["tagging"] = {"pos": "lexicon", "ner": flair_taggers["ner_tagger"], "allow_demo_tagger": False}
        params["models"]["copy"]["decoding"].update(beams=2, max_length=8)
        params["analysis"].update(positional_ratio=0.0, match_articles=8)  # so that there are heads to intervene on
        params["interventions"].update(
            articles=4, decoded_articles=3, heads=1, attack_articles=1, iterations=2, curve=[]
        )
        params["interventions"]["per_model"] = {"t5": {"articles": 0}}
        params["timeline"].update(articles=5, exact_articles=1, exact_heads=2)

    edit(study, shrink)
    run(study, *GIT, "commit", "-qam", "Start")
    per_seed = {f"{stage}@copy-{seed}" for stage in PER_RUN for seed in (1, 2)}
    assert repro(study) == {
        "prepare",
        "train-tagger",
        "tag",
        *per_seed,
        "audit-pretrained@t5",
        "intervene-pretrained@t5",
        "timeline",
        "compare",
        "report",
    }
    return study


@pytest.fixture
def tiny(request, tmp_path):
    """A finished study of one seed and six heads, which is quick to run again."""
    return new_study(request, tmp_path / "tiny", finished=True)


def test_mlflow_mirrors_each_run(study):
    client, runs = store(study)
    assert [(each.info.run_name, each.info.status) for each in runs] == [
        (n, "FINISHED") for n in ("copy-1", "copy-2", "t5")
    ]
    second, folder = runs[1], study / "out/demo/audits/copy-2"
    assert (second.data.params["seed"], second.data.params["training.steps"]) == ("2", "8")
    assert (
        second.data.params["data_hash"] == json.loads((study / "out/demo/splits/splits.json").read_text())["data_hash"]
    )
    assert second.data.tags["mlflow.source.git.commit"] == run(study, "git", "rev-parse", "HEAD").strip()
    assert second.data.metrics["rouge1"] == json.loads((folder / "run.json").read_text())["rouge"]["rouge1"]
    with (folder / "heads.csv").open() as file:
        assert second.data.metrics["encoder.0.0/nep"] == float(next(csv.DictReader(file))["nep"])
    for curve, steps in (("train_loss", list(range(1, 9))), ("validation_loss", [4, 8])):
        assert [point.step for point in client.get_metric_history(second.info.run_id, curve)] == steps
    assert {item.path for item in client.list_artifacts(second.info.run_id)} == {
        *("interventions", "timelines", "validation", "heads.json", "roles.json"),
        *(path.name for path in folder.glob("[!.]*")),
    }
    with (study / "out/demo/interventions/copy-2/ablation.csv").open() as file:
        assert second.data.metrics["encoder.0.0/delta_nll_zero"] == float(next(csv.DictReader(file))["delta_nll"])
    (comparison,) = client.search_runs([second.info.experiment_id], "attributes.run_name = 'comparison'")
    assert comparison.data.metrics["copy/seeds_with_positional"] == 2


def test_interventions_use_other_articles_than_the_audit(study):
    with (study / "out/demo/interventions/copy-1/steering.csv").open() as file:
        assert [row["id"].partition("-")[0] for row in csv.DictReader(file)] == ["validation"] * 3
    with (study / "out/demo/results.csv").open() as file:
        assert [(row["model"], row["seed"]) for row in csv.DictReader(file)] == [
            ("copy", "1"),
            ("copy", "2"),
            ("t5", ""),
        ]


def test_publishing_repeats_only_the_report_and_gives_away_no_text(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("mlruns", "mlflow.db"))
    edit(copy, lambda params: params.update(publish="docs/results.csv", publish_tables="docs/tables"))
    assert stages(run(copy, "dvc", "repro", "report")) == {"report"}
    assert (copy / "docs/results.csv").read_text() == (study / "out/demo/results.csv").read_text()
    files = {file.name: file.read_text() for file in (copy / "docs/tables").iterdir()}
    assert {"runs.csv", "kinds.csv", "heads.csv", "verdicts.csv", "attacks.csv", "steering_effects.csv"} <= set(files)
    assert files["heads.csv"].count("\ncopy-2,") == files["verdicts.csv"].count("\ncopy-2,") == 24
    verdicts, by_role = (
        list(csv.DictReader(files[name].splitlines())) for name in ("verdicts.csv", "reliance_by_role.csv")
    )
    said = [row["relies"] for row in verdicts if "positional" in row["role"]]
    names = [f"{name}_heads" for name in ("ablated", "relied_on", "undecided")]
    counts = {row["configuration"]: [row[name] for name in names] for row in by_role if row["role"] == "positional"}
    assert counts == {"copy": list(map(str, [48, said.count("yes"), said.count("undecided")])), "t5": ["0", "", ""]}
    rows = [json.loads(line) for split in ("test", "validation") for line in (copy / f"data/{split}.jsonl").open()]
    with (study / "out/demo/interventions/copy-1/attack.csv").open() as file:
        texts = [row["summary_before"] for row in csv.DictReader(file)]
    texts += [row[key] for row in rows for key in ("article", "summary")]
    assert not [text for text in texts if text[:20] in "".join(files.values())]

    (copy / "docs/tables/notes.txt").write_text("Mine.")
    assert "holds notes.txt" in run(copy, "python", "pipeline/report.py", fails=True)


def test_checking_and_explaining_summaries_repeats_nothing_else_and_reaches_mlflow(tiny):
    edit(tiny, lambda params: params.update(faithfulness={"articles": 3}, explain={"ids": ["test-30"], "riskiest": 1}))
    assert repro(tiny) == {"report"}
    out = tiny / "out/demo"
    with (out / "faithfulness/copy-1/summaries.csv").open() as file:
        checked = list(csv.DictReader(file))
    audited = [json.loads(line) for line in (out / "audits/copy-1/articles.jsonl").open()]
    assert len({(row["id"], row["summary"]) for row in checked} & {(row["id"], row["summary"]) for row in audited}) == 3
    explained = [json.loads((out / f"explanations/copy-1/{number}/run.json").read_text())["id"] for number in (1, 2)]
    assert explained == ["test-30", checked[0]["id"]]
    page = (out / "report.html").read_text()
    assert 'href="faithfulness/copy-1/report.html"' in page and 'href="explanations/copy-1/1/report.html"' in page
    (only,) = store(tiny)[1]
    assert only.data.metrics["faithfulness/mean_risk"] == pytest.approx(sum(float(row["risk"]) for row in checked) / 3)


def test_a_second_repro_does_nothing(study):
    assert repro(study) == set()
    assert "MLflow is up to date" in run(study, "python", "pipeline/track.py")
    assert len(store(study)[1]) == 3
    assert run(study, "git", "status", "--porcelain").split() == ["M", "data.dvc", "??", "dvc.lock", "??", "out/"]


def test_dvc_shows_metrics_and_plots(study):
    assert re.search(r"copy-2\.json +32 ", run(study, "dvc", "metrics", "show"))
    run(study, "dvc", "plots", "show")
    assert "copy-2 validation_loss" in (study / "dvc_plots/index.html").read_text()


def test_the_studys_report_is_short_and_leads_to_each_runs_pages(study, browser):
    page = browser.new_page()
    page.goto((study / "out/demo/report.html").as_uri())
    assert page.locator("#rouge tbody tr").count() == 7  # three runs, two leads, and each model against its lead
    assert re.search(r"copy\s+positional\s+2 of 2\s+48\s+\d+ of 48 ablated", page.inner_text("#by-role"))
    assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 0)") == [True] * 2
    assert page.evaluate("document.body.scrollHeight") < 4000
    page.click("#copy-2 >> text=Steering")
    assert page.locator("#steering table").is_visible()
    page.go_back()
    page.click("#copy-2 >> text=Validation")
    assert re.match(r"(\d+) of \1 expectations are met", page.inner_text("#answer"))
    page.go_back()
    page.click(".maps-of-runs > div:has-text('copy-2') [data-dot='cross.1.3']")
    page.wait_for_selector("#viewer[data-showing^='cross.1.3']")
    page.goto((study / "out/demo/report.html").as_uri())
    page.click("text=Open the timeline of each head")
    page.select_option("#run", "copy-2")
    assert page.locator("#values td:first-child").all_inner_texts() == ["0", "8"]


def test_every_page_of_two_configurations_links_to_the_others_and_fits_a_phone(study, browser):
    page, problems = browser.new_page(viewport={"width": 390, "height": 700}), []
    page.on("pageerror", lambda error: problems.append(error))
    waiting, seen = [home := (study / "out/demo/report.html").as_uri()], {}
    while waiting:
        page.goto(address := waiting.pop())
        seen[address] = page.eval_on_selector_all("#pages a", "all => all.map(link => link.href)")
        waiting = list({*waiting, *seen[address]} - seen.keys())
        assert_fits_a_phone(page)
        page.set_viewport_size({"width": 1280, "height": 700})  # Here only Table 1 may scroll sideways.
        wide = "all => all.filter(t => t.offsetWidth > t.parentNode.clientWidth).map(t => t.rows[0].innerText)"
        assert page.eval_on_selector_all("table:not(#paper table)", wide) == [], address
        page.set_viewport_size({"width": 390, "height": 700})
    assert seen.keys() == {file.as_uri() for file in (study / "out/demo").rglob("report.html")}
    assert [address for address, links in seen.items() if home not in links] == [home]
    page.goto(home)
    assert 3 <= page.locator("#answer li").count() <= 5 and "copy and t5" in page.inner_text("#answer")
    assert page.locator("#rouge tr", has_text="t5").locator("td", has_text="not tested").count() == 3
    assert (page.locator(".model-map").count(), problems) == (3, [])


def test_mlflows_ui_compares_the_seeds_and_shows_the_report(study, browser):
    server = subprocess.Popen(
        [Path(sys.executable).with_name("headwise"), "ui", "--port", str(free_port())],
        cwd=study,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        link, page = server.stdout.readline().split()[1], browser.new_page(viewport={"width": 1500, "height": 1000})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(90_000)
        page.goto(link)
        for name in ("copy-1", "copy-2"):
            page.get_by_role("row").filter(has_text=name).get_by_role("checkbox", name="row selection").click()
        for heading in ("rouge1", "rouge2", "rougeLsum"):
            assert page.get_by_text(heading, exact=True).bounding_box()["x"] < 1000
        runs = page.url
        page.get_by_role("button", name="Compare", exact=True).click()
        page.get_by_text("Comparing 2 Runs").first.wait_for()
        assert page.get_by_title("Plot chart").first.inner_text() == "1 summaries/rouge1"
        page.goto(f"{runs}&compareRunsMode=ARTIFACT")
        page.get_by_text(re.compile(r"encoder\.\d\.\d, ")).first.wait_for()  # the positional heads, in roles.json
        page.goto(f"{link.split('?')[0]}/{store(study)[1][0].info.run_id}/artifacts/report.html")
        report = page.frame_locator("iframe")
        report.locator("[data-name='cross.1.2']").click()
        report.locator("#viewer[data-showing^='cross.1.2']").wait_for()
        assert report.locator("#article-text .word").count() > 40
        assert not report.locator("#share").is_visible() and report.locator("a[download]").count() == 0
        assert "figures/table1-cross.tex, among the artifacts" in report.locator("#paper").inner_text()
        comparison = mlflow_runs(study)[1][0].info.run_id
        page.goto(f"{link.split('?')[0]}/{comparison}/artifacts/study-report.html")
        report.get_by_text("In MLflow: the run copy-2, Artifacts, report.html").wait_for()
        assert report.locator("a[href]:not([href^='#']):not([download])").count() == 0
        page.close()
    finally:
        server.terminate()
        server.wait()


def test_a_second_seed_trains_only_that_seed_and_leaves_when_removed(tiny):
    edit(tiny, lambda params: params["seeds"].append(2))
    assert repro(tiny) == {*(f"{stage}@copy-2" for stage in PER_RUN), "timeline", "compare", "report"}
    compared = tiny / "out/demo/comparison/runs.csv"
    assert "copy-2" in compared.read_text()
    edit(tiny, lambda params: params["seeds"].remove(2))
    repro(tiny)
    assert "copy-2" not in compared.read_text()
    assert "copy-2" not in (tiny / "out/demo/report.html").read_text() + run(tiny, "dvc", "metrics", "show")
    assert [each.data.tags["headwise.current"] for each in store(tiny)[1]] == ["true", "false"]


def test_a_removed_decoding_setting_does_not_live_on_in_the_checkpoint(tiny):
    edit(tiny, lambda params: params["models"]["copy"]["decoding"].pop("coverage_penalty"))
    assert "train@copy-1' didn't change" in run(tiny, "dvc", "repro", "audit@copy-1")
    assert read(tiny / "out/demo/audits/copy-1/run.json")["settings"]["decoding"]["coverage_penalty"] == 5


def test_a_demo_tagger_never_tags_another_corpus_unasked(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("mlruns", "mlflow.db"))
    (copy / "data/test.jsonl").write_text('{"article": "Real news.", "summary": "News."}\n')
    run(copy, "python", "pipeline/prepare.py")
    assert "allow_demo_tagger" in run(copy, "python", "pipeline/tag.py", fails=True)
    edit(copy, lambda params: params["tagging"].update(pos={"train": ["data/labelled-train.conllu"]}))
    assert "allow_demo_tagger" in run(copy, "python", "pipeline/train_taggers.py", fails=True)
    edit(copy, lambda params: params["tagging"].update(pos="lexicon", allow_demo_tagger=True))
    run(copy, "python", "pipeline/tag.py")
    assert json.loads((copy / "out/demo/tags/test.jsonl").read_text())["words"] == 3


def test_import_versions_the_corpus_and_a_leak_stops_the_pipeline(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("mlruns", "mlflow.db", "out"))
    source = shutil.copytree(study / "data", tmp_path / "source")
    shutil.copyfile(source / "test.jsonl", source / "validation.jsonl")
    assert "40 articles leak" in run(copy, "headwise", "import", source)
    assert (copy / "data.dvc").read_text() != (study / "data.dvc").read_text()
    edit(copy, lambda params: params["tagging"].update(pos={"train": ["data/labelled-train.conllu"]}))
    assert "headwise use small" in run(copy, "dvc", "repro", fails=True)
    edited = (copy / "params.yaml").read_text()
    assert "params.1.bak.yaml" in run(copy, "headwise", "use", "small")
    assert (copy / "params.1.bak.yaml").read_text() == edited
    assert re.search("no article is in two splits.*80 rows.*test-1", run(copy, "dvc", "repro", "prepare", fails=True))
    assert not (copy / "out/small/splits").exists()


def test_an_edit_of_headwise_repeats_all_but_the_costly_stages(study, tmp_path, monkeypatch):
    copy = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("mlruns", "mlflow.db"))
    package = shutil.copytree(PACKAGE, tmp_path / "edited/headwise")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    for module, addition in (("jobs/recording.py", "EDITED = 1"), ("training/train.py", "# a comment")):
        (package / module).write_text(f"{(package / module).read_text()}\n{addition}\n")
    run(copy, "dvc", "repro", "fingerprint")
    stale = set(json.loads(run(copy, "dvc", "status", "--json"))) - {"fingerprint", "track"}
    assert {"tag", "audit@copy-1", "audit-pretrained@t5", "timeline", "report"} <= stale
    assert not stale & {"prepare", "train-tagger", "train@copy-1", "train@copy-2"}


def test_a_new_budget_repeats_only_that_models_interventions(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("mlruns", "mlflow.db"))
    edit(copy, lambda params: params["interventions"]["per_model"]["t5"].update(articles=1))
    run(copy, "dvc", "repro", "fingerprint")
    assert set(json.loads(run(copy, "dvc", "status", "--json"))) == {"fingerprint", "track", "intervene-pretrained@t5"}


def test_a_language_model_with_lora_and_a_prompt_that_names_a_column(study, language_model, tmp_path):
    copy = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("mlruns", "mlflow.db"))
    shutil.copytree(language_model, copy / "base")
    (copy / "prompt.txt").write_text("Story {id}: {article}")
    training = {"steps": 2, "schedule": "linear", "learning_rate": 0.01, "warmup_steps": 1, "validation_articles": 2}
    model = {"checkpoint": "base", "prompt": "@prompt.txt", "lora": {}, "training": training, "decoding": {}}

    def replace_models(params):
        params.update(seeds=[1], models={"llama": model}, pretrained={})
        params["corpus"].update(max_words=20, test_articles=3)
        params["tagging"].update(allow_demo_tagger=True)
        params["interventions"].update(
            per_model={}, articles=2, decoded_articles=1, attack_articles=0, importance=False
        )

    edit(copy, replace_models)
    assert "--keep-column 'id'" in run(copy, "dvc", "repro", fails=True)
    run(copy, "headwise", "import", study / "data", "--keep-column", "id", "--drop-bad")
    assert repro(copy) >= {f"{stage}@llama-1" for stage in PER_RUN}
    (only,) = store(copy)[1]
    assert (only.data.params["lora.rank"], only.data.params["prompt"]) == ("8", "Story {id}: {article}")
    assert (
        "Story {id}: {article}"
        in json.loads((copy / "out/demo/audits/llama-1/run.json").read_text())["model"]["prompt"]
    )
    edit(copy, lambda params: params["models"]["llama"].update(dtype="bfloat16"))
    run(copy, "dvc", "repro", "fingerprint")
    stale = set(json.loads(run(copy, "dvc", "status", "--json")))
    assert stale & {f"{stage}@llama-1" for stage in PER_RUN} == {"audit@llama-1", "intervene@llama-1"}
