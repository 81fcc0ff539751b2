"""Holds an audit's result: its findings, its figures for MLflow, and its page."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import unquote

import numpy as np
import pandas as pd

from headwise.heads.head import Kind
from headwise.jobs.audit.report_files import AuditFiles
from headwise.jobs.audit.report_findings import answer, caveats, details, roles_held, through_copying
from headwise.jobs.audit.report_paper import DRAWINGS, captions, latex_table, table_caption, table_columns
from headwise.jobs.audit.report_roles import RoleTest, evidence, role_tests
from headwise.jobs.audit.report_use import ByUse
from headwise.jobs.rank.report import Ranking, relied_on
from headwise.metrics.class_scores import class_column, class_metric
from headwise.metrics.families.positions import NEIGHBOR, OFFSETS, TENTHS
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.registry import HEAD_METRICS, WITH_NULL, described
from headwise.metrics.roles import (
    FAMILIES,
    REST,
    TAG_NAMES,
    class_named,
    class_role,
    family_of,
    role_name,
    token_name,
    without_sinks,
)
from headwise.metrics.rouge import ROUGE
from headwise.report.drawing import CaptionedFigure
from headwise.report.formatting import for_script
from headwise.report.model_map import ModelMap, colour_of, kind_name
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import Output, Row, Tables
from headwise.tagging.tagset import ENTITY_CLASSES, POS_TAGS

MOST_SENTENCES = 5  # The answer has an example only if it stays this short.
BINS = 20  # A head's histogram over articles has so many bars.
# The page's scripts show none of these columns of heads.csv.
_UNSHOWN = re.compile(
    r"_sd$|^uncopied_|_excess_(low|high)$|^(rest_)?(standout|any)_|^rest_(pos_[A-Z]|ne_)|_[A-Z]+_excess"
)


class Audit(AuditFiles):
    """`heads`, `scores`, `articles` and `positions` are DataFrames, and `run` is run.json. A notebook shows it."""

    ROLES: ClassVar = ("positional", "pos", "entity", "sink")  # A table of runs has a column for each of these.
    LARGEST: ClassVar = ("pos_kl_excess", "nep_excess", NEIGHBOR.name)  # The headline has the largest of each.

    @classmethod
    def write(cls, folder: Path, output: Output) -> Self:
        audit = super().write(folder, output)
        audit.scores = output.tables["scores"]  # They may fill much of the memory, so the page reads no second copy.
        return audit

    def __repr__(self) -> str:
        return f"<Audit of {self.run['model']['name']} on {self.run['articles']} articles, in {self.folder}>"

    @cached_property
    def norm_weighted(self) -> "Audit | None":
        """Open the same audit with each weight scaled by the size of its value, if that was asked for."""
        return Audit(self.folder / "norm") if self.analysis.norm_weighted and self.run["view"] == "attention" else None

    @cached_property
    def use_weighted(self) -> "Audit | None":
        """Open the same audit of what each head uses, if that was asked for."""
        return Audit(self.folder / "use") if self.analysis.use_weighted and self.run["view"] == "attention" else None

    @cached_property
    def by_use(self) -> ByUse | None:
        return ByUse(self, self.use_weighted) if self.use_weighted else None

    @cached_property
    def ranked(self) -> Ranking | None:
        if self.ranking is None:
            return None
        sets = self.read("ranking_sets").to_dict("records") if "ranking_sets" in self.run["tables"] else []
        return Ranking(self.ranking, self.run["ranking"], sets)

    @cached_property
    def role_tests(self) -> list[RoleTest]:
        return role_tests(self)

    @cached_property
    def tested_classes(self) -> list[str]:
        """List the user's classes for which a head could have had a role."""
        return [name for name in self.classes if RoleTest(self, class_role(name)).is_tested]

    def findings(self) -> Iterator[Finding]:
        yield from (Finding(note, "caveat") for note in caveats(self))
        if not self.kinds:
            yield Finding("This model has no attention, so it has no heads to audit.", "answer")
            return
        advice = "A role does not show that the model needs a head. To test that, audit with --rank."
        reliance = list(self.ranked.findings()) if self.ranked else [Finding(advice, "answer", standing="untested")]
        further = [*(self.by_use.findings() if self.by_use else ()), *reliance]
        yield from answer(self, self.role_tests, MOST_SENTENCES - sum(each.place == "answer" for each in further))
        yield from map(self._own_finding, self.own_metrics)
        yield from details(self)
        yield from further

    def _own_finding(self, name: str) -> Finding:
        """Show the heads with the most of a user's metric. Where it has a null, that is the most above chance."""
        has_null = _is_measured(self, excess := f"{name}_excess")
        key, rate = excess if has_null else name, self.analysis.false_discovery_rate
        heads = sorted((head for head in self.live_rows if not pd.isna(head[key])), key=lambda head: -head[key])
        rows = [
            {"Head": head["name"], "Mean": Estimate.of(head, name, ".3f")}
            | ({"Above chance": Estimate.of(head, excess)} if has_null else {})
            for head in heads[:MOST_SENTENCES]
        ]
        above = sum(head[f"{name}_q"] <= rate for head in heads)
        claim = (
            f"Your metric {name} is significantly above chance in {above} of {len(heads)} heads. Chance is a head that "
            "attends to the same positions in other articles."
            if has_null
            else f"Your metric {name} has no null: that takes a sum of attention on some words, and several articles."
        )
        return Finding(claim, heads=[head["name"] for head in heads[:MOST_SENTENCES]], table=rows)

    def headline(self) -> dict[str, float]:
        """These figures mean the same in every seed, whichever head holds a role. One not measured is absent."""
        metrics: dict[str, float] = {"articles": self.run["articles"]}
        for key, prefix in (("rouge", "" if self.own_rouge else "given_"), ("lead_rouge", "lead_")):
            metrics |= {f"{prefix}{name}": self.run[key][name] for name in ROUGE if self.run[key]}
        counted = {role: role for role in (*self.ROLES, *FAMILIES) if role in self.tested_roles}
        counted |= {class_metric(name): class_role(name) for name in self.tested_classes}
        metrics |= {f"{name}_heads": len(RoleTest(self, role).holders) for name, role in counted.items()}
        metrics |= self.by_use.tally if self.by_use and self.by_use.tally["roles_tested_by_use"] else {}
        scores = {name: self.candidates(name)[name] for name in self.LARGEST}
        scores |= {name: self.live_heads[name] for name in self.own_metrics}
        return metrics | {f"max_{name}": float(each.max()) for name, each in scores.items() if each.notna().any()}

    def candidates(self, largest: str) -> pd.DataFrame:
        """Return the heads among which one of LARGEST is sought.

        Without any entity in the articles, no head has a NEP.
        """
        if largest == "nep_excess" and self.run["article_shares"].get("nep") == 0:
            return self.tag_heads.iloc[:0]
        return self.reading_heads if largest == NEIGHBOR.name else self.tag_heads

    def metrics(self) -> dict[str, float]:
        columns = self._logged_columns().items()
        metrics = {f"{head['name']}/{name}": head[column] for column, name in columns for head in self.head_rows}
        return metrics | (self.ranked.metrics() if self.ranked else {})

    def side_by_side(self) -> Tables:
        """A head's number means nothing in a seed that was trained from scratch, so seeds are compared by role.

        The second table has no column `role`, or MLflow would group by it too, and show one head for each role.
        """
        roles, tested = [], [*self.tested_roles, *map(class_role, self.tested_classes)]
        for role in dict.fromkeys((*self.ROLES, *self.tested_roles, *map(class_role, self.classes))):
            names = [head["name"] for head in RoleTest(self, role).holders]
            count = len(names) if names or role in tested else None
            roles.append(
                {"role": role, "heads": ", ".join(names) or ("none" if count == 0 else "not tested"), "count": count}
            )
        scores = self.live_heads[list(self._logged_columns())].dropna(axis="columns", how="all")
        heads = scores.assign(
            head=[head["name"] for head in self.live_rows], roles=self.live_heads["role"].replace("", "none")
        )
        return {"roles": pd.DataFrame(roles), "heads": heads[["head", "roles", *scores]]}

    def _logged_columns(self) -> dict[str, str]:
        """Map the columns of heads.csv that MLflow gets to their metrics' names."""
        ends = ("", "_null", "_excess")
        names = {name: name for name in (*HEAD_METRICS, *(name + end for name in WITH_NULL for end in ends))}
        names |= {class_column(name) + end: class_metric(name) + end for name in self.classes for end in ends}
        names |= {name + end: name + end for name in self.own_metrics for end in ends}
        return {column: name for column, name in names.items() if column in self.heads}

    def model_map(self, needs: Mapping[str, Row]) -> ModelMap:
        return ModelMap(self.run["kinds"], {head["name"]: head["role"] for head in self.live_rows}, needs)

    @cached_property
    def captions(self) -> dict[str, str]:
        """Return the captions of the paper's figures, by name."""
        return captions(self)

    def figures(self) -> Iterator[CaptionedFigure]:
        for name, caption in self.captions.items():
            yield CaptionedFigure(name, caption, DRAWINGS[name](self), for_paper=True)
        yield from self.ranked.figures() if self.ranked else ()

    def paper_tables(self) -> dict[str, Row]:
        """Table 1 for each kind that attends to the article, with cross-attention first, as in the paper."""
        names = [name for name, kind in self.kinds.items() if kind.keys == "article"]
        tables = {name: table_columns(self, name) for name in sorted(names, key=lambda name: name != "cross")}
        return {name: {"caption": table_caption(self, own), "columns": own} for name, own in tables.items()}

    def attachments(self) -> dict[str, str]:
        return {f"table1-{kind}.tex": latex_table(self, kind) for kind in self.paper_tables()}

    def page(self) -> dict[str, Any]:
        data, needs = _script_data(self), {head["name"]: head for head in self.ranked.heads} if self.ranked else {}
        if self.ranked:
            data["metrics"].append(
                ["reliance", "Reliance", f"The {self.ranked.measure.name} when the head is ablated."]
            )
            for name, head in needs.items():
                data["heads"][name]["reliance"] = for_script(head["reliance"])
                data["heads"][name]["said"].append(self.ranked.claim(head))
        for head in self.head_rows if self.by_use else ():
            data["heads"][head["name"]]["use"] = self.by_use and self.by_use.side_by_side(head)
        return {
            "data": data,
            "by_use": self.by_use,
            "through_copying": through_copying,
            "terms": [label for _, label, *_ in data["metrics"]] + ["by chance, excess, lift, q"] * bool(self.kinds),
            # The heads' names stand apart, so that the page can link them.
            "answer": [re.split(r"\b([a-z_]+\.\d+\.\d+)\b", each.claim) for each in self.findings_at("answer")],
            "held": roles_held(self),
            "colour_of": colour_of,
            "map": self.model_map(needs),
            "relied_on": lambda heads: relied_on([needs[head["name"]] for head in heads]),
        }


