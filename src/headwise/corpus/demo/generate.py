"""Write the demo corpus. The same seed gives the same bytes on every machine."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from headwise.corpus.demo.fillers import Chance, Word, fill
from headwise.corpus.demo.templates import ANY_STORY, FUNCTION_WORDS, MARKS, STORIES
from headwise.corpus.store import GENERATED_MARK, staged_corpus, write_manifest
from headwise.files import write_json_lines

SIZES = {"train": 8000, "validation": 200, "test": 300}
LABELLED_ARTICLES = {"train": 150, "test": 60}

Sentence = list[Word]
_FUNCTION_TAGS = {word: tag for tag, words in FUNCTION_WORDS.items() for word in words.split()}


def write_demo(out: Path, *, seed: int = 2019, sizes: Mapping[str, int] = SIZES, replace: bool = False) -> None:
    """The three splits, and some of their sentences with their true tags, for training and scoring taggers."""
    with staged_corpus(out, replace) as folder:
        for number, (split, size) in enumerate(sizes.items()):
            chance = Chance(seed * 10 + number)
            stories = [_story(chance, test=split == "test") for _ in range(size)]
            rows = (
                {"id": f"{split}-{index}", "article": _text(article, " "), "summary": _text(summary, "\n")}
                for index, (article, summary) in enumerate(stories, 1)
            )
            write_json_lines(folder / f"{split}.jsonl", rows)
            if split in LABELLED_ARTICLES:
                sentences = [sentence for article, _ in stories[: LABELLED_ARTICLES[split]] for sentence in article]
                text = "\n".join([GENERATED_MARK, *_conllu(sentences), ""])
                (folder / f"labelled-{split}.conllu").write_text(text, encoding="utf-8", newline="\n")
        write_manifest(folder, generated=True, source="demo", seed=seed, articles=dict(sizes))


def _story(chance: Chance, test: bool) -> tuple[list[Sentence], list[Sentence]]:
    """The facts stand anywhere among the distractors, so the lead is a poor summary."""
    story = chance.pick(STORIES)
    templates = [chance.pick(fact.article) for fact in story.facts]
    templates += chance.shuffled(story.background)[: 2 + chance.below(2)]
    templates += chance.shuffled(ANY_STORY)[: 2 + chance.below(3)]
    slots: dict[str, list[Word]] = {}
    article = [_sentence(template, slots, chance, test) for template in chance.shuffled(templates)]
    return article, [_sentence(fact.summary, slots, chance, test) for fact in story.facts]


def _sentence(template: str, slots: dict[str, list[Word]], chance: Chance, test: bool) -> Sentence:
    words: Sentence = []
    for part in re.sub(r"\[(.*?)\]", lambda choice: chance.pick(choice[1].split("|")), template).split():
        if part.startswith("{?"):
            words += fill(part[2:-1], chance, test)
        elif part.startswith("{"):
            while part not in slots:  # two slots of a story never hold the same name
                if (filler := fill(part[1:-1], chance, test)) not in slots.values():
                    slots[part] = filler
            words += slots[part]
        else:
            text, _, mark = part.partition("/")
            words.append(Word(text, MARKS[mark] if mark else _FUNCTION_TAGS.get(text.lower(), "NOUN")))
    return [words[0]._replace(text=words[0].text[0].upper() + words[0].text[1:]), *words[1:]]


def _text(sentences: Sequence[Sentence], separator: str) -> str:
    spaced = separator.join(" ".join(word.text for word in sentence) for sentence in sentences)
    return re.sub(r" (?=[.,”])|(?<=“) ", "", spaced)


def _conllu(sentences: Sequence[Sentence]) -> Iterator[str]:
    for sentence in sentences:
        for number, word in enumerate(sentence, 1):
            yield "\t".join([str(number), word.text, "_", word.pos, *"_____", f"NER={word.ner}"])
        yield ""
