"""Turn the corpus into Arrow splits, and validate them."""

from headwise.corpus.splits import prepare_splits
from headwise.results.staging import staged_folder
from headwise.study.runs import CORPUS, Study
from headwise.study.validation import check_splits


def prepare(study: Study) -> None:
    with staged_folder(study.splits, "splits") as folder:
        check_splits(prepare_splits(CORPUS, folder))
