"""What a study's report says of its faithfulness checks and explanations."""

from typing import Any

from headwise.jobs.explain.folder import Explanation
from headwise.jobs.faithfulness.folder import Faithfulness
from headwise.jobs.faithfulness.sentences import marked_counts
from headwise.study.runs import Study


def checked_summaries(study: Study, run: str) -> list[dict[str, Any]]:
    """A `sentence`, and a `label` and `report` for a link, for each folder that the run has."""
    found = []
    if (folder := study.faithfulness / run).is_dir():
        check = Faithfulness(folder)
        found.append({"sentence": marked_counts(check), "label": "Open the summaries by risk", "report": check.report})
    for folder in sorted((study.explanations / run).glob("[0-9]*/"), key=lambda each: int(each.name)):
        explained = Explanation(folder)
        label = f"See where the words of {explained.run['id']} came from"
        found.append({"sentence": "", "label": label, "report": explained.report})
    return found
