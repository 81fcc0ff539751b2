"""What the attacks showed of each head, in plain sentences."""

from headwise.jobs.attack.tables import main_attacks
from headwise.jobs.intervene.folder import InterventionResults
from headwise.results.result_folder import Row


def evidence(found: InterventionResults) -> list[tuple[str, str]]:
    return [(row["name"], _attack(row)) for row in main_attacks(found)]


def _attack(row: Row) -> str:
    others = [name for name in row["group"].split() if name != row["name"]]
    attacked = f"Attacked within ε = {row['epsilon']:g}" + (f" together with {', '.join(others)}" if others else "")
    among = f"{row['survived'] or 'none'} of {row['articles']} summar{'y' if row['articles'] == 1 else 'ies'}"
    result = f"{attacked}, {among} {'survive' if row['survived'] > 1 else 'survives'} the search"
    distance, where = row["jsd_unchanged" if row["survived"] else "jsd"], " on the article" * ("article_mass" in row)
    sentences = [f"{result}, with its attention{where} {distance:.2f} of at most 0.69 nats away."]
    if unmoved := row["same_summary"] - row["survived"]:
        sentences.append(f"{unmoved} stayed the same only with the learned attention at some steps.")
    if where:
        sentences.append(f"The article has {row['article_mass']:.0%} of its attention, and the rest was left alone.")
    return " ".join(sentences)
