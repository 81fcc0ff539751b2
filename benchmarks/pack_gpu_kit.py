"""Pack what a GPU host with no network needs to train and audit the paper's model. See docs/gpu.md.

    python benchmarks/pack_gpu_kit.py CORPUS

The kit holds CORPUS's text, so keep it out of git.
"""

import argparse
import sys
from pathlib import Path

from gpu_kit.packing import ROOT, pack
from gpu_kit.plan import Recipe

from headwise.config import validated
from headwise.config.params import load_params
from headwise.config.yaml_file import read_yaml
from headwise.errors import HeadwiseError
from headwise.tagging.taggers import Taggers

KIT = ROOT / "benchmarks/gpu_kit"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="with train, validation and test splits")
    parser.add_argument("--out", type=Path, default=ROOT / "dist/gpu-kit.zip")
    parser.add_argument("--megabytes", type=float, default=60, help="the most that the kit may take (default: 60)")
    parser.add_argument("--profile", type=Path, default=ROOT / "profiles/paper.yaml")
    parser.add_argument("--recipe", type=Path, default=KIT / "recipe.yaml")
    parser.add_argument("--host", type=Path, default=KIT / "host.txt", help="`pip freeze` of the GPU host")
    parser.add_argument("--python", default="3.12", help="the GPU host's version (default: 3.12)")
    parser.add_argument("--taggers", default="auto", choices=["auto", "flair", "light"])
    parser.add_argument("--pos-tagger")
    parser.add_argument("--ner-tagger")
    options = parser.parse_args()
    try:
        params, recipe = load_params(options.profile), validated(Recipe, read_yaml(options.recipe), options.recipe)
        taggers = Taggers.choose(options.taggers, options.pos_tagger, options.ner_tagger)
        limits = {"host": options.host, "python": options.python, "limit": int(options.megabytes * 1e6)}
        print(pack(options.corpus, options.out, params, recipe, taggers, **limits))
    except (HeadwiseError, OSError) as error:
        sys.exit(str(error))
    print("On the GPU host, one at a time:")
    for step in ("checks", *(f"seed-{seed}" for seed in params.seeds)):
        print(f"  python3 {options.out.name} {step} --out results")


if __name__ == "__main__":
    main()
