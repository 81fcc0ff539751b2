"""A study's last stage, which gives each run one MLflow run. A run that DVC restored appears like any other."""

import html
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from headwise import __version__
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.files import digest, read_json, write_json
from headwise.study.runs import Run, Study
from headwise.study.tracking.folders import INTERVENTIONS, Part, audit_key, look_up, metrics_key, read_facts
from headwise.study.tracking.lineage import lineage_of
from headwise.study.tracking.log import Entry, log_entry, upgrade_runs
from headwise.study.tracking.store import ARTIFACTS, CURRENT, DATABASE, FOLDER, RUN, Store, in_temporary_copy
from headwise.study.tracking.ui import runs_link, save_view
from headwise.study.tracking.values import source_tags

_LAST_STAMP = FOLDER / "current.json"
_OF_THE_RUN = ("model.name", "model.revision", "model.training.key", "corpus.data_hash")
_OTHER_PAGES = re.compile(r'<span id="pages">.*?</span>', re.DOTALL)
_LINK_TO_FILE = re.compile(r'<a ([^<>]*?)href="(?!#|[a-z]+:)([^"#]+)(#[^"]*)?"[^<>]*>(.*?)</a>', re.DOTALL)


def track(study: Study) -> None:
    """A run whose results have changed gets a new MLflow run. The old one stays, with `headwise.current` false."""
    server = study.params.machines.tracking_uri
    if not server and _is_unchanged(study):
        say("MLflow is up to date.")
    else:
        entries, store = study_entries(study), Store(study.params.profile, server)
        with store.errors(), store.lock():
            upgrade_runs(store)
            log_as_current(store, entries)
            # These are of seeds and models that were removed after their training was killed.
            for run in store.unfinished(store.search(f"tags.`{RUN}` LIKE '%'")):
                store.client.set_tag(run.info.run_id, CURRENT, "false")
                store.end_stopped(run)
            save_view(store)
            if not server:
                write_json(_LAST_STAMP, {"stamp": _stamp(study)})
        where = f"It is at {runs_link(server, store.experiment)}" if server else "Open it with `headwise ui`."
        say(f"MLflow now has {', '.join(entry.name for entry in entries)}. {where}")
    print(f"Report: {(study.out / 'report.html').resolve()}")


def _is_unchanged(study: Study) -> bool:
    """Tell without MLflow, which takes seconds to import, whether any file has changed since the stage last ran."""
    with suppress(HeadwiseError, OSError):
        return bool(read_json(_LAST_STAMP) == {"stamp": _stamp(study)})
    return False


def _stamp(study: Study) -> str:
    results = (file for stage in _stages(study) for file in stage.rglob("*"))
    files = [*results, study.out / "report.html", *FOLDER.glob(f"{DATABASE.name}*"), *ARTIFACTS.rglob("*")]
    stamps = {str(file): [file.stat().st_size, file.stat().st_mtime_ns] for file in files if file.is_file()}
    return digest(__version__, str(study.out.resolve()), [run.name for run in study.runs], stamps)


def log_as_current(store: Store, entries: list[Entry], replacing: Collection[str] | None = None) -> list[str]:
    """Give the entries' run ids. They become the current runs in place of all others, or of those with these names."""
    run_ids = [log_entry(store, entry, store.find(RUN, entry.name)) for entry in entries]
    if not in_temporary_copy():  # Otherwise the study's own folder still holds what it held.
        names = {run.info.run_id: run.data.tags[RUN] for run in store.find(CURRENT, "true") if RUN in run.data.tags}
        before = {run_id for run_id, name in names.items() if replacing is None or name in replacing}
        for value, changed in (("false", before - set(run_ids)), ("true", set(run_ids) - before)):
            for run_id in changed:
                store.client.set_tag(run_id, CURRENT, value)
    return run_ids


def study_entries(study: Study, runs: Collection[Run] | None = None) -> list[Entry]:
    """Describe the study's runs, or some of them. If they are all, their comparison follows with the study's report."""
    tags = source_tags() | {CURRENT: "false"}
    entries = [_run_entry(study, run, tags) for run in (study.runs if runs is None else runs)]
    if len(entries) < len(study.runs):
        return entries
    if study.comparison.is_dir():
        key = digest(sorted(entry.key for entry in entries), metrics_key(study.comparison))
        part, names = Part(study.comparison, featured=False), ", ".join(run.name for run in study.runs)
        entries.append(Entry("comparison", key, part, tags | {RUN: "comparison"}, params={"runs": names}))
    if (report := study.out / "report.html").is_file():
        places = {file: (entry.name, name) for entry in entries for name, file in entry.files.items()}
        places |= {study.out / name: (entry.name, name) for entry in entries for name in entry.texts}
        entries[-1] = replace(
            entries[-1], texts=entries[-1].texts | {"study-report.html": _without_dead_links(report, places)}
        )
    return entries


