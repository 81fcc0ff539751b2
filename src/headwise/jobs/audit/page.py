"""An audit's report.html, and the figures and tables that it offers for a paper."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from headwise.heads.head import Kind
from headwise.jobs.ablate.sentences import rounded_up
from headwise.jobs.audit.figures import write_figures
from headwise.jobs.audit.findings import describers, head_rows
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.latex import latex_table
from headwise.jobs.audit.overview import answer, model_map, ranking_of, roles_held
from headwise.jobs.audit.view import tagged_kinds, view_of
from headwise.jobs.intervene.standing import YES
from headwise.jobs.rank.figures import ranking_figures
from headwise.metrics.class_scores import class_column
from headwise.metrics.families.offsets import NEIGHBOR, OFFSETS
from headwise.metrics.families.tenths import TENTHS
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.registry import described
from headwise.metrics.role_names import TAG_NAMES, role_name, token_name
from headwise.metrics.roles import REST, class_role, family_of
from headwise.report.drawing import save_figures
from headwise.report.formatting import for_script
from headwise.report.model_map import kind_name
from headwise.report.pages import render
from headwise.tagging.tagset import ENTITY_CLASSES, POS_TAGS

BINS = 20
_UNSHOWN = re.compile(r"_sd$|^(rest_)?(standout|any)_|^rest_(pos_[A-Z]|ne_)|_[A-Z]+_excess")
METRICS = described()
RELIANCE = (
    "reliance",
    "Reliance",
    "The rise in loss per token under the head's worst ablation. For some, a rough estimate.",
)


def write_audit_report(audit: Audit) -> None:
    figures = audit.folder / "figures"
    figures.mkdir(exist_ok=True)
    write_figures(audit, figures)
    for kind in tagged_kinds(audit):
        (figures / f"table1-{kind}.tex").write_text(latex_table(audit, kind), encoding="utf-8")
    metrics, said = _class_maps(audit) | METRICS, describers(audit)
    data: dict[str, Any] = {
        "kinds": [kind | {"label": kind_name(kind["name"]), "meaning": _reads(kind)} for kind in audit.run["kinds"]],
        "roles": {role: role_name(role) for roles in audit.heads["role"] for role in roles.split()},
        "tagNames": TAG_NAMES,
        "tokens": {token: token_name(token) for token in _tokens(audit)},
        "metrics": [[key, *words] for key, words in metrics.items() if _is_measured(audit, key)],
        "classes": [
            {
                "name": name,
                "role": class_role(name),
                "column": class_column(name),
                "summaries": facts.get("summary_share"),
            }
            for name, facts in audit.classes.items()
        ],
        "tags": {"pos": POS_TAGS, "ne": ENTITY_CLASSES} if audit.run["taggers"] else None,
        "tenths": TENTHS,
        "opening": _opening_head(audit),
        "offsets": list(OFFSETS.items()),
        "shares": {side: audit.run[f"{side}_shares"] for side in ("article", "summary")},
        "heads": {head["name"]: _compact(head) | {"said": _said(head, said)} for head in head_rows(audit)},
        "spread": _spread(audit.scores, metrics),
        **audit.viewer,
    }
    ranked: dict[str, Any] | None = None
    if ranking := ranking_of(audit):
        ranked = {"ranking": ranking, "captions": save_figures(ranking_figures(ranking), figures)}
        ranked |= {"headline": ranking.headline(), "verdicts": ranking.verdicts(), "rounded_up": rounded_up}
        ranked["needed"] = {head["name"] for head in ranking.with_verdict(YES)}
        data["metrics"].append(RELIANCE)
        for head in ranking.heads:
            data["heads"][head["name"]]["reliance"] = for_script(head["reliance"])
            data["heads"][head["name"]]["said"].append(ranking.claim(head))
    needs = {head["name"]: head for head in ranking.heads} if ranking else {}
    sentences = [re.split(r"\b([a-z_]+\.\d+\.\d+)\b", each) for each in answer(audit)]  # heads' names stand apart
    overview = {"answer": sentences, "roles": roles_held(audit), "map": model_map(audit, needs)}
    terms = [label for _, label, *_ in data["metrics"]] + ["by chance, excess, lift, q"] * bool(data["kinds"])
    template = "jobs/audit/templates/page.html"
    render(template, audit.report, terms=terms, audit=view_of(audit), overview=overview, data=data, ranked=ranked)


def _reads(kind: dict[str, Any]) -> str:
    if Kind(**kind).decoder_only:
        return "Through it, the summary attends to the prompt, the article and its own earlier words."
    attended = "its own words" if kind["queries"] == kind["keys"] else f"the {kind['keys']}"
    return f"Through it, the {kind['queries']} attends to {attended}."


def _said(head: dict[str, Any], said: Mapping[str, Callable[[dict[str, Any]], str]]) -> list[str]:
    """A sentence on each of its roles. The page lists the most attended words apart."""
    found = ((role, said.get(role) or said.get(family_of(role))) for role in head["role"].split())
    plain = head | {"top_words": None}
    return [
        f"{_capitalised(role_name(role))}: {_with_subject(sentence(plain))}" for role, sentence in found if sentence
    ]


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def _with_subject(sentence: str) -> str:
    """Those sentences are written to follow a head's name."""
    opening, left_out, rest = sentence.partition(" left out, ") if sentence.startswith("with ") else ("", "", sentence)
    return f"{opening}{left_out}it {rest}"


