"""The gradient's estimate against a plain forward pass, and exact ablation against a loop of TransformerLens hooks.

    python benchmarks/ranking.py MODEL CORPUS --lens .venv-lens/bin/python [--every N]

Each contestant runs in a process of its own, on articles of 400 words with their references.
`--every 4` ablates every fourth layer's heads, and scales the time up to all heads.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measure import measure

Row = dict[str, Any]
WORDS, PASSES = 400, 4


def timed(work: Callable[[], Any], times: int = 1) -> tuple[float, Any]:
    started = time.perf_counter()
    results = [work() for _ in range(times)]
    return (time.perf_counter() - started) / times, results[0]


def lens(name: str, row: Row) -> Row:
    from transformer_lens.model_bridge import TransformerBridge

    network = TransformerBridge.boot_transformers(name, device="cpu", dtype=torch.float32)
    source, target = torch.tensor([row["source"]]), torch.tensor(row["target"])
    inputs = {"decoder_input_ids": torch.tensor([row["fed"]])} if row["fed"] else {}
    places = {"encoder": "encoder_blocks.{}.attn", "cross": "decoder_blocks.{}.cross_attn"}
    places["decoder"] = "decoder_blocks.{}.self_attn" if row["fed"] else "blocks.{}.attn"

    def silence(outputs: torch.Tensor, hook: Any, head: int) -> torch.Tensor:
        outputs.view(*outputs.shape[:2], row["heads_in_layer"], -1)[:, :, head] = 0
        return outputs

    def loss(hooks: list[Any]) -> float:
        logits = network.run_with_hooks(source, fwd_hooks=hooks, **inputs)
        return float(torch.nn.functional.cross_entropy(logits[0, -len(target) :], target))

    with torch.no_grad():
        whole = loss([])
        hooks = [(f"{places[kind].format(n)}.o.hook_in", partial(silence, head=head)) for kind, n, head in row["heads"]]
        seconds, rises = timed(lambda: [loss([hook]) - whole for hook in hooks])
    return {"zero": seconds, "rises": rises}


def ours(name: str, row: Row) -> Row:
    import headwise
    from headwise.effects.ablations import of_each_head
    from headwise.effects.estimates import measure_gradients
    from headwise.effects.passes import HeadPass
    from headwise.heads.head import Head
    from headwise.process import keep_freed_memory

    keep_freed_memory()
    model, heads = headwise.load(name), [Head(*head) for head in row["heads"]]
    given = model, model.readable(row["article"]), row["summary"]
    inputs = {"decoder_input_ids": torch.tensor([row["fed"]])} if row["fed"] else {"logits_to_keep": len(row["target"])}
    plain = torch.no_grad()(partial(model.model, torch.tensor([row["source"]]), use_cache=False, **inputs))  # type: ignore[attr-defined]
    estimate = partial(measure_gradients, model, given[1], [row["summary"]], True)
    plain(), estimate()
    times = {"plain": timed(plain, PASSES)[0], "estimate": timed(estimate, PASSES)[0]}
    times["zero"], effects = timed(lambda: HeadPass(*given).effects(of_each_head(heads, ["zero"])))
    times["zero and uniform"] = timed(lambda: HeadPass(*given).effects(of_each_head(heads)))[0]
    return times | {"rises": effects[:, 0].tolist()}


def prepare(name: str, options: Row) -> Row:
    import headwise
    from headwise.corpus.selection import load_corpus

    model: Any = headwise.load(name)
    record = next(each for each in load_corpus(options["corpus"], None, 50)[0] if len(each.text(WORDS)) == WORDS)
    batch = model.training_batch([record.article], [record.summary], WORDS, WORDS)
    source, labels, fed = batch["input_ids"][0].tolist(), batch["labels"][0], None
    if model.model.config.is_encoder_decoder:
        fed = model.model.prepare_decoder_input_ids_from_labels(labels=labels[None])[0].tolist()
    every = options["every"]
    heads = [head for head in model.heads() if head.layer % every == every // 2]
    row = {"source": source if fed else source[:-1], "fed": fed, "target": labels[labels >= 0].tolist()}
    row |= {"heads": heads, "heads_in_layer": model.kinds[0].heads, "scale": len(model.heads()) / len(heads)}
    return row | {"article": record.text(WORDS).text, "summary": record.summary}


def main() -> None:
    if sys.argv[1:2] == ["--contest"]:
        contestant = {each.__name__: each for each in (prepare, ours, lens)}[sys.argv[2]]
        return print(json.dumps(contestant(sys.argv[3], json.loads(Path(sys.argv[4]).read_text()))))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "corpus", "--lens"):
        parser.add_argument(name)
    parser.add_argument("--every", type=int, default=1)
    options = parser.parse_args()

    def run(python: list[str], name: str, given: Row) -> Row:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_text(json.dumps(given))
            return json.loads(
                measure([*python, __file__, "--contest", name, options.model, file.name])[0].splitlines()[-1]
            )

    row, rises = run([sys.executable], "prepare", vars(options)), []
    pythons = {"ours": [sys.executable], "lens": options.lens and [options.lens]}
    for name, times in ((name, run(python, name, row)) for name, python in pythons.items() if python):
        rises += [torch.tensor(times.pop("rises"))] if "rises" in times else []
        for work, seconds in times.items():
            print(f"{name}, {work}: {seconds * (row['scale'] if 'zero' in work else 1):.2f} s", flush=True)
    if options.lens:
        print(f"The rises in loss differ by at most {(gap := (rises[0] - rises[1]).abs().max()):.1g}.")
        if gap > 1e-3:
            sys.exit("So the two did not do the same work, and their times do not compare.")


if __name__ == "__main__":
    main()