def audited_runs(study: Study) -> Iterator[Run]:
    """Find the runs that have an audit of the model that they have now. All do, once `dvc repro` has ended."""
    for run in study.runs:
        audit, training = study.audit_folder(run.name) / "run.json", study.model_folder(run.name) / "training.json"
        if not audit.is_file():
            continue
        key = look_up(read_json(audit), "model.training.key")
        if run.seed is None or (training.is_file() and look_up(read_json(training), "key") == key):
            yield run


def _run_entry(study: Study, run: Run, tags: dict[str, str]) -> Entry:
    audit, trained, others = study.audit_folder(run.name), run.seed is not None, []
    key, ours = audit_key(run.name, audit), read_facts(audit)
    for part in _parts(study, run):
        # DVC leaves a stage's folder on disk when the stage is turned off, so it may be of an earlier model.
        theirs = read_facts(part.folder)
        theirs |= theirs["runs"][part.run] if part.run else {}
        stated = {path: (look_up(ours, path), look_up(theirs, path)) for path in _OF_THE_RUN}
        if differing := [path for path, both in stated.items() if None not in both and both[0] != both[1]]:
            say(f"{part.folder} is not logged with {run.name}: its {differing[0]} is not the audit's.", once=True)
        else:
            others.append(part)
    params = {"model": run.model, "seed": run.seed, "checkpoint": None if trained else run.checkpoint}
    curves = study.model_folder(run.name) / "curves.csv" if trained else None
    pages = (study.validation / f"{name}.html" for name in ("splits", "tags", f"audit-{run.name}"))
    texts = {f"validation/{page.name}": _without_dead_links(page, {}) for page in pages if page.is_file()}
    tags, lineage = tags | {RUN: run.name}, lineage_of(study, run, ours)
    return Entry(run.name, key, Part(audit), tags, others, params, trained, curves, texts, lineage)


def _stages(study: Study) -> list[Path]:
    """List the folders in out/PROFILE/ that may hold results."""
    others = ("fingerprints", "splits", "models", "unfinished", "sweeps")
    return sorted(folder for folder in study.out.glob("[!.]*/") if folder.name not in others)


def _parts(study: Study, run: Run) -> Iterator[Part]:
    """Find what a stage has of the run beside its audit: in RUN/, in RUN/N/, or in MODEL/ if that lists the run."""

    def lists_run(folder: Path) -> bool:
        runs = read_facts(folder).get("runs") if (folder / "run.json").is_file() else None
        return isinstance(runs, dict) and isinstance(runs.get(run.name), dict)

    for stage in _stages(study):
        own, shared = stage / run.name, stage / run.model
        if own == study.audit_folder(run.name):
            continue
        if (own / "run.json").is_file():
            yield Part(own, stage.name, run.name if lists_run(own) else None, featured=stage.name != INTERVENTIONS)
        elif lists_run(shared):
            yield Part(shared, stage.name, run.name)
        else:
            for file in sorted(own.glob("[!.]*/run.json")):
                yield Part(file.parent, f"{stage.name}/{file.parent.name}", featured=False)


def _without_dead_links(report: Path, places: Mapping[Path, tuple[str, str]]) -> str:
    """MLflow shows a page in a frame that can open no other file, so a link says instead where its page is.

    `places` has each file's run and its path among the artifacts. Links to single heads become plain text.
    """

    def described(link: re.Match[str]) -> str:
        file, text = html.unescape(link[2]), link[4]
        run, artifact = places.get(report.parent / file, (None, None))
        where = f"the run {run}, Artifacts, {artifact}" if run else f"{report.parent.as_posix()}/{file}"
        where = html.escape(f"{'In MLflow' if run else 'In the study'}: {where}")
        if "data-dot=" in link[0]:  # A dot on the model's map keeps its own tooltip.
            return link[0].replace(f'href="{link[2]}{link[3]}"', "")
        return f'<span title="{where}">{text}</span>' if link[3] else f'{text} <span class="note">({where})</span>'

    return _LINK_TO_FILE.sub(described, _OTHER_PAGES.sub("", report.read_text(encoding="utf-8"), count=1))
