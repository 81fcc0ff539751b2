"""What the jobs in a folder say of each head, gathered."""

from typing import Any

from headwise.jobs.intervene.folder import InterventionResults

TOLD = 3


def verdicts(found: InterventionResults) -> list[dict[str, Any]]:
    """Per head: `name`, `role`, `relies`, `claim`, and every job's `evidence`.

    The heads are those that a job judged, or else all that there is evidence on.
    """
    evidence: dict[str, list[str]] = {}
    for job in found.jobs:
        for name, sentence in job.evidence(found):
            evidence.setdefault(name, []).append(sentence)
    if judged := [head for job in found.jobs for head in job.verdicts(found)]:
        return [head | {"evidence": [*head["evidence"], *evidence.pop(head["name"], ())]} for head in judged]
    return [
        {"name": name, "role": "", "relies": None, "claim": "", "evidence": said} for name, said in evidence.items()
    ]


def answer(found: InterventionResults) -> list[str]:
    """A job that gives no answer of its own has its headline, or else what it found of the first heads or sets."""
    if said := [sentence for job in found.jobs for sentence in job.answer(found)]:
        return said
    heads = [f"{head['name']}: {head['claim'] or ' '.join(head['evidence'])}" for head in verdicts(found)[:TOLD]]
    return heads or list(filter(None, [headline(found)]))


def notes(found: InterventionResults) -> str:
    """What the headline says beyond the answer."""
    rest = headline(found)
    for sentence in answer(found):
        rest = rest.replace(sentence, "", 1)
    return " ".join(rest.split())


def headline(found: InterventionResults) -> str:
    if not found.run["articles"]:
        return "No interventions were run: their budget is 0 articles."
    if found.tables:
        return " ".join(filter(None, (job.headline(found) for job in found.jobs)))
    if found.run["kinds"]:
        return "No head has a role, and none was named."
    return "This model has no heads to intervene on."