def _script_data(audit: Audit) -> Row:
    """Collect what the page's scripts draw the maps, a head's panel and the viewer from."""
    metrics = _own_maps(audit) | _class_maps(audit) | described()
    return {
        "kinds": [
            vars(kind) | {"label": kind_name(name), "meaning": _reads(kind)} for name, kind in audit.kinds.items()
        ],
        "roles": {role: role_name(role) for roles in audit.heads["role"] for role in roles.split()},
        "tagNames": TAG_NAMES,
        "tokens": {token: token_name(token) for token in _tokens(audit)},
        "metrics": [[key, *words] for key, words in metrics.items() if _is_measured(audit, key)],
        "classes": [
            {
                "name": name,
                "role": class_role(name),
                "column": class_column(name),
                "summaries": own.get("summary_share"),
            }
            for name, own in audit.classes.items()
        ],
        "tags": {"pos": POS_TAGS, "ne": ENTITY_CLASSES} if audit.run["taggers"] else None,
        "tenths": TENTHS,
        "opening": _opening_head(audit),
        "offsets": list(OFFSETS.items()),
        "shares": {side: audit.run[f"{side}_shares"] for side in ("article", "summary")},
        "heads": {head["name"]: _panel(audit, head) for head in audit.head_rows},
        "spread": _spread(audit.scores, metrics),
        **audit.viewer,
    }


