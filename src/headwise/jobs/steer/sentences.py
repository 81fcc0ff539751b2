"""What steering showed of each head, in plain sentences."""

from headwise.jobs.intervene.folder import InterventionResults
from headwise.report.formatting import signed, with_interval
from headwise.results.result_folder import Row


def evidence(found: InterventionResults) -> list[tuple[str, str]]:
    return [(row["name"], _steering(row)) for row in found.table("steering_effects")]


def _steering(row: Row) -> str:
    if not row["articles"]:
        return f"It could not be steered: no article has a word of the class {row['to']}."
    count, swaps = (
        f", which is {with_interval(row, f'{measure}_difference', 2)} more than control heads give"
        for measure in ("delta_to", "swaps")
    )
    count, swaps = (count, swaps) if row["controls"] else ("", ". There is no control head")
    return (
        f"Steered onto {row['to']} in {row['articles']} articles, it moves a summary's count of {row['to']} by "
        f"{signed(row['delta_to'], 2)}{count}. {row['from'] or 'Another entity'} turns into {row['to']} "
        f"{row['swaps']:.2f} times a summary{swaps}."
    )
