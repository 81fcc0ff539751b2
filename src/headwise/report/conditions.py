"""What a result was measured on, in words: the articles, and how their summaries were decoded."""

from headwise.report.formatting import counted
from headwise.results.result_folder import Row

# Models name one setting in different ways.
_SETTINGS = {
    ("min_new_tokens", "min_length"): "at least {} tokens",
    ("max_new_tokens", "max_length"): "at most {} tokens",
    ("length_penalty",): "length penalty {:g}",
    ("coverage_penalty",): "coverage penalty {:g}",
    ("block_ngrams", "no_repeat_ngram_size"): "no run of {} tokens repeated",
    ("repetition_penalty",): "repetition penalty {:g}",
}


def articles_from(corpus: Row, count: int) -> str:
    split, source = corpus.get("split"), corpus["source"]
    where = f"the {split} split of {source}" if split and source != f"the {split} split" else source
    return f"{counted(count, 'generated article' if corpus.get('generated') else 'article')} from {where}"


def decoded_by(decoding: Row | None) -> str:
    if decoding is None:
        return "The summaries were given."
    beams = decoding.get("num_beams") or decoding.get("beams") or 1
    values = {said: next((decoding[key] for key in keys if key in decoding), None) for keys, said in _SETTINGS.items()}
    stated = ", ".join(said.format(value) for said, value in values.items() if value)
    return f"Decoding: {f'beam search with {beams} beams' if beams > 1 else 'greedy'}{', ' * bool(stated)}{stated}."
