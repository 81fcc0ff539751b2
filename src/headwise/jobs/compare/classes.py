"""Users' classes in a comparison: a name must mean the same words in every audit."""

from itertools import combinations

from headwise.errors import HeadwiseError
from headwise.jobs.audit.folder import Audit
from headwise.metrics.class_scores import class_column

_BEST, _EXCESS = f"best_{class_column('')}", "_excess"


def best_metric(name: str) -> str:
    """The metric of configurations.csv for a class."""
    return _BEST + name + _EXCESS


def class_of(metric: str) -> str | None:
    return metric.removeprefix(_BEST).removesuffix(_EXCESS) if metric.startswith(_BEST) else None


def check_same_classes(audits: dict[str, Audit]) -> list[str]:
    """Refuse a name that marks other words in another audit. Return notes on the classes that only some have."""
    for (first, ours), (second, theirs) in combinations(audits.items(), 2):
        for name in (name for name in ours.classes if name in theirs.classes):
            if (article := _first_difference(name, ours, theirs)) is not None:
                raise HeadwiseError(
                    f"{first} and {second} both have a class {name!r}, but it marks different words in the article "
                    f"{article!r}. Audit both with the same classes, or give the two classes different names."
                )
    return [
        f"Audited without the class “{name}”, and so without its role: {', '.join(without)}."
        for name in dict.fromkeys(name for audit in audits.values() for name in audit.classes)
        if (without := [run for run, audit in audits.items() if name not in audit.classes])
    ]


def _first_difference(name: str, first: Audit, second: Audit) -> str | None:
    """As far as both models read."""
    ours, theirs = (audit.articles.set_index("id") for audit in (first, second))
    for article in ours.index.intersection(theirs.index):
        read = min(len(table.at[article, "offsets"]) for table in (ours, theirs))
        one, other = ([at for at in table.at[article, "classes"][name] if at < read] for table in (ours, theirs))
        if one != other:
            return str(article)
    return None
