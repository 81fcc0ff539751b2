"""The classes that `score_heads` is given: definitions to match against words, or the marks themselves."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.metrics.class_scores import check_class_names
from headwise.tagging.classes.definitions import ClassSources, WordClass, checked_name, load_classes
from headwise.tagging.classes.marking import Marker, Marks, Mask, covered
from headwise.text.words import Text, split_words

_MARKS = 'a truth value for each word of each article, as in {"evidence": [[True, False, ...], ...]}'


def marks_of(
    classes: ClassSources, lengths: Mapping[str, int], words: Sequence[Sequence[Any]] | None, single: bool
) -> dict[str, Marks]:
    """By article. `lengths` counts each one's words, and `single` says that there is one, which is in no list."""
    sources, given = list[Any](), dict[str, Any]()
    for source in classes if isinstance(classes, list | tuple) else [] if classes is None else [classes]:
        if isinstance(source, Mapping):
            given |= {name: each for name, each in source.items() if _are_marks(each)}
            sources += [{name: each} for name, each in source.items() if not _are_marks(each)]
        else:
            sources.append(source)
    found = {each.name: _matched(each, lengths, words) for each in load_classes(sources)}
    for name, values in given.items():
        if checked_name(name, "classes") in found:
            raise HeadwiseError(f"The class {name!r} is defined twice, in different ways. Rename one.")
        found[name] = _checked(name, [values] if single else list(values), lengths)
    check_class_names(found)
    for name in (name for name, masks in found.items() if not any(mask.any() for mask in masks)):
        say(f"The class “{name}” matches no word in these articles.")
    return {article: {name: masks[row] for name, masks in found.items()} for row, article in enumerate(lengths)}


def _are_marks(value: Any) -> bool:
    is_list = hasattr(value, "__len__") and not isinstance(value, str | Mapping)
    return is_list and len(value) > 0 and not any(isinstance(item, str) for item in value)


def _checked(name: str, given: Sequence[Any], lengths: Mapping[str, int]) -> list[Mask]:
    if len(given) != len(lengths):
        raise HeadwiseError(f"The class {name!r} has {len(given)} entries for {len(lengths)} articles. Give {_MARKS}.")
    masks = [np.array(each.tolist() if hasattr(each, "tolist") else each, object) for each in given]
    for mask, (article, length) in zip(masks, lengths.items(), strict=True):
        if mask.shape != (length,) or not all(value in (0, 1) for value in mask):
            raise HeadwiseError(f"Article {article} has {length} words, and the class {name!r} needs {_MARKS}.")
    return [mask.astype(bool) for mask in masks]


def _matched(word_class: WordClass, lengths: Mapping[str, int], words: Sequence[Sequence[Any]] | None) -> list[Mask]:
    """The words are joined by spaces and split again, since the caller's may be split otherwise, as `don't` is."""
    if word_class.column:
        raise HeadwiseError(f"The class {word_class.name!r} names a column, and there is no corpus. Give {_MARKS}.")
    if words is None:
        raise HeadwiseError(f"To find the class {word_class.name!r}, give each article's words as `words`.")
    marker, masks = Marker(word_class), []
    for article, each in zip(lengths, words, strict=True):
        spelled = list(map(str, each))
        starts = accumulate((len(word) + 1 for word in spelled), initial=0)
        offsets = tuple((start, start + len(word)) for start, word in zip(starts, spelled, strict=False))
        ours = split_words(text := " ".join(spelled))
        places = np.flatnonzero(marker.in_text(ours, f"article {article}"))
        masks.append(covered(Text(text, offsets), (ours.offsets[place] for place in places)))
    return masks
