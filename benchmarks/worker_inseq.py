"""Inseq's attribution of some steps of given summaries, with its default settings. `explain.py` starts it."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import inseq
import torch
from inseq.data import BatchEncoding


def encoded(model: Any, ids: list[int]) -> BatchEncoding:
    """The very tokens that Headwise explained: a summary's text need not split into those that were written."""
    given = torch.tensor([ids])
    baseline = torch.full_like(given, model.tokenizer.unk_token_id)
    tokens = [model.tokenizer.convert_ids_to_tokens(ids)]
    return BatchEncoding(given, torch.ones_like(given), input_tokens=tokens, baseline_ids=baseline)


def attribute(model: Any, row: dict[str, Any]) -> dict[str, Any]:
    started, scores = (time.perf_counter(), time.process_time()), {}
    for word, steps in row["steps"].items():
        target = encoded(model, [model.model.config.decoder_start_token_id, *row["target"][: steps[-1] + 1]])
        found = model.attribution_method.prepare_and_attribute(
            encoded(model, row["source"]),
            target,
            attr_pos_start=steps[0] + 1,
            show_progress=False,
            pretty_progress=False,
        )
        by_step = found[0].sequence_attributions[0].aggregate().source_attributions
        assert by_step.shape == (len(row["source"]), len(steps))
        scores[word] = by_step.sum(1).tolist()
    seconds = {"seconds": time.perf_counter() - started[0], "cpu_seconds": time.process_time() - started[1]}
    return {"scores": scores, **seconds}


if __name__ == "__main__":
    name, method, file = sys.argv[1:]
    loaded = inseq.load_model(name, method, device="cpu")
    loaded.model.requires_grad_(False)  # it needs no weight's gradient
    print(json.dumps([attribute(loaded, row) for row in json.loads(Path(file).read_text())]))
