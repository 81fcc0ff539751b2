"""Giving a lower-cased summary its capitals back. A model finds `london` unlikely, and would seem to doubt it."""

from headwise.corpus.survey import is_lower_case
from headwise.models.word.detokenize import usual_forms
from headwise.text.sentences import sentence_ranges
from headwise.text.words import Text, split_words


def in_the_articles_case(summary: str, article: Text) -> str:
    """Every character keeps its place. A summary with capitals of its own, or of an article without, stays as it is."""
    if not summary.replace("UNK", "").islower() or is_lower_case(article.text):
        return summary
    forms, text, letters = usual_forms(article), split_words(summary), list(summary)
    openers = {first for first, _ in sentence_ranges(text)}
    for number, (word, (start, end)) in enumerate(zip(text.words, text.offsets, strict=True)):
        form = forms.get(word, word)
        form = form[0].upper() + form[1:] if number in openers and form.islower() else form
        if len(form) == len(word):
            letters[start:end] = form
    return cased if split_words(cased := "".join(letters)).offsets == text.offsets else summary
