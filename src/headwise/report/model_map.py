"""Draws one map of a whole model: each head coloured by its roles, and sized by how much the model needs it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from headwise.metrics.roles import CLASS, FAMILIES, family_of, role_names
from headwise.results.findings import Estimate
from headwise.results.result_folder import Row

# These are Okabe and Ito's colours, and two of Paul Tol's.
_COLOURS = {
    CLASS: "#1b1f24",
    "copying": "#D55E00",
    "induction": "#CC79A7",
    "previous": "#009E73",
    "duplicate": "#999933",
    "positional": "#0072B2",
    "entity": "#882255",
    "pos": "#E69F00",
    "piece": "#56B4E9",
    "sink": "#7d8791",
}
NO_ROLE = "#d9dde2"
STEPS = (0.003, 0.03, 0.3)  # The smallest dot, a middling one and the largest stand for these nats per token.
SMALLEST, UNSIZED = 0.42, 0.8  # These are shares of a cell's width.
ROOM, WIDEST_CELL, NARROWEST_CELL = 520, 30, 9  # These are pixels.
_KINDS = {"encoder": "Encoder", "cross": "Cross-attention", "decoder": "Decoder"}
_VERDICTS = {"yes": "The model relies on it.", "no": "The model does not rely on it alone."}


@dataclass(frozen=True)
class Measure:
    """What a head's `reliance` is: its column in the tables, its name in a sentence, and its format."""

    column: str
    name: str
    style: str

    def shown(self, value: float) -> str:
        return str(Estimate(value, style=self.style))

    def of(self, row: Row, suffix: str = "") -> Estimate:
        return Estimate.of(row, self.column + suffix, self.style)

    @property
    def heading(self) -> str:
        return self.name[0].upper() + self.name[1:]


KL, LOSS = Measure("kl", "KL divergence", ".3f"), Measure("delta_nll", "rise in loss", "+.3f")


def measure_of(heads: Iterable[Row]) -> Measure:
    """Reliance is `kl`, except in the results of 0.4.0 and earlier, whose heads are marked `by_loss`."""
    return LOSS if any(head.get("by_loss") for head in heads) else KL


def colour_of(role: str) -> str:
    return _COLOURS.get(family_of(role), _COLOURS[CLASS])


def head_colour(roles: str) -> str:
    """Give one colour for a cell of the column `role`: that of its role which comes first in a legend."""
    return colour_of(min(roles.split(), key=role_order)) if roles else NO_ROLE


def role_order(role: str) -> int:
    return list(_COLOURS).index(family) if (family := family_of(role)) in _COLOURS else 0


def kind_name(kind: str) -> str:
    return _KINDS.get(kind, kind.replace("_", " ").capitalize())


def dot_size(reliance: float) -> float:
    """The scale is logarithmic, since a few heads matter a hundred times more than most."""
    low, _, high = STEPS
    return SMALLEST + (1 - SMALLEST) * math.log(min(max(reliance, low), high) / low) / math.log(high / low)


@dataclass
class ModelMap:
    kinds: Sequence[Row]  # They are as run.json has them.
    roles: Mapping[str, str]  # Each head's roles, by its name.
    needs: Mapping[str, Row]  # Each measured head's `reliance`, and whether the model `relies` on it.

    @cached_property
    def sized(self) -> bool:
        """Among heads that were not measured, a small dot would pass for one that is not needed."""
        return len(self.needs) > sum(kind["layers"] * kind["heads"] for kind in self.kinds) / 2

    @cached_property
    def measure(self) -> Measure:
        return measure_of(self.needs.values())

    @property
    def estimated(self) -> bool:
        return any(need.get("unchecked") for need in self.needs.values())

    @property
    def undecided(self) -> bool:
        return any(need["relies"] not in _VERDICTS for need in self.needs.values())

    @property
    def cell(self) -> int:
        """Give a cell's width in pixels. The kinds stand side by side or in several rows, whichever gives more room."""
        layers, heads = (max(kind[size] for kind in self.kinds) + 2 for size in ("layers", "heads"))
        fits = (min(ROOM / (heads * n), ROOM / (layers * math.ceil(len(self.kinds) / n))) for n in (1, 2, 3))
        return int(min(WIDEST_CELL, max(NARROWEST_CELL, *fits)))

    @property
    def sizes(self) -> dict[float, float]:
        return {step: dot_size(step) for step in STEPS}

    def dot(self, name: str) -> Row:
        roles, need = self.roles.get(name, ""), self.needs.get(name)
        colours = list(dict.fromkeys(map(colour_of, roles.split()))) or [NO_ROLE]
        parts = (f"{each} {n / len(colours):.0%} {(n + 1) / len(colours):.0%}" for n, each in enumerate(colours))
        said = [f"{name}: {role_names(roles) or 'no role'}." if self.roles else f"{name}."]
        if need:
            about = "roughly " * bool(need.get("unchecked"))
            said += [
                f"Ablating it gives a {self.measure.name} of {about}{self.measure.shown(need['reliance'])}.",
                _VERDICTS.get(need["relies"], ""),
            ]
        return {
            "roles": roles,
            "paint": colours[0] if len(colours) == 1 else f"conic-gradient({', '.join(parts)})",
            "size": UNSIZED if not self.sized else dot_size(need["reliance"]) if need else 0.15,
            "needed": bool(need) and self.needs[name]["relies"] == "yes",
            "title": " ".join(filter(None, said)),
        }


def legend(maps: Sequence[ModelMap]) -> dict[str, str]:
    return colours_of(roles for each in maps for roles in each.roles.values())


def colours_of(cells: Iterable[str]) -> dict[str, str]:
    """Give the colours of the roles in these cells of the column `role`, by name."""
    held = {family_of(role) for roles in cells for role in roles.split()}
    names = {name: family.label for name, family in FAMILIES.items()}
    return {names.get(each, "your classes"): colour_of(each) for each in sorted(held, key=role_order)}
