"""A run's model, as its study decodes with it."""

from headwise.config import Decoding
from headwise.models.loading import load_model
from headwise.models.summarizer import Summarizer
from headwise.study.runs import Run


def study_model(run: Run) -> Summarizer:
    summarizer = load_model(run.checkpoint, run.loading)
    if run.seed is not None:  # params.yaml may have changed since training, and it alone counts
        summarizer.saved_decoding = Decoding()
    return summarizer
