"""The piece that each cross-attention head attends to most, by plain transformers.

    python benchmarks/favourite_pieces.py google-t5/t5-small CORPUS cross.2.0 --prefix "summarize: "

The model reads the first test articles with their references forced. Shares are of the article's own pieces.
"""

import argparse
from collections import Counter, defaultdict

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from headwise.corpus.selection import load_corpus

MAX_WORDS = 400


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("corpus")
    parser.add_argument("heads", nargs="+", help="such as cross.2.0")
    parser.add_argument("--articles", type=int, default=30)
    parser.add_argument("--prefix", default="")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForSeq2SeqLM.from_pretrained(options.model, attn_implementation="eager").eval()
    seen: Counter[str] = Counter()
    masses: dict[str, defaultdict[str, float]] = {name: defaultdict(float) for name in (*options.heads, "all")}
    for record in load_corpus(options.corpus, limit=options.articles)[0]:
        text = options.prefix + " ".join(record.article.split()[:MAX_WORDS])
        inputs = tokenizer(text, text_target=record.summary, return_offsets_mapping=True, return_tensors="pt")
        own = inputs.pop("offset_mapping")[0, :, 1] > len(options.prefix)  # special pieces end at 0
        pieces = tokenizer.convert_ids_to_tokens(inputs["input_ids"][0, own])
        weights = torch.cat(model(**inputs, output_attentions=True).cross_attentions).mean(2)[..., own]
        seen.update(pieces)
        for name, mass in masses.items():
            row = weights.mean((0, 1)) if name == "all" else weights[tuple(map(int, name.split(".")[1:]))]
            for piece, weight in zip(pieces, row.tolist(), strict=True):
                mass[piece] += weight
    for name, mass in masses.items():
        piece = max(mass, key=mass.__getitem__)
        share, usual = mass[piece] / sum(mass.values()), seen[piece] / seen.total()
        print(f"{name}: {share:.0%} of its attention is on {piece!r}, which is {usual:.0%} of the pieces")


if __name__ == "__main__":
    main()