def _panel(audit: Audit, head: Row) -> Row:
    """Give a head's figures, its excesses as text, and a sentence on each role that the user did not write in."""
    figures = {
        key: for_script(value) if isinstance(value, float) else value
        for key, value in head.items()
        # A user's name for a class may look like anything, so all its columns are kept.
        if not pd.isna(value)
        and (key.removeprefix(REST).startswith((class_column(""), *audit.own_metrics)) or not _UNSHOWN.search(key))
    }
    styles = {"pos_kl": "+.2f", "nep": "+.2f"}
    styles |= {start + class_column(name): "+.1%" for name in audit.classes for start in ("", REST)}
    known = (role for role in head["role"].split() if family_of(role) in FAMILIES or class_named(role) in audit.classes)
    return figures | {
        "excess": {key: str(Estimate.of(head, f"{key}_excess", styles[key])) for key in styles if key in figures},
        "said": [str(evidence(audit, role, head)) for role in known]
        + [f"Your metric {name} is {Estimate.of(head, name, '.3f')}." for name in audit.own_metrics if name in figures],
    }


def _reads(kind: Kind) -> str:
    if kind.decoder_only:
        return "Through it, the summary attends to the prompt, the article and its own earlier words."
    attended = "its own words" if kind.queries == kind.keys else f"the {kind.keys}"
    return f"Through it, the {kind.queries} attends to {attended}."