def _tokens(audit: Audit) -> list[str]:
    """Those that some head favours."""
    cells = audit.heads.filter(regex="taken_out$").stack().dropna()
    left_out = {unquote(token) for cell in cells for token in cell.split()}
    return sorted(left_out | set(audit.heads.filter(["top_piece"]).stack().dropna()))


def _class_maps(audit: Audit) -> dict[str, tuple[str, str, float]]:
    """By column: the label, the meaning, and the least value that is drawn in full colour, as a class may be rare."""
    maps: dict[str, tuple[str, str, float]] = {}
    for name, facts in _held_first(audit):
        column, floor = class_column(name), min(0.2, 2 * facts["word_share"])
        maps |= (
            {
                f"{column}_excess": (
                    f"“{name}” above chance",
                    f"The share on “{name}”, less its value by chance.",
                    floor,
                ),
                column: (f"“{name}”", f"Of the attention on the article's words, the share on “{name}”.", floor),
                f"{column}_lift": (
                    f"“{name}”, lift",
                    f"The share on “{name}”, over that class's share of the words.",
                    3,
                ),
            }
            if facts["words"]
            else {}
        )
    return maps


def _held_first(audit: Audit) -> list[tuple[str, dict[str, Any]]]:
    """The page opens on the first class's map, and on its strongest head."""
    held = set(" ".join(audit.heads["role"]).split())
    return sorted(audit.classes.items(), key=lambda pair: class_role(pair[0]) not in held)


def _is_measured(audit: Audit, column: str) -> bool:
    return column in audit.heads and (column == NEIGHBOR.name or audit.heads[column].notna().any())


def _opening_head(audit: Audit) -> str | None:
    """One with a user's class, or else one through which the summary reads the article: best one that copies."""

    def interest(head: dict[str, Any]) -> tuple[float, ...]:
        writes = audit.writing_kind is not None and head["kind"] == audit.writing_kind.name
        copies = head["copy_score"] if "copying" in head["role"].split() else 0
        return writes, copies, ":" in head["role"], head["role"] not in ("", "sink")

    for name, _ in _held_first(audit):
        if holders := [head for head in head_rows(audit) if class_role(name) in head["role"].split()]:
            return str(max(holders, key=lambda head: head[f"{class_column(name)}_excess"])["name"])
    return max(head_rows(audit), key=interest, default={"name": None})["name"]


def _is_shown(column: str) -> bool:
    """A user's name for a class may look like anything."""
    return column.removeprefix(REST).startswith(class_column("")) or not _UNSHOWN.search(column)


def _compact(head: dict[str, Any]) -> dict[str, Any]:
    present = ((key, value) for key, value in head.items() if not pd.isna(value) and _is_shown(key))
    return {key: for_script(value) if isinstance(value, float) else value for key, value in present}


def _spread(scores: pd.DataFrame, metrics: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For each metric and head, a histogram over articles between that head's lowest and highest value."""
    rows = scores.groupby(HEAD_KEY, sort=False).indices
    spread: dict[str, dict[str, Any]] = {}
    for metric in metrics:
        base = metric if metric in scores else metric.removesuffix("_excess")
        if base not in scores:  # it needs no article, or an earlier release did not measure it
            continue
        column = scores[base].to_numpy(float) - (scores[f"{base}_null"].to_numpy(float) if base != metric else 0)
        spread[metric] = {}
        for head, positions in rows.items():
            if len(values := column[positions][~np.isnan(column[positions])]):
                low, high = float(values.min()), max(float(values.max()), float(values.min()) + 0.01)
                counts = np.histogram(values, BINS, (low, high))[0].tolist()
                spread[metric][".".join(map(str, head))] = [for_script(low), for_script(high), counts]
    return spread
