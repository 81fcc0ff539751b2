"""The manual's links, commands and settings are the product's."""

import csv
import json
import pkgutil
import re
import runpy
import shlex
import typing
from pathlib import Path

import manual_tables
import pytest
from pydantic import BaseModel
from studies import run

from headwise.cli.app import app
from headwise.cli.commands import SettingsCommand
from headwise.study.params import Params
from headwise.study.sweep.settings import Sweep

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
COMMANDS = app.commands


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def shell_lines(text):
    return "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).replace("\\\n", "").splitlines()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@EACH_PAGE
def test_links_lead_somewhere(page):
    def broken(name, anchor):
        target = page.parent / name if name else page
        return not target.exists() or bool(anchor and anchor not in anchors(target))

    assert [link for link in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)) if broken(*link)] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


def test_the_glossary_is_that_of_the_reports():
    written = (ROOT / "docs/glossary.md").read_text()
    assert written == runpy.run_path(str(ROOT / "benchmarks/glossary.py"))["page"]()
    assert re.search(r"(?i)NEP.*named.entit", written)


@EACH_PAGE
def test_tables_of_options_and_keys_are_those_of_the_settings_classes(page):
    assert manual_tables.with_tables(page.read_text()) == page.read_text(), "Run python benchmarks/manual_tables.py"


def test_every_command_is_shown_and_parses():
    lines = [line for page in PAGES for line in shell_lines(page.read_text())]
    calls = [shlex.split(call) for line in lines for call in re.findall(r"(?<!\S)headwise ([^#>&]*)", line)]
    for name, *arguments in calls:
        context = COMMANDS[name].make_context(name, arguments)
        if isinstance(COMMANDS[name], SettingsCommand):
            COMMANDS[name].settings(context)
    assert {name for name, *_ in calls} | {"demo"} == set(COMMANDS)


def test_every_setting_is_described():
    def keys(kind):
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return {key for name, field in kind.model_fields.items() for key in (name, *keys(field.annotation))}
        return {key for part in typing.get_args(kind) for key in keys(part)}

    manual = "\n".join(page.read_text() for page in PAGES)
    found = keys(Params) | keys(Sweep)
    assert {"seeds", "precision", "window", "sampler"} <= found
    assert [key for key in sorted(found) if not re.search(rf"[`.]{key}`|\b{key}:|# {key}\n", manual)] == []


@pytest.mark.hub
def test_the_python_examples_run(tmp_path, demo, monkeypatch, capsys):
    def examples(page):
        names = {}
        for code in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / page).read_text()):
            exec(code, names)
        return names

    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    with (demo / "test.jsonl").open() as lines:
        first = next(lines)
    for name in ("articles.jsonl", "data/test.jsonl"):
        Path(name).write_text(first)

    made = examples("python.md")
    assert len(made["audit"].heads) == 3 * 6 * 8 and made["audit"].heads["lead"].notna().all()
    assert made["patched"].log_probs["Monday"] < made["run"].log_probs["Monday"] - 0.5

    (attack,) = (line for line in shell_lines((ROOT / "docs/interventions.md").read_text()) if " attack " in line)
    run(tmp_path, *shlex.split(attack), "--iterations", "2")
    with Path("attack/attack.csv").open() as file:
        (row,) = csv.DictReader(file)
    capsys.readouterr()
    examples("interventions.md")
    assert capsys.readouterr().out == f"{[row['summary_after']]}\n"


@pytest.mark.hub
def test_the_notebook_finds_heads_that_look_at_the_name_and_carry_it(capsys):
    made = {}
    for cell in json.loads((ROOT / "docs/patching.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), made)
    patched, off, _, intact, _ = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-5:])
    assert made["run"].attention(made["heads"][0]).loc["Paris"].idxmax() == "Paris" and patched < off < intact - 0.2


def test_the_findings_tables_are_the_published_figures():
    page = (ROOT / "docs/findings.md").read_text()
    with_tables = runpy.run_path(str(ROOT / "benchmarks/findings.py"))["with_tables"]
    assert with_tables(re.sub(r"(?<=-->\n)(\|.*\n)+", "", page)) == page
    files = (ROOT / "docs/results/findings").glob("*/runs.csv")
    results = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
    scored = [row for row in results if row.get("rouge1")]
    assert (len(results), len(scored)) == (14, 11)
    for row in scored:
        assert f"| {row['run']} | {float(row['rouge1']):.1f} | {float(row['rouge2']):.1f} |" in page


@pytest.mark.parametrize(
    "name",
    """config.Decoding corpus.demo.generate.write_demo heads.edits.Uniform heads.edits.Zero stages.run_stage
    jobs.attack.replay.saved_attack jobs.explain.folder.Explanation
    metrics.declaration.Metric tables.read_csv""".split(),
)
def test_an_import_that_the_manual_shows_works(name):
    assert callable(pkgutil.resolve_name(f"headwise.{name}"))


def test_the_files_that_the_developers_page_names_exist():
    named = re.findall(r"`(\w+/[\w/.-]*(?:\.py|/))`", (ROOT / "docs/development.md").read_text())
    assert len(named) > 5
    assert [name for name in named if not (ROOT / name).exists() and not (ROOT / "src/headwise" / name).exists()] == []
