"""What the attacks showed of each head, in plain sentences."""

from headwise.jobs.attack.tables import main_attacks
from headwise.jobs.intervene.folder import InterventionResults
from headwise.results.result_folder import Row


def evidence(found: InterventionResults) -> list[tuple[str, str]]:
    return [(row["name"], _attack(row)) for row in main_attacks(found)]


def _attack(row: Row) -> str:
    others = [name for name in row["group"].split() if name != row["name"]]
    attacked = f"Attacked within ε = {row['epsilon']:g}" + (f" together with {', '.join(others)}" if others else "")
    if not row["same_summary"]:
        return f"{attacked}, none of {row['articles']} summaries survives the search, at {row['jsd']:.2f} of 0.69 nats."
    return (
        f"{attacked}, {row['same_summary']} of {row['articles']} summaries survive the search, "
        f"with its attention {row['jsd_unchanged']:.2f} of at most 0.69 nats away."
    )
