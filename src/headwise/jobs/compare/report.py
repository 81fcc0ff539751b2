"""A comparison's folder, and what it says of each configuration's seeds and of every two configurations."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from operator import itemgetter
from statistics import fmean
from typing import Any

import pandas as pd
from scipy import stats

from headwise.jobs.compare.report_differences import (
    MINOR,
    MOST_NAMED,
    MOST_PAIRS,
    PAIR,
    called,
    difference_claims,
    difference_table,
)
from headwise.jobs.compare.report_figures import (
    changes_by_score,
    changes_figure,
    matches_figure,
    roles_figure,
    score_label,
    scores_figure,
)
from headwise.metrics.class_scores import class_metric
from headwise.metrics.roles import class_named, family_of, role_name
from headwise.report.drawing import CaptionedFigure
from headwise.report.formatting import counted, listed
from headwise.report.model_map import role_order
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import ResultFolder, Row, Tables
from headwise.results.stored import Columns, Resampling, TableFacts, Versions, damaged, with_intervals
from headwise.statistics.across_seeds import ALPHA

ASKED_ROLES = ("positional", "copying", "pos", "entity")
MOST_ANSWERS = 5
MOVED_HEADS, MATCHED_CONFIGURATIONS = 10, 4  # These limit the page's lists of changed and of matched heads.
_HEADLINE = r".*/(rouge1|seeds_with_(positional|pos|entity|copying))"
_PARTS = {"max_words": "where they cut the articles", "view": "the view of attention that was audited"}
_COLUMNS = {
    "runs": Columns("run configuration", "seed articles positional_heads pos_heads entity_heads sink_heads"),
    "kinds": Columns("run kind"),
    "roles": Columns("configuration role kind heads_per_seed runs_with_role", "seeds_with_role seeds"),
    "configurations": Columns("configuration metric per_seed", "seeds articles mean low high"),
    "lead": Columns("configuration metric", f"seeds articles {with_intervals('difference')}"),
    "differences": Columns("first second metric", "articles difference low high p q"),
    "matching": Columns(
        "first second kind", f"pairs articles distance chance {with_intervals('gain')} p q", "same_configuration"
    ),
    "matches": Columns("first second kind role matched_role", "layer head matched_layer matched_head distance chance"),
    "head_changes": Columns("first second kind role second_role", "layer head distance"),
    "examples": Columns("id run summary"),
    "correlations": Columns("run metric kind role", "layer head articles rho p q"),
}


class ComparisonFacts(TableFacts):
    runs: dict[str, str]
    generated: bool
    settings: Resampling
    notes: list[str]
    versions: Versions


class Comparison(ResultFolder):
    """This is a comparison's folder. docs/seeds.md describes its tables."""

    WHAT, FORMAT, FACTS = "comparisons", 2, ComparisonFacts

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        return _COLUMNS

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        stored = super().tables
        return _from_format_1(stored, self.run["notes"]) if self.run["format"] == 1 else stored

    def _check_whole(self, tables: Tables) -> None:
        self.check_listed(tables, "runs", "roles", "configurations", "differences", "correlations")
        self.check_rows(tables, "runs", len(self.run["runs"]), "run.json")
        roles, scores = tables["roles"], tables["configurations"]
        heads = roles["heads_per_seed"].map(lambda counts: sum(map(int, re.findall(r"\d+", str(counts)))))
        if 2 * heads[roles["kind"] == "any"].sum() != heads.sum():
            raise damaged(self.folder / "roles.csv", "its heads of any kind are not those of each kind together")
        names = {metric_name(f"{name}/{key}") for name, key in scores[["configuration", "metric"]].to_numpy()}
        names |= {metric_name(f"{name}/seeds_with_{role}") for name, role in roles[["configuration", "role"]].values}
        for name in super().metrics():
            if name not in names and re.fullmatch(r".*/(seeds_with_|rouge|best_)[^/]*(?<!_low)(?<!_high)", name):
                file = self.folder / ("roles.csv" if "/seeds_with_" in name else "configurations.csv")
                raise damaged(file, f"it lacks the row of {name}, which metrics.json has")
        metrics = [set(rows["metric"]) for _, rows in scores.groupby("configuration")]
        differences = sum(len(ours & theirs) for ours, theirs in combinations(metrics, 2))
        self.check_rows(tables, "differences", differences, "configurations.csv")
        if tables.keys() & {"matching", "matches"}:
            self.check_listed(tables, "matching", "matches")
            pairs = len(tables["matches"].drop_duplicates(["first", "second", "kind"]))
            self.check_rows(tables, "matching", max(pairs, len(tables["matching"])), "matches.csv")
            self.check_rows(tables, "matches", int(tables["matching"]["pairs"].sum()), "matching.csv")

    @cached_property
    def seeds(self) -> dict[str, list[str]]:
        """The names of each configuration's runs, without those that repeat an earlier one."""
        runs = [run for run in self.run["runs"] if run not in self.run.get("repeats", ())]
        return _grouped(runs, self.run["runs"].get)

    @cached_property
    def roles(self) -> dict[str, list[Row]]:
        """Each configuration's roles, in heads of any kind. Those of most seeds come first."""
        rows = sorted(self.table("roles"), key=lambda row: -row["seeds_with_role"])
        return {name: [r for r in rows if (r["configuration"], r["kind"]) == (name, "any")] for name in self.seeds}

    @property
    def calibrated(self) -> bool:
        """The earliest folders of format 1 hold tests that found too much. They are known by a missing column."""
        return "seeds_needed" in self.tables["differences"]

    def tests(self, table: str) -> list[Row]:
        """Give the rows of a table of tests, each with whether it is `shown`, or none if they cannot be trusted."""
        rate = self.run["settings"]["false_discovery_rate"]
        rows = self.table(table) if self.calibrated else []
        if table in ("matching", "matches") and "q" not in self.tables.get("matches", ()):
            return [row | {"q": math.nan, "shown": False} for row in rows]  # Their earlier test found too much.
        return [row | {"shown": row["q"] <= rate} for row in rows]

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"runs": len(self.run["runs"])}
        for row in self.table("configurations"):
            ends = {"": row["mean"], "_low": row["low"], "_high": row["high"]}
            metrics |= {f"{row['configuration']}/{row['metric']}{end}": value for end, value in ends.items()}
        for name, rows in self.roles.items():
            metrics |= {f"{name}/seeds_with_{row['role']}": row["seeds_with_role"] for row in rows}
        if "matching" in self.tables:
            pairs = self.tables["matching"].query("same_configuration")
            means = pairs.groupby([pairs["first"].map(self.run["runs"]), "kind"])[["distance", "chance"]].mean()
            metrics |= {f"{name}/{kind}_match_{key}": value for (name, kind, key), value in means.stack().items()}
        return {metric_name(name): value for name, value in metrics.items() if math.isfinite(value)}

    def headline(self) -> dict[str, float]:
        return {name: value for name, value in self.metrics().items() if re.fullmatch(_HEADLINE, name)}

    def findings(self) -> Iterator[Finding]:
        pairs, answer = _grouped(self.tests("differences"), PAIR), self._answer()
        yield from (Finding(claim, "answer") for claim in answer)
        for name, rows in self.roles.items():
            yield self._role_table(name, rows)
            yield from (Finding(claim) for claim in self._most_seeds(name) if claim not in answer)
        yield from (difference_table(rows, self._differ_in(rows[0])) for rows in pairs.values())
        yield from self._matched_heads()
        if not self.calibrated:
            yield Finding("This comparison's tests found too much, and are left out. Compare again.", "caveat")
        if self.run["generated"]:
            yield Finding("The articles are generated text. These figures say nothing about real news.", "caveat")
        yield from (Finding(note, "caveat") for note in self.run["notes"])

    def _answer(self) -> list[str]:
        """The differences between configurations come last, where a terminal shows them best."""
        if len(self.roles) == 1:
            ((name, rows),) = self.roles.items()
            return [*_recurring_roles(name, rows), *self._most_seeds(name), *_closer_kinds(self.tests("matches"))]
        held = [{row["role"] for row in rows} for rows in self.roles.values()]
        shared = [row["role"] for row in next(iter(self.roles.values())) if all(row["role"] in each for each in held)]
        every = f"both {listed(map(called, self.roles))}" if len(held) == 2 else f"all {len(held)} configurations"
        roles = [f"Roles that were found in {every}: {_named(shared)}." if shared else f"No role was found in {every}."]
        roles += [next(_recurring_roles(name, own)) for name, own in self.roles.items() if own and own[0]["seeds"] > 1]
        differences = difference_claims(_grouped(self.tests("differences"), PAIR))
        pairs = self.tests("differences")[:1] if len(self.roles) == 2 else []
        opening = [*filter(None, map(self._differ_in, pairs)), *list(self._changed_heads())[:1]]
        return [*[*opening, *roles][: MOST_ANSWERS - len(differences)], *differences]

    def _differ_in(self, pair: Row) -> str:
        """Say what two configurations differ in, if the folder says."""
        for *names, parts in self.run.get("differ_in", ()):
            if tuple(names) == PAIR(pair):
                both, others = listed(map(called, names)), listed(_PARTS.get(part, f"their {part}") for part in parts)
                if "weights" in parts:
                    return f"The runs {both} differ in {others}."
                return f"The runs {both} are of one model, and differ in {others or 'nothing that an audit records'}."
        return ""

    @cached_property
    def changes(self) -> list[pd.DataFrame]:
        """Each pair of runs of two configurations whose heads were tested one by one."""
        table, of = self.tables.get("head_changes", pd.DataFrame()), self.run["runs"]
        pairs = table.groupby(["first", "second"], sort=False) if "changed" in table else []
        return [rows for (first, second), rows in pairs if of[first] != of[second]]

    def _changed_heads(self) -> Iterator[str]:
        for rows in self.changes:
            first, second = map(called, PAIR(rows.iloc[0]))
            if not (scores := changes_by_score(rows)):
                yield f"From {first} to {second}, none of the {len(rows):,} heads is shown to have changed."
                continue
            name, values = next(iter(scores.items()))
            head = rows.loc[values.abs().idxmax()]
            yield (
                f"From {first} to {second}, {rows['changed'].sum():,} of {len(rows):,} heads changed beyond chance, "
                f"corrected for their number. The commonest change is in “{score_label(name)}”. The largest there is "
                f"that of {'{kind}.{layer}.{head}'.format_map(head)}: {Estimate.of(head, f'delta_{name}', '+.2f')}."
            )

    def _role_table(self, name: str, rows: Sequence[Row]) -> Finding:
        runs = ", ".join(run for run, own in self.run["runs"].items() if own == name)
        title = name if runs == name else f"{called(name)} ({runs})"
        if not rows:
            return Finding(f"No head of {title} was given a role. Each audit's report says what it could test.")
        labels = [f"Heads in {run}" for run in self.seeds[name]]
        table = [
            {"Role": role_name(row["role"])}
            | ({"Seeds": f"{row['seeds_with_role']} of {row['seeds']}"} if row["seeds"] > 1 else {})
            | dict(zip(labels, row["heads_per_seed"].split(), strict=False))
            for row in rows
        ]
        return Finding(f"The roles of {title}:", table=table)

    @cached_property
    def asked_roles(self) -> list[str]:
        """The roles that are tested across seeds. They are fixed beforehand, so one seed's stray role costs nothing."""
        own = {role for row in self.table("roles") if class_named(role := row["role"]) is not None}
        unheld = len(self.tables["runs"].filter(regex="^class_.*_heads$").columns) - len(own)
        return [*ASKED_ROLES, *sorted(own), *[""] * unheld]

    def _most_seeds(self, name: str) -> Iterator[str]:
        if not (rows := self.roles[name]) or rows[0]["seeds"] == 1:
            return
        seeds, asked = "most seeds" if len(self.roles) == 1 else f"most seeds of {called(name)}", self.asked_roles
        if rows[0]["seeds"] < (fewest := math.ceil(math.log(ALPHA / len(asked), 0.5))):
            yield f"Cannot tell whether {seeds} would have any of these roles: that takes {fewest} seeds or more."
        elif self.calibrated:
            counts, shown = seeds_with(rows, asked), in_most_seeds(rows, asked)
            said = {
                role: f"{role_name(role)} ({count} of {rows[0]['seeds']})" for role, count in counts.items() if count
            }
            others = listed(said[role] for role in said if role not in shown)
            yield (
                f"Roles that {seeds} would have: {listed(map(said.__getitem__, shown))}."
                if shown
                else f"No role is shown to arise in {seeds}."
            ) + f" That is not shown for {others}." * bool(others)

    def _matched_heads(self) -> Iterator[Finding]:
        def between(row: Row) -> str:
            first, second = (called(self.run["runs"][run]) for run in PAIR(row))
            return f"the seeds of {first}" if first == second else f"{first} and {second}"

        groups, changes = _grouped(self.tests("matching"), between), _grouped(self.table("head_changes"), between)
        matches = _grouped(self.tests("matches"), lambda row: (between(row), row["kind"]))
        table = [
            {"Between": name, "Kind": kind}
            | {key.capitalize(): f"{fmean(row[key] for row in pairs):.2f}" for key in ("distance", "chance")}
            | {"Pairs closer than chance": _closeness(matches[name, kind])}
            for name, rows in groups.items()
            for kind, pairs in _grouped(rows, itemgetter("kind")).items()
        ]
        if table:
            claim = "How far apart matched heads lie, against chance, which keeps only their sharpness and position:"
            yield Finding(claim, table=table)
        for name, rows in groups.items():
            yield from map(Finding, _numbering(name, rows, changes.get(name, [])))

    def figures(self) -> Iterator[CaptionedFigure]:
        if len((counts := self._role_counts()).columns):
            yield CaptionedFigure("roles", "The heads that hold each role, in each run.", roles_figure(counts))
        for rows in [each for each in self.changes if each["changed"].any()][:1]:
            yield CaptionedFigure("changes", "The heads that changed.", changes_figure(rows))
        scores = self.tables["configurations"]
        if len(scores := scores[~scores["metric"].isin(MINOR)]) and self.calibrated:
            yield CaptionedFigure("scores", "Each run's scores.", scores_figure(scores))
        if matches := self.matches(of_seeds=True):
            yield CaptionedFigure("matches", "Each head against its match.", matches_figure(pd.DataFrame(matches)))

    def _role_counts(self) -> pd.DataFrame:
        """Count the heads in each role and run. A role that a run was not tested for is NaN."""
        roles = sorted(sorted({row["role"] for rows in self.roles.values() for row in rows}), key=role_order)
        counts = pd.DataFrame(0.0, [run for runs in self.seeds.values() for run in runs], roles)
        for name, rows in self.roles.items():
            for row in rows:
                counts.loc[self.seeds[name], row["role"]] = list(map(int, row["heads_per_seed"].split()))
        totals = [f"{class_metric(own) if (own := class_named(role)) else family_of(role)}_heads" for role in roles]
        tested = self.tables["runs"].set_index("run").reindex(index=counts.index, columns=totals).notna().to_numpy()
        return counts.where(tested | (counts > 0))

    def page(self) -> dict[str, Any]:
        audits = self.run.get("audits", {})
        related = {f"Audit of {name}": self.folder / folder / "report.html" for name, folder in audits.items()}
        return {"related": related | {"Comparison": None}}

    def matches(self, of_seeds: bool = False) -> list[Row]:
        """Every head's match. Those between configurations are left out if `of_seeds`, or if they would be too many."""
        runs, rows = (
            self.run["runs"],
            [row | {"place": place} for place, row in enumerate(self.tests("matches") or self.table("matches"))],
        )
        if of_seeds or len(self.seeds) > MATCHED_CONFIGURATIONS:
            return [row for row in rows if runs[row["first"]] == runs[row["second"]]] or rows
        return rows

    def largest_changes(self) -> list[Row]:
        """For each pair of runs, give the changed heads that moved farthest, and those whose roles differ."""
        heads = sorted(self.table("head_changes"), key=lambda row: (not row.get("changed"), -row["distance"]))
        pairs = _grouped(heads, PAIR).values()
        ranked = (each for rows in pairs for each in enumerate(rows))
        return [row for place, row in ranked if place < MOVED_HEADS or row["role"] != row["second_role"]]

    def changed_scores(self) -> dict[str, str]:
        """Label the few scores that the page's table of changes has room for."""
        table = self.tables["head_changes"]
        names = list(changes_by_score(table.assign(changed=table.get("changed", True)))) or ["entropy"]
        return {name: score_label(name) for name in names[:MOST_PAIRS]}

    def strongest_correlations(self) -> list[Row]:
        tested = (row for row in self.tests("correlations") if not math.isnan(row["q"]))
        return [
            min(rows, key=itemgetter("p")) | {"heads": len(rows), "significant": sum(row["shown"] for row in rows)}
            for rows in _grouped(tested, itemgetter("run", "metric")).values()
        ]