def _tokens(audit: Audit) -> list[str]:
    """List the tokens that some head favours."""
    cells = audit.heads.filter(regex="taken_out$").stack().dropna()
    left_out = {unquote(token) for cell in cells for token in cell.split()}
    return sorted(left_out | set(audit.heads.filter(["top_piece"]).stack().dropna()))


def _own_maps(audit: Audit) -> dict[str, tuple[str, str, float]]:
    """Give what `_class_maps` gives. Nothing is known of a metric's range, so its largest value gets full colour."""
    maps: dict[str, tuple[str, str, float]] = {}
    for name in audit.own_metrics:
        maps[name] = name, "Your own metric, averaged over rows and then articles.", 1e-9
        maps[f"{name}_excess"] = f"{name} above chance", "Your own metric, less its value by chance.", 0.1
    return maps


def _class_maps(audit: Audit) -> dict[str, tuple[str, str, float]]:
    """Give each map's label, its meaning, and the least value in full colour, which is low for a rare class."""
    maps: dict[str, tuple[str, str, float]] = {}
    for name, facts in _held_first(audit):
        column, own, floor = class_column(name), f"“{name}”", min(0.2, 2 * facts["word_share"])
        if facts["words"]:
            maps[f"{column}_excess"] = f"{own} above chance", f"The share on {own}, less its value by chance.", floor
            maps[column] = own, f"Of the attention on the article's words, the share on {own}.", floor
            maps[f"{column}_lift"] = f"{own}, lift", f"The share on {own}, over that class's share of the words.", 3
    return maps


def _held_first(audit: Audit) -> list[tuple[str, Row]]:
    """List the user's classes, first those that some head favours. The page opens on the first one's map."""
    held = set(" ".join(audit.heads["role"]).split())
    return sorted(audit.classes.items(), key=lambda pair: class_role(pair[0]) not in held)


def _is_measured(audit: Audit, column: str) -> bool:
    return column in audit.heads and (column == NEIGHBOR.name or audit.heads[column].notna().any())


def _opening_head(audit: Audit) -> str | None:
    """The page opens on a head with a user's class, or else on one that reads for the summary, and best copies."""

    def interest(head: Row) -> tuple[float, ...]:
        writes = audit.writing_kind is not None and head["kind"] == audit.writing_kind.name
        copies = head["copy_score"] if "copying" in head["role"].split() else 0
        return writes, copies, ":" in without_sinks(head["role"]), bool(without_sinks(head["role"]))

    for name, _ in _held_first(audit):
        if holders := [head for head in audit.head_rows if class_role(name) in head["role"].split()]:
            return str(max(holders, key=lambda head: head[f"{class_column(name)}_excess"])["name"])
    return max(audit.head_rows, key=interest, default={"name": None})["name"]


def _spread(scores: pd.DataFrame, metrics: Iterable[str]) -> dict[str, Row]:
    """For each metric and head, give a histogram over articles between that head's lowest and highest value."""
    rows = scores.groupby(HEAD_KEY, sort=False).indices
    spread: dict[str, Row] = {}
    for metric in metrics:
        base = metric if metric in scores else metric.removesuffix("_excess")
        if base not in scores:  # It has no score by article.
            continue
        column = scores[base].to_numpy(float) - (scores[f"{base}_null"].to_numpy(float) if base != metric else 0)
        spread[metric] = {}
        for head, positions in rows.items():
            if len(values := column[positions][~np.isnan(column[positions])]):
                low, high = float(values.min()), max(float(values.max()), float(values.min()) + 0.01)
                counts = np.histogram(values, BINS, (low, high))[0].tolist()
                spread[metric][".".join(map(str, head))] = [for_script(low), for_script(high), counts]
    return spread
