"""The claims of a comparison and of a sweep. Planted audits go through the code that makes a comparison's tables."""

import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats

from claims import Rate
from headwise.config import Analysis
from headwise.corpus.demo.generate import write_demo
from headwise.corpus.selection import load_corpus
from headwise.heads.head import Kind
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import ASKED_ROLES, in_most_seeds
from headwise.jobs.compare.report_figures import CHANGED
from headwise.jobs.compare.run import configuration_tables, correlation_table, highest_head, role_table, run_measures
from headwise.jobs.compare.run_audits import Run
from headwise.jobs.compare.run_matching import head_changes, match_tables
from headwise.metrics.roles import FAMILIES
from headwise.metrics.rouge import ROUGE
from headwise.statistics.across_seeds import over_seeds_and_articles
from headwise.statistics.rivals import rivals_of_best
from headwise.text.words import list_words

RUNS = 100
LEVEL, RESAMPLES, WORDS, HEADS, ROWS = 0.05, 200, 100, 8, 8
KIND = Kind("encoder", "article", "article", 2, HEADS // 2)
DIFFERENT, MEAN = "the runs of two configurations differ", "the mean of a configuration's runs"
CLOSER, NUMBERS = "matched heads are closer than chance", "head numbers carry over"
BEST = "best_pos_kl_excess"
Texts = Sequence[str]


def measure(runs: int, articles: Texts | None) -> Iterator[Rate]:
    texts = [" ".join(text.split()[: 4 * WORDS]) for text in (articles or generated_articles())[:200]]
    yield from differences(runs, texts)
    yield from matched_heads(max(1, runs // 3), texts)
    yield from lucky_matches(runs)
    yield from failing_seeds(5 * runs)
    yield from recurring_roles(runs, texts)
    yield from correlations(runs, texts)
    yield from single_heads(runs, texts)
    yield from sweeps(10 * runs)


def generated_articles() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        write_demo(Path(folder) / "data", sizes={"train": 1, "validation": 1, "test": 200})
        return [record.article for record in load_corpus(Path(folder) / "data/test.jsonl", None, None, None)[0]]


def planted_audit(
    name: str,
    texts: Texts,
    scores: dict[str, np.ndarray],
    *,
    rouge: np.ndarray | None = None,
    seed: int | None = 0,
    role: str = "",
    kind: Kind = KIND,
    **parts: Any,
) -> Run:
    """Of the configuration `name[0]`. Scores are [article, head], and ROUGE is [article, variant]."""
    heads = pd.DataFrame(kind.all_heads()).assign(role=[role] + [""] * (kind.layers * kind.heads - 1))
    missing = np.full((len(texts), len(heads)), np.nan)
    columns = ("pos_kl", "pos_kl_null", "nep", "nep_null", "neighbor_ratio", "entropy", "special_mass")
    by_article = [None] * len(texts) if rouge is None else [dict(zip(ROUGE, row, strict=True)) for row in rouge]
    articles = {"id": [f"{number:03}" for number in range(len(texts))], "text": texts, "reference": ""}
    run = {
        "rouge": rouge is not None and {"intervals": dict.fromkeys(ROUGE, (0, 0))},
        "model": {"training": {"seed": seed}},
        "settings": {"analysis": Analysis().model_dump(), "decoding": None},
        "taggers": {"pos": "planted", "ner": "planted"},
        "kinds": [vars(kind)],
        "article_shares": {},
    }
    audit = SimpleNamespace(
        run=run,
        own_rouge=run["rouge"],
        analysis=Analysis(),
        tested_roles=list(FAMILIES),
        classes={},
        writing_kind=None,
        ranking=None,
        has_value_sizes=True,
        tested_classes=[],
        candidates=lambda _: heads,
        heads=heads,
        live_heads=heads,
        reading_heads=heads,
        tag_heads=heads,
        articles=pd.DataFrame(articles | {"rouge": by_article} | parts.pop("articles", {})),
        scores=pd.DataFrame({column: scores.get(column, missing).ravel() for column in columns}),
        **parts,
    )
    return Run(name, name[0], cast(Audit, audit))


def _of_pos_kl(excess: np.ndarray) -> dict[str, np.ndarray]:
    return {"pos_kl": excess, "pos_kl_null": np.zeros_like(excess), "entropy": excess}


def _count(claim: str, case: str, measure: Any, outcomes: Sequence[Any]) -> Rate:
    return Rate(claim, case, measure, int(np.sum(outcomes)), int(np.size(outcomes)))


def _covers(table: pd.DataFrame, truth: Any, prefix: str = "") -> list[bool]:
    return ((table[f"{prefix}low"] <= truth) & (truth <= table[f"{prefix}high"])).tolist()


@dataclass(frozen=True)
class Design:
    """Two configurations. ROUGE varies by seed, by article, by both, and by how an article suits a configuration."""

    case: str
    seeds: tuple[int, int]  # 0 is a pretrained checkpoint
    spreads: tuple[float, float] = (1.5, 1.5)  # the seeds' standard deviations
    articles: int = 100
    copies: int = 1
    gap: float = 0  # the first's true lead
    near_tie: bool = False  # the first's best head has close rivals

    def audits(self, random: Generator, texts: Texts) -> list[Run]:
        units = np.repeat(np.arange(self.articles), self.copies)
        shown = [f"{texts[unit]} Filed at {number}." for number, unit in enumerate(map(int, units))]
        ease, entries = random.gamma(6, 5, (self.articles, len(ROUGE))), []  # its mean is 30
        for name, seeds, spread, gap in zip("ab", self.seeds, self.spreads, (self.gap, 0), strict=True):
            suits = random.normal(0, 3, ease.shape)
            means = 0.3 - (0.03 if self.near_tie and name == "a" else 0.25) * (np.arange(HEADS) > 0)
            for seed in range(max(1, seeds)):
                luck = random.normal(0, spread * bool(seeds), len(ROUGE) + 1)
                rouge = ease + suits + gap + luck[1:] + random.normal(0, 6, ease.shape)
                heads = means + (gap + luck[0]) / 50 + random.gamma(2, 0.1, (self.articles, HEADS)) - 0.2
                scores = _of_pos_kl(heads[units])
                truth = dict(zip(ROUGE, 30 + gap + luck[1:], strict=True)) | {BEST: 0.3 + (gap + luck[0]) / 50}
                planted: dict[str, Any] = {"rouge": rouge[units], "seed": seed if seeds else None, "truth": truth}
                entries.append(planted_audit(f"{name}{seed}", shown, scores, **planted))
        return entries


DESIGNS = (
    Design("2 seeds each", (2, 2)),
    Design("3 seeds each", (3, 3)),
    Design("5 seeds each", (5, 5)),
    Design("10 seeds each, 30 articles", (10, 10), articles=30),
    Design("2 unsteady seeds against 5 steady ones", (2, 5), (4, 0.2)),
    Design("1 trained seed each", (1, 1)),
    Design("2 seeds against a checkpoint", (2, 0), (4, 0)),
    Design("two checkpoints, 10 articles", (0, 0), articles=10),
    Design("two checkpoints, 8 articles 5 times each", (0, 0), articles=8, copies=5),
    Design("two checkpoints, one with heads that nearly tie", (0, 0), near_tie=True),
    Design("5 seeds each, 8 ROUGE points apart", (5, 5), gap=8),
    Design("two checkpoints, 5 ROUGE points apart", (0, 0), gap=5),
)


def _with_truths(entries: Sequence[Run]) -> dict[str, pd.DataFrame]:
    """The comparison's tables, with the `truth` of each row: the value that these runs have on endless articles."""
    runs = pd.DataFrame(cast(Any, entry.audit).truth for entry in entries)
    truth = runs.groupby([entry.configuration for entry in entries]).mean()
    tables = configuration_tables(entries, RESAMPLES)
    own, between = tables["configurations"], tables["differences"]
    own["truth"] = [truth.loc[row.configuration, row.metric] for row in own.itertuples()]
    between["truth"] = [
        truth.loc[row.first, row.metric] - truth.loc[row.second, row.metric] for row in between.itertuples()
    ]
    return tables


def differences(runs: int, texts: Texts, designs: Sequence[Design] = DESIGNS) -> Iterator[Rate]:
    for design in designs:
        random = np.random.default_rng(zlib.crc32(design.case.encode()))
        studies = [_with_truths(design.audits(random, texts)) for _ in range(runs)]
        between, own = (
            pd.concat([study[name] for study in studies], keys=range(runs))
            for name in ("differences", "configurations")
        )
        if design.gap:
            yield _count(DIFFERENT, design.case, "found", between["q"] <= LEVEL)
            continue
        yield _count(DIFFERENT, design.case, "false", (between["q"] <= LEVEL).groupby(level=0).any())
        for label, prefix in ((", in ROUGE", "rouge"), (", in the best head", "best")):
            rows, means = (table[table["metric"].str.startswith(prefix)] for table in (between, own))
            yield _count(DIFFERENT, design.case + label, "covers", _covers(rows, rows["truth"], "runs_"))
            yield _count(MEAN, design.case + label, "covers", _covers(means, means["truth"], "runs_"))


def recurring_roles(runs: int, texts: Texts) -> Iterator[Rate]:
    """A role that only some seeds learn. Its head scores 0.7 where they do, and otherwise 0.15."""
    random = np.random.default_rng(1)

    def seeds(count: int, share: float) -> list[Run]:
        learned = random.random(count) < share
        scores = random.normal(0, 0.1, (count, 30, HEADS))
        means = np.where(learned, 0.7, 0.15) + random.normal(0, 0.03, count)
        scores[..., 0] += means[:, None]
        return [
            planted_audit(
                f"a{seed}", texts[:30], _of_pos_kl(each), seed=seed, role="pos:NOUN" * int(has), truth={BEST: mean}
            )
            for seed, (each, has, mean) in enumerate(zip(scores, learned, means, strict=True))
        ]

    claim = "most seeds would have a role"
    for count, share, measure in ((7, 0.5, "false"), (7, 1, "found")):
        tables = [role_table(seeds(count, share)) for _ in range(runs)]
        said = [bool(in_most_seeds(table.query("kind == 'any'").to_dict("records"))) for table in tables]
        yield _count(claim, f"{share:.0%} of seeds learn it, {count} seeds", measure, said)
    said = []
    for held in np.random.default_rng(2).integers(2, size=(10 * runs, len(ASKED_ROLES), 10)).astype(str):
        of_roles = zip(ASKED_ROLES, map(" ".join, held), strict=True)
        said.append(bool(in_most_seeds([{"role": role, "seeds": 10, "heads_per_seed": n} for role, n in of_roles])))
    yield _count(claim, "any of the 4 roles, which 50% of seeds learn, 10 seeds", "false", said)
    for count in (3, 10):
        rows = pd.concat([_with_truths(seeds(count, 1 / 3))["configurations"] for _ in range(runs)])
        case = f"a third of seeds learn it, {count} seeds"
        yield _count(MEAN, case, "covers", _covers(rows, rows["truth"], "runs_"))


def correlations(runs: int, texts: Texts) -> Iterator[Rate]:
    """Capitalised words stand for entities. ROUGE rises with their share, and is highest at a middling length."""
    random, claim = np.random.default_rng(2), "a head's metric goes with ROUGE"

    def audit(articles: int, copies: int = 1, link: float = 0) -> Run:
        units = np.repeat(np.arange(articles), copies)
        labels = [["PER" if word[0].isupper() else "O" for word in text.split()] for text in texts[:articles]]
        share, length = np.array([1 - row.count("O") / len(row) for row in labels]), random.integers(15, 70, articles)
        merit = random.normal(size=(articles, 1))
        rouge = 30 + 5 * (share - share.mean()) / share.std() - ((length - 30) / 12) ** 2 + 7 * merit[:, 0]
        noise = random.normal(size=(4, articles, HEADS))
        scores = {
            "nep": share[:, None] * np.exp(0.2 * noise[0] + link * merit * (np.arange(HEADS) == 0)),
            "nep_null": share.mean() * np.exp(0.05 * noise[1]),
            "pos_kl": 6 / length[:, None] * np.exp(0.3 * noise[2]),
            "pos_kl_null": 6 / length[:, None] * np.exp(0.1 * noise[3]),
        }
        facts = {"ner": [labels[unit] for unit in units], "summary": ["word " * length[unit] for unit in units]}
        facts["lead_rouge"] = [dict.fromkeys(ROUGE, each) for each in (rouge + random.normal(0, 8, articles))[units]]
        return planted_audit(
            "a",
            [f"{texts[unit]} Filed at {number}." for number, unit in enumerate(map(int, units))],
            {name: each[units] for name, each in scores.items()},
            rouge=np.repeat(rouge[units, None], len(ROUGE), 1),
            articles=facts,
        )

    for articles, copies in ((30, 1), (len(texts), 1), (30, 4)):
        case = f"{articles} articles" + f" {copies} times each" * (copies > 1)
        entries = [audit(articles, copies) for _ in range(runs)]
        said = [(correlation_table([entry])["q"] <= LEVEL).any() for entry in entries]
        yield _count(claim, f"tag-blind heads, {case}", "false", said)
        rows = pd.DataFrame(run_measures(entry, [entry]) for entry in entries)
        yield _count("a run's ROUGE over the lead", case, "covers", _covers(rows, 0, "rouge1_over_lead_"))
    tables = [correlation_table([audit(100, link=0.2)]) for _ in range(runs)]
    said = [table.query("metric == 'nep'")["q"].iloc[0] <= LEVEL for table in tables]
    yield _count(claim, "one head follows ROUGE, 100 articles", "found", said)


def single_heads(runs: int, texts: Texts) -> Iterator[Rate]:
    """Scores are skewed, as NEP is: a few articles give a head most of its mean."""
    random, changed = np.random.default_rng(5), "a head changed in fine-tuning"
    namesakes = pd.DataFrame(KIND.all_heads())

    def changes(articles: int, rise: float) -> pd.DataFrame:
        before, after = (
            dict(zip(CHANGED, random.gamma(1, 0.1, (len(CHANGED), articles, HEADS)), strict=True)) for _ in "ab"
        )
        after["nep"][:, 0] += rise
        models = (planted_audit("a", texts[:articles], each) for each in (before, after))
        return head_changes(next(models), next(models), namesakes)

    for articles in (30, 100):
        tables = [changes(articles, 0) for _ in range(runs)]
        said = [table["changed"].any() for table in tables]
        yield _count(changed, f"no change, {articles} articles", "false", said)
        scores = random.gamma(1, 0.1, (4 * runs, articles, 48))
        rows = pd.DataFrame(highest_head("top", [""] * 48, each, each) for each in scores)
        case = f"48 equal heads, {articles} articles"
        yield _count("the score of a kind's highest head", case, "covers", _covers(rows, 0.1, "top_"))
    said = [changes(100, 0.1)["delta_nep_low"][0] > 0 for _ in range(runs)]
    yield _count(changed, "one head's NEP doubles, 100 articles", "found", said)


def sweeps(runs: int) -> Iterator[Rate]:
    random, claim = np.random.default_rng(3), "a sweep's best trial beats another"
    cases: dict[str, Callable[[], np.ndarray]] = {
        "20 equal trials of 2 seeds": lambda: random.normal(size=(20, 2)),
        "3 equal trials of 5 seeds": lambda: random.normal(size=(3, 5)),
        "10 equal trials of 2 seeds, two of them unsteady": lambda: random.normal(0, [[5]] * 2 + [[1]] * 8, (10, 2)),
        "6 equal trials of 2 seeds, in a count of heads": lambda: random.binomial(2, 0.5, (6, 2)),
    }
    for case, draw in cases.items():
        yield _count(claim, case, "false", [bool(rivals_of_best(dict(enumerate(draw()))).beaten) for _ in range(runs)])
    studies = (random.normal(size=(10, 3)) + 8 * np.eye(10)[:, :1] for _ in range(runs))
    said = [not rivals_of_best(dict(enumerate(values))).trials for values in studies]
    yield _count(claim, "one of 10 trials leads by 8 deviations, 3 seeds", "found", said)


Attending = Callable[[Sequence[str], np.ndarray], np.ndarray]  # from the words and the rows to [head, row, word]


@cache
def _tokens(word: str) -> list[int]:
    return [zlib.crc32(word[start : start + 4].encode()) % 2000 for start in range(0, len(word), 4)]


def planted_heads(random: Generator, habit: str, likings: np.ndarray | None = None, order: Any = None) -> Attending:
    """In every model, head h has the same sharpness and the same habit. Only its liking for tokens is its own."""
    likings = random.normal(size=(HEADS, 2000)) if likings is None else likings
    order = random.permutation(HEADS) if order is None else order
    grades = np.linspace(0, 1, HEADS)[:, None, None]

    def attend(words: Sequence[str], rows: np.ndarray) -> np.ndarray:
        places, tokens = np.arange(len(words)), [_tokens(word) for word in words]
        liked = likings[:, [each[0] for each in tokens]][:, None] + 0.5 * random.normal(size=(HEADS, ROWS, len(words)))
        logits = {
            "sharpness": lambda: (0.2 + 3 * grades) * liked,
            "lead": lambda: 0.5 * liked - places / (2 + 40 * grades),
            "window": lambda: 0.3 * liked - np.abs(places - rows[:, None] + 1) / (0.3 + 15 * grades),
            "sinks": lambda: liked + 8 * grades * np.isin(places, (0, places[-1])),
            "tokens": lambda: (0.1 + grades) * liked + np.log([len(each) for each in tokens]),
        }[habit]()
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True))[order]

    return attend


def steady_heads(random: Generator, likings: np.ndarray) -> Attending:
    """Each head has a steady liking for each word, so that the commonest words make some heads alike by luck."""

    def attend(words: Sequence[str], rows: np.ndarray) -> np.ndarray:
        liked = likings[:, [zlib.crc32(word.encode()) % likings.shape[1] for word in words]]
        weights = np.exp(2 * liked[:, None] + 0.5 * random.normal(size=(len(likings), ROWS, len(words))))
        return weights / weights.sum(-1, keepdims=True)

    return attend


def lucky_matches(runs: int, sizes: Sequence[int] = (16, 48)) -> Iterator[Rate]:
    """The words of these texts follow Zipf's law."""
    random, shares = np.random.default_rng(6), 1 / np.arange(1, 2001)
    texts = [" ".join(f"w{word}" for word in random.choice(2000, WORDS, p=shares / shares.sum())) for _ in range(32)]

    def matched(heads: int, shared: int) -> pd.DataFrame:
        likings = random.normal(size=(runs, 2, heads, 5000))
        likings[:, 1, :shared] = likings[:, 0, :shared]
        pairs = ([steady_heads(random, each) for each in both] for both in likings)
        return pd.DataFrame(_matching(random, texts, models, range(32)) for models in pairs)

    for heads in sizes:
        yield _count(CLOSER, f"{heads} unrelated heads with steady likings", "false", matched(heads, 0)["q"] <= LEVEL)
    closer, case = matched(HEADS, 1)["closer"], "one shared head among 8"
    yield _count(CLOSER, case, "found", closer >= 1)
    yield _count(CLOSER, case, "false", closer > 1)


def failing_seeds(runs: int) -> Iterator[Rate]:
    """A fifth of one side's seeds fail, and end 10 points lower."""
    random, claim = np.random.default_rng(7), "a typical seed of one configuration is higher"

    def said(seeds: int, lead: float) -> float:
        """Give the sign that is claimed for a typical seed, where the first's median is so much higher."""
        failed, median = random.random(seeds) < 0.2, stats.norm.ppf(0.3 / 0.8)
        sides = lead - median - 10 * failed + random.normal(size=seeds), random.normal(size=seeds)
        ease = random.normal(0, 8, (100, 1))
        ours, theirs = (over_seeds_and_articles([ease + each for each in side], RESAMPLES) for side in sides)
        difference = ours - theirs
        return np.sign(difference.value) * (max(difference.p(), difference.p_of_ranks) <= LEVEL)

    for seeds in (5, 10):
        case = f"a fifth of one side's seeds fail, {seeds} seeds"
        yield _count(claim, f"{case}, equal medians", "false", [said(seeds, 0) != 0 for _ in range(runs)])
        yield _count(claim, f"{case}, equal means", "false", [said(seeds, 1.68) < 0 for _ in range(runs)])


def random_t5(random: Generator) -> Attending:
    import torch
    from transformers import T5Config, T5EncoderModel

    torch.manual_seed(int(random.integers(2**31)))
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": KIND.layers, "num_heads": KIND.heads}
    model = T5EncoderModel(T5Config(vocab_size=2000, attn_implementation="eager", **sizes)).eval()

    def attend(words: Sequence[str], rows: np.ndarray) -> np.ndarray:
        tokens = [_tokens(word) for word in words]
        starts = np.cumsum([0, *map(len, tokens)])[:-1]
        with torch.no_grad():
            layers = model(torch.tensor([sum(tokens, [])]), output_attentions=True).attentions
        return np.add.reduceat(torch.cat(layers, 1)[0, :, starts[rows]].numpy(), starts, -1)

    return attend


def _matching(random: Generator, texts: Texts, models: Sequence[Attending], units: Sequence[int]) -> pd.Series:
    words = {unit: list_words(texts[unit].lower(), WORDS) for unit in units}
    rows = {unit: np.sort(random.choice(len(each), ROWS, replace=False)) for unit, each in words.items()}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "rows.npz").touch()
        entries = []
        for seed, attend in enumerate(models):
            kept, weights = (
                dict[str, np.ndarray](),
                {unit: attend(words[unit], rows[unit]).astype(np.float16) for unit in words},
            )
            for line, unit in enumerate(units):
                kept |= {f"{line}.encoder.weights": weights[unit], f"{line}.encoder.words": rows[unit]}
            kind = replace(KIND, heads=len(weights[units[0]]) // KIND.layers)
            entries.append(
                planted_audit(
                    f"a{seed}",
                    [texts[unit] for unit in units],
                    {},
                    seed=seed,
                    kind=kind,
                    rows=kept,
                    folder=Path(folder),
                )
            )
        return (
            (tables := match_tables(entries)[0])["matching"]
            .assign(closer=(tables["matches"]["q"] <= LEVEL).sum())
            .iloc[0]
        )


HABITS = {
    "sharpness": "unrelated heads, from flat to sharp",
    "lead": "unrelated heads that read the lead",
    "window": "unrelated heads that read their neighbours",
    "sinks": "unrelated heads that rest on the first and last word",
    "tokens": "unrelated heads that spread over tokens",
}


def matched_heads(runs: int, texts: Texts, habits: Sequence[str] = (*HABITS, "t5", "copies")) -> Iterator[Rate]:
    random = np.random.default_rng(4)
    cases = HABITS | {"t5": "two T5 encoders with random weights", "copies": "unrelated heads, 4 articles 8 times each"}
    for habit in habits:
        model = random_t5 if habit == "t5" else partial(planted_heads, habit=habit.replace("copies", "sharpness"))
        units = [line % 4 if habit == "copies" else line for line in range(32)]
        found = pd.DataFrame(_matching(random, texts, [model(random), model(random)], units) for _ in range(runs))
        yield _count(CLOSER, cases[habit], "false", found["q"] <= LEVEL)
        yield _count(NUMBERS, cases[habit], "false", found["numbered_alike"])
    said = []
    for _ in range(runs):
        likings, order = random.normal(size=(HEADS, 2000)), random.permutation(HEADS)
        drifted = [likings + 0.5 * random.normal(size=likings.shape) for _ in range(2)]
        said.append(
            _matching(random, texts, [planted_heads(random, "sharpness", each, order) for each in drifted], range(32))
        )
    for claim, column in ((CLOSER, pd.DataFrame(said)["q"] <= LEVEL), (NUMBERS, pd.DataFrame(said)["numbered_alike"])):
        yield _count(claim, "two models that drifted from one, 32 articles", "found", column)
