"""The model's tests and a training benchmark, on a GPU if there is one, from this source tree.

    python benchmarks/gpu.py [--compile]

It needs torch, transformers 4.57 or 5, accelerate, entmax, pydantic, jaxtyping, regex, rich, segtok, ruamel.yaml,
filelock, pytest and hypothesis.
It needs no MLflow, DVC, Optuna, Flair, Great Expectations or datasets. The benchmark's text is generated.
For a host that lacks some of these and has no network, see docs/performance.md.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers

ROOT = Path(__file__).resolve().parents[1]
TESTS = ["tests/test_beam.py", "tests/test_copy_transformer.py", "tests/test_training.py", "tests/test_device.py"]
SOURCE_WORDS, SUMMARY_WORDS = 400, 59


def matrix_rate(gpu: bool) -> float:
    """The best rate, in operations a second, of a large square product in training's precision."""
    from headwise.models.devices import gpu_has_bfloat16

    size, dtype = 8192 if gpu else 1024, torch.bfloat16 if gpu and gpu_has_bfloat16() else torch.float32
    matrix, rates = torch.randn(size, size, dtype=dtype, device="cuda" if gpu else "cpu"), []
    for _ in range(5):
        started, products = time.perf_counter(), 50 if gpu else 2
        for _ in range(products):
            product = matrix @ matrix
        product[0, 0].item()  # waits for the GPU
        rates.append(products * 2 * size**3 / (time.perf_counter() - started))
    return max(rates)


def operations_per_article(config: Any, source: Any = SOURCE_WORDS, target: Any = SUMMARY_WORDS + 1) -> Any:
    """Matrix products only, forward and backward, for so many tokens. Those may be arrays."""
    width = config.width
    feed_forward = 2 * width * config.feed_forward
    encoder = source * (4 * width**2 + feed_forward + 2 * source * width)
    decoder = target * (6 * width**2 + feed_forward + 2 * (source + target) * width) + source * 2 * width**2
    return 6 * (config.encoder_layers * encoder + config.decoder_layers * decoder + target * width * config.vocab_size)


def benchmark(compiled: bool, batch: int | None, architecture: Any = None) -> dict[str, Any]:
    """By default, of the paper's architecture."""
    from timing import articles_per_second, generated_rows

    from headwise.config import Architecture
    from headwise.models.devices import gpu_has_bfloat16
    from headwise.models.word.vocabulary import Vocabulary
    from headwise.process import keep_freed_memory
    from headwise.training.setup import build_model

    keep_freed_memory()
    gpu = torch.cuda.is_available()
    # On a GPU, the paper's 8 accumulated batches as one, which gives the same gradient.
    batch, untimed, steps = (batch or 80, 20, 120) if gpu else (batch or 4, 2, 4)
    rows = generated_rows(10 * batch, SOURCE_WORDS, SUMMARY_WORDS)
    architecture = architecture or Architecture()
    summarizer = build_model(architecture, Vocabulary(f"w{word}" for word in range(architecture.vocabulary)))
    rate, limit = articles_per_second(summarizer, rows, batch, untimed, steps, compile=compiled), matrix_rate(gpu)
    return {
        "device": torch.cuda.get_device_name() if gpu else "cpu",
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "compiled": compiled,
        "bf16": gpu_has_bfloat16(),
        "articles_per_batch": batch,
        "articles_per_second": round(rate, 2),
        "matrix_tflops": round(limit / 1e12, 3),
        "share_of_matrix_rate": round(rate * operations_per_article(summarizer.model.config) / limit, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compile", action="store_true", help="benchmark under torch.compile")
    parser.add_argument("--batch", type=int, help="articles a batch")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--skip-benchmark", action="store_true")
    options = parser.parse_args()
    sys.path.insert(0, str(ROOT / "src"))
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "not fine_tuning", *TESTS]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([sys.path[0], os.environ.get("PYTHONPATH", "")])}
    status = 0 if options.skip_tests else subprocess.run(tests, cwd=ROOT, env=environment).returncode
    if not options.skip_benchmark:
        print(json.dumps(benchmark(options.compile, options.batch), indent=2))
    sys.exit(status)


if __name__ == "__main__":
    main()