def metric_name(name: str) -> str:
    """Keep only the characters that MLflow takes. In a token or a class's name, the others become their numbers."""
    own = r"(?:(?<=seeds_with_piece:)|(?<=seeds_with_sink:)|(?<=seeds_with_class:)|(?<=/best_class_)).*"
    name = re.sub(own, lambda text: re.sub(r"\W", lambda sign: f"u{ord(sign[0]):04X}", text[0]), name)
    return re.sub(r"[^/\w\- ]", "_", name)


def _from_format_1(stored: Tables, notes: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Take out the figures that a comparison of format 1 stored but had not measured."""

    def blank(table: pd.DataFrame, rows: pd.Series, columns: str) -> None:
        for name in table.filter(regex=columns):
            table[name] = table[name].mask(rows.astype(bool))

    tables = {name: table.copy() for name, table in stored.items()}
    runs, scores = tables["runs"], tables["configurations"]
    # Only a note says which runs had too few articles for a part-of-speech or entity role.
    few = "".join(f", {note.partition(': ')[2][:-1]}, " for note in notes if note.startswith("Too few articles"))
    for table in (tables[name] for name in ("runs", "kinds") if name in tables):
        blank(table, table["run"].map(lambda run: f", {run}, " in few), "^(pos|entity)_heads")
    # A ROUGE of 100 is that of the references against themselves.
    copied = runs.reindex(columns=["rougeL"])["rougeL"] == 100
    unscored = runs.loc[copied, "configuration"].tolist()
    blank(runs, copied, "^rouge")
    blank(runs, runs["configuration"].isin(unscored), "over_other_seeds")
    # An interval over seeds did not hold.
    seeded = [*runs.loc[runs["seed"].notna(), "configuration"], *scores.loc[scores["seeds"] > 1, "configuration"]]
    for name, columns in (("configurations", ["configuration"]), ("differences", ["first", "second"])):
        table = tables[name]
        blank(table, table[columns].isin(seeded).any(axis=1), "^(low|high)$")
        tables[name] = table[~(table["metric"].str.match("rouge") & table[columns].isin(unscored).any(axis=1))]
    return tables


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _named(roles: Iterable[str]) -> str:
    return listed(map(role_name, roles), MOST_NAMED)


def _recurring_roles(name: str, rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        yield f"No head of the model “{name}” is shown to have a role."
    elif (seeds := rows[0]["seeds"]) == 1:
        yield f"There is one model, so there are no seeds to compare; its roles are {_named(r['role'] for r in rows)}."
    else:
        shared = [row["role"] for row in rows if row["seeds_with_role"] == seeds]
        every = f"{'both' if seeds == 2 else f'all {seeds}'} seeds of {called(name)}"
        yield f"Roles that {every} have: {_named(shared)}." if shared else f"No role is in {every}."
        if others := [row["role"] for row in rows if row["role"] not in shared]:
            yield f"Roles that only some have: {_named(others)}."


def seeds_with(rows: Sequence[Row], asked: Sequence[str]) -> dict[str, int]:
    """Count the seeds that have each role. A family such as `pos` counts whichever part of speech a head favours."""

    def count(role: str) -> int:
        heads = (row["heads_per_seed"].split() for row in rows if role in (row["role"], family_of(row["role"])))
        return sum(any(map(int, of_seed)) for of_seed in zip(*heads, strict=True))

    return {role: count(role) for role in asked}


def in_most_seeds(rows: Sequence[Row], asked: Sequence[str] = ASKED_ROLES) -> list[str]:
    """Give the roles that more than half of all possible seeds would have, by binomial tests that hold together."""
    counts = seeds_with(rows, asked).items()
    return [role for role, n in counts if n and stats.binom.sf(n - 1, rows[0]["seeds"], 0.5) <= ALPHA / len(asked)]


def _closeness(matches: Sequence[Row]) -> str:
    if all(math.isnan(row["q"]) for row in matches):
        return "not tested: compare again"
    return f"{sum(row['shown'] for row in matches):,} of {len(matches):,}"


def _closer_kinds(matches: Sequence[Row]) -> Iterator[str]:
    by_kind = _grouped(matches, itemgetter("kind")).items()
    if kinds := [f"{_closeness(rows)} {kind} pairs" for kind, rows in by_kind if any(row["shown"] for row in rows)]:
        yield f"Of the heads that were paired across seeds, {listed(kinds)} attend more alike than chance explains."
    elif not all(math.isnan(row["q"]) for row in matches):
        yield "Heads of different seeds are not shown to be more alike than chance explains."


def _numbering(between: str, matched: Sequence[Row], changes: Sequence[Row]) -> Iterator[str]:
    """Say whether a head's number means the same in the other run."""
    comparable = [row for row in matched if not math.isnan(row["same_number"])]
    for alike, rows in _grouped(comparable, itemgetter("numbered_alike")).items():
        own, heads = (int(sum(row[key] for row in rows)) for key in ("same_number", "pairs"))
        pairs, every = (len(set(map(PAIR, each))) for each in (rows, comparable))
        where = f"Between {between}" + (f", in {pairs} of {counted(every, 'pair')}" if every > 1 else "")
        count = f"{where}, {own:,} of {heads:,} heads match the head of their own number"
        if not alike:
            if 2 * own > heads:
                yield f"{count}, which are too few to tell whether the numbers carry over."
            else:
                yield f"{count}, so compare the runs by their roles and not by the heads' numbers."
            continue
        kept = sum(row["role"] == row["second_role"] for row in changes)
        moved = max(changes, key=itemgetter("distance"))
        yield (
            f"{count}, so they can be compared head by head. {kept:,} of those "
            f"{len(changes):,} have the same roles, or none, in both runs. "
            f"{moved['name']} lies farthest from its namesake, at {moved['distance']:.2f}."
        )
        if rows[0]["same_configuration"]:
            yield "Roles that these seeds share may be inherited, and need not arise in a model trained from scratch."
