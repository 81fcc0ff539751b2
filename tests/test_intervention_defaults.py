"""What the interventions do when nothing is asked of them: which files, articles, references and controls they take."""

import json
import resource
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
import tiny_language
import torch
from calibration import misses_target
from claims import interventions
from intervening import intervene, said
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from studies import unpack

import headwise
from headwise.config import Decoding
from headwise.corpus.records import Record
from headwise.corpus.splits import load_records
from headwise.effects.estimates import measure_gradients
from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.audit.report import Audit
from headwise.jobs.importance.settings import ImportanceSettings
from headwise.jobs.intervene.report import SECTIONS
from headwise.jobs.intervene.settings import InterveneSettings, Intervention
from headwise.jobs.intervention_report import shortages, standing
from headwise.jobs.steer.settings import SteerSettings
from headwise.study import measuring as stage
from headwise.study.runs import Study

PRUNE = {"keep": 0.75, "rounds": 1, "points": 1, "controls": 1, "max_words": 10, "decoded_articles": 0}
AUDIT = {"summaries": "references", "taggers": "none", "max_words": 20}
pytestmark = pytest.mark.usefixtures("no_pages")


@pytest.fixture(scope="module")
def rows(demo):
    return tiny.rows(demo, "test")


def numbered(count):
    """Different articles, in the order of their ids."""
    return [
        {"id": f"{n:03}", "article": f"The port {n} shut {n * 7} .", "summary": f"Port {n} shut"} for n in range(count)
    ]


def save(folder, tokenizer, seed=0, dtype=torch.float32):
    tiny_language.network("llama", len(tokenizer), seed).to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_a_command_replaces_only_what_it_makes_again(language_model, rows, tmp_path):
    headwise.prune(language_model, rows[:2], out := tmp_path / "out", **PRUNE)
    weights = (out / "model/model.safetensors").read_bytes()
    for command in (headwise.rank, headwise.ablate):
        with pytest.raises(HeadwiseError, match="holds model, .*would delete and not make again"):
            command(language_model, rows[:2], out)
    get_peft_model(headwise.load(out / "model").model, LoraConfig(r=1)).save_pretrained(tmp_path / "adapter")
    for model in (tmp_path / "adapter", headwise.load(out / "model")):
        with pytest.raises(HeadwiseError, match="is read by this command"):
            headwise.prune(model, rows[:2], out, **PRUNE | {"keep": 0.5})
    assert (out / "model/model.safetensors").read_bytes() == weights
    assert len(headwise.prune(language_model, rows[:2], out, **PRUNE | {"keep": 0.5}).table("pruned")) == 4

    headwise.ablate(language_model, rows[:1], out := tmp_path / "ablated", max_words=10)
    with pytest.raises(HeadwiseError, match="verdicts.csv"):
        headwise.ablate(language_model, rows[:1], out, layers=["all"])


def test_an_overlong_reference_is_refused_before_any_work(checkpoints, tmp_path):
    corpus = [{"article": "A cat sat.", "summary": "A cat."}, {"article": "A dog sat.", "summary": "x" * 2001}]
    with pytest.raises(HeadwiseError, match="summary.*2,001 characters"):
        headwise.ablate(checkpoints["copy"], corpus, tmp_path / "out")
    assert not list(tmp_path.iterdir())  # There is not even a stopped run's work.


def test_an_article_leaves_no_room_for_a_reference_that_is_not_read(language_tokenizer, tmp_path):
    network = tiny_language.network("llama", len(language_tokenizer), max_position_embeddings=1024)
    model, article = headwise.load(network, tokenizer=language_tokenizer), "The port shut after a storm . " * 300
    records = [Record("1", article, "port " * (460 // len(language_tokenizer.tokenize(" port"))))]
    assert len(model.readable_before(article, records[0].references)) < len(model.readable(article))
    options = {"leave_one_out_articles": 0, "min_length": 2, "max_length": 2}
    counts = intervene(ImportanceSettings, model, records, tmp_path, **options).run["counts"]
    assert counts["words"] - counts["words_past_model_limit"] == len(model.readable(article))


def test_no_two_jobs_share_a_table_and_none_publishes_a_summary():
    tables = [name for _, name in {(section.__module__, name) for section in SECTIONS for name in section.TABLES}]
    assert len(tables) == len(set(tables))
    assert not any("summary" in section.TABLES[name].texts for section in SECTIONS for name in section.PUBLISHED)


def test_a_plain_audit_leaves_a_ranking_and_a_norm_weighted_view(language_model, rows, tmp_path):
    headwise.audit(language_model, rows[:1], tmp_path, **AUDIT, rank=True, exact=0, norm_weighted=True)
    with pytest.raises(HeadwiseError, match="holds ranking.csv, norm, use, which"):
        headwise.audit(language_model, rows[:1], tmp_path, **AUDIT)


@pytest.mark.parametrize("names_weights", [True, False])
def test_an_audit_holds_for_its_weights_wherever_they_lie(language_tokenizer, rows, tmp_path, names_weights):
    model, audit = save(tmp_path / "model", language_tokenizer), tmp_path / "audit"
    run = headwise.audit(model, rows[:2], audit, **AUDIT).run
    if not names_weights:
        del run["model"]["weights"]
        (audit / "run.json").write_text(json.dumps(run))
    options = {"audit": audit, "exact": 0, "max_words": 10}
    moved = shutil.copytree(model, tmp_path / "moved")
    assert headwise.rank(moved, rows[:3], tmp_path / "out", **options).run["articles"] == 1
    save(model, language_tokenizer, seed=1)
    with pytest.raises(HeadwiseError, match="other weights" if names_weights else "does not give the attention"):
        headwise.rank(model, rows[:3], tmp_path / "out", **options)


def test_an_audit_does_not_hold_under_other_rope_settings(language_tokenizer, rows, tmp_path):
    model, audit = save(tmp_path / "model", language_tokenizer), tmp_path / "audit"
    headwise.audit(model, rows[:1], audit, **AUDIT)
    config = json.loads((file := tmp_path / "model/config.json").read_text())
    stretched = {"rope_type": "linear", "factor": 4.0, "rope_theta": 10000.0}
    file.write_text(
        json.dumps(config | {"rope_parameters" if "rope_parameters" in config else "rope_scaling": stretched})
    )
    with pytest.raises(HeadwiseError, match="other rope settings"):
        headwise.rank(model, rows[:3], audit=audit, exact=0, max_words=10)


def test_specialised_heads_are_not_counted_without_an_audit(language_model, rows):
    metrics = headwise.ablate(language_model, rows[:2], max_words=10, modes=["zero"]).metrics()
    assert metrics["undecided_heads"] > 0 and not [name for name in metrics if "specialised" in name]


def test_rank_and_prune_sample_a_sorted_corpus_and_say_what_was_cut(language_model, tmp_path, monkeypatch):
    monkeypatch.setattr("headwise.jobs.prune.run_heads.HeadRemoval.ARTICLES", 6)
    pruned = headwise.prune(language_model, numbered(60), tmp_path / "pruned", **PRUNE | {"max_words": 5})
    assert max(pruned.run["pruning"]["choosing_ids"]) > "006"
    assert pruned.run["corpus"]["notes"][-1] == "Pruning uses a random sample of 6 of the 60 articles."
    assert "6 of 6 articles were cut at 5 words (max_words). That left out 6 words" in said(pruned)
    monkeypatch.setattr("headwise.jobs.rank.run.ARTICLES", 6)
    ranked = headwise.rank(language_model, numbered(60), tmp_path / "ranked", exact=10, modes=["zero"])
    assert ranked.tables["ranking_articles"]["id"].max() > "030"
    assert "on a random sample of 10 articles" in said(ranked)


def test_a_sample_keeps_each_summary_with_its_article(checkpoints, rows, tmp_path):
    model, decoding = headwise.load(checkpoints["copy"]), Decoding(beams=1)
    records = [Record(row["id"], row["article"]) for row in rows[:8]]
    audit = headwise.audit(model, rows[8:9], tmp_path / "audit", **AUDIT, classes=[{"the": {"words": ["the"]}}])
    budget = {"chosen": ["cross.0.0"], "ablate": "chosen", "decoded_articles": 3, "attack_articles": 0}
    settings = {"interventions": Intervention(**budget, steer_to="class:the"), "max_words": 20, "decoding": decoding}
    found = intervene(InterveneSettings, model, records, tmp_path / "out", audit=audit, **settings)
    texts = {record.id: record.text(20) for record in records}
    ablated = found.tables["ablation_articles"].query("mode == 'zero'").dropna(subset="summary")
    assert ablated["id"].tolist() == found.tables["steering"]["id"].tolist() != list(texts)[:3]
    for row in found.table("steering"):
        assert [row["summary_before"]] == model.summarize([texts[row["id"]]], decoding)
    assert "Steering uses a random sample of 3 of the 8 articles." in found.run["notes"]


def test_every_reference_counts_whatever_their_order(checkpoints, rows, tmp_path):
    model, article = headwise.load(checkpoints["copy"]), rows[0]["article"]
    own = model.summarize([Record("1", article).text(20)])[0]

    def measured(*references):
        corpus = [{"article": article, "references": list(references)}]
        options = {"max_words": 20, "reference_format": "given", "modes": ["zero", "uniform"]}
        (row, _) = headwise.ablate(model, corpus, heads=[str(model.copy_head)], **options).table("ablation")
        ranked = headwise.rank(model, corpus, exact=1, **options).tables["ranking_articles"]
        return np.r_[row["delta_rouge1"], row["delta_nll"], ranked["estimate"], ranked["delta_nll"]]

    other, written, both = measured("zebra quilt"), measured(own), measured("zebra quilt", own)
    assert both[0] == written[0] < other[0] == 0
    assert both[1:] == pytest.approx((other[1:] + written[1:]) / 2, abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_pruned_checkpoint_keeps_its_type_values_and_prompt(language_tokenizer, rows, tmp_path, dtype):
    folder = save(tmp_path / "model", language_tokenizer, dtype=dtype)
    model = headwise.load(folder, prompt="In short: {article}", system="Be brief.")
    headwise.prune(model, rows[:2], tmp_path / "out", **PRUNE)
    before, after = (load_file(each / "model.safetensors") for each in (folder, tmp_path / "out/model"))
    assert {each.dtype for each in after.values()} == {dtype} and model.model.dtype == torch.float32
    assert all(((after[key] == weight) | (after[key] == 0)).all() for key, weight in before.items())
    assert str(dtype).endswith(f".{json.loads((tmp_path / 'out/model/config.json').read_text())['dtype']}")
    prompt = headwise.load(tmp_path / "out/model").facts["prompt"]
    assert "In short: {article}" in prompt and "Be brief." in prompt


def test_a_second_pruning_counts_the_first(language_model, rows, tmp_path):
    headwise.prune(language_model, rows[:2], tmp_path / "first", **PRUNE)
    found = headwise.prune(tmp_path / "first/model", rows[:2], tmp_path / "second", **PRUNE | {"keep": 0.5})
    assert found.tables["curve"]["share_removed"].tolist() == [0.25, 0.5, 0.5]
    assert "With the 2 of an earlier pruning, 4 of 8 heads (50%) are gone" in said(found)
    weights = load_file(tmp_path / "second/model/model.safetensors")
    assert found.run["pruning"]["zeroed_weights"] == sum((weights[k] == 0).sum() for k in weights if "o_proj" in k)


def test_empty_summaries_give_no_loss(language_model, rows, tmp_path):
    model, silent = headwise.load(language_model), [True]
    mixers = [layer.mixer for layer in model.parts().attention["decoder"]]

    def end_at_once(module, inputs, logits):
        """Always, or only once a head is gone."""
        if silent[0] or not all(mixer.weight.any(0).all() for mixer in mixers):
            return logits + 99 * (torch.arange(logits.shape[-1], device=logits.device) == model.splitter.ends[0])

    model.model.lm_head.register_forward_hook(end_at_once)
    articles, options = [row["article"] for row in rows[:2]], PRUNE | {"decoded_articles": None}
    for corpus in (articles, rows[:2]):
        with pytest.raises(HeadwiseError, match="writes an empty summary for every article"):
            headwise.prune(model, corpus, tmp_path, **options)
    with pytest.raises(HeadwiseError, match="writes an empty summary for every article"):
        headwise.rank(model, articles, tmp_path)
    silent[0] = False
    told = said(headwise.prune(model, articles, tmp_path, **options))
    assert "no longer summarizes" in told and "The loss per token" not in told


def test_a_full_disk_is_named_and_the_earlier_pruning_stays(language_model, rows, tmp_path):
    headwise.prune(language_model, rows[:2], tmp_path / "out", **PRUNE)
    weights, limits = (tmp_path / "out/model/model.safetensors").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(weights) // 2, limits[1]))
        with pytest.raises(HeadwiseError, match="could not be saved: the disk or a quota is full"):
            headwise.prune(language_model, rows[:2], tmp_path / "out", **PRUNE | {"keep": 0.5})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "out/model/model.safetensors").read_bytes() == weights


@pytest.mark.parametrize(("heads", "controls", "verdict"), [(24, 39, "yes"), (4, 7, "undecided")])
def test_a_steered_head_gets_the_controls_that_its_test_needs(
    language_tokenizer, tmp_path, monkeypatch, heads, controls, verdict
):
    sizes = {"hidden_size": 2 * heads, "num_attention_heads": heads, "num_key_value_heads": heads, "head_dim": 2}
    model = headwise.load(
        tiny_language.network("llama", len(language_tokenizer), **sizes), tokenizer=language_tokenizer
    )
    head = Head("decoder", 0, 0)

    def planted(texts, decoding):
        """Only this head makes the model write the class's word."""
        return ["port " * (3 + len(texts[0].text) % 2) if head in model.edited_heads() else "rain"]

    monkeypatch.setattr(model, "summarize", planted)
    options = {"heads": [str(head)], "classes": [{"port": {"words": ["port"]}}], "taggers": "none", "max_length": 1}
    found = headwise.api.run(SteerSettings(model=model, corpus=numbered(12), out=tmp_path, **options))
    (row,) = found.table("steering_effects")
    assert (row["controls"], row["delta_to_stands_out"]) == (controls, verdict)
    assert said(found).count("too few heads") == 2 * (verdict != "yes") and "--controls" not in said(found)


def test_a_role_that_beats_its_first_sets_gets_the_rest(language_tokenizer, rows, tmp_path):
    sizes = {"hidden_size": 48, "num_attention_heads": 24, "num_key_value_heads": 24, "head_dim": 2}
    model = headwise.load(
        tiny_language.network("llama", len(language_tokenizer), **sizes), tokenizer=language_tokenizer
    )
    first, second = (layer.mixer.weight.data for layer in model.parts().attention["decoder"])
    first[:, 2:] *= 1e-3  # so that only the first head matters
    second *= 1e-3
    first[:, 2:4] *= 1e-6
    audit = headwise.audit(model, rows[:1], tmp_path / "audit", **AUDIT)
    roles = ["copying", "induction", *[""] * 46]
    audit.heads.assign(role=roles).to_csv(tmp_path / "audit/heads.csv", index=False)
    options = {"audit": tmp_path / "audit", "max_words": 10, "modes": ["zero"], "roles": ["copying", "induction"]}
    found = headwise.ablate(model, [row["article"] for row in rows[1:21]], tmp_path / "out", **options)
    table = found.tables["ablation_roles"]
    assert table[["random_sets", "possible_controls"]].to_numpy().tolist() == [[39, 47], [19, 47]]
    assert (table["stands_out"] == "yes").tolist() == [True, False]


@pytest.mark.parametrize("name", ["t5", "gemma2"])
def test_a_gradient_keeps_no_whole_attention_matrix(checkpoints, language_tokenizer, monkeypatch, name):
    if name in checkpoints:
        model = headwise.load(checkpoints[name])
    else:
        network = tiny_language.network(name, len(language_tokenizer), max_position_embeddings=4000)
        model = headwise.load(network, tokenizer=language_tokenizer)

    def measured(sentences):
        kept, text = {}, model.readable("The port shut after a storm . " * sentences)

        def keep(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            return measure_gradients(model, text, ["Port shut"], False)["zero"][0], sum(kept.values())

    whole, _ = measured(30)
    monkeypatch.setattr("headwise.models.hub.attention._SCORES_AT_ONCE", 1 << 16)
    (in_blocks, short), (_, long) = measured(30), measured(60)
    assert in_blocks == pytest.approx(whole, abs=1e-4) and long < 2.5 * short


def test_a_test_that_cannot_succeed_says_why():
    row = {"stands_out": "undecided", "as_large": 0, "controls": 3, "units": 30, "q": 0.25}
    assert "only 7 control heads" in standing(row | {"possible_controls": 7}, 8, "control heads")
    assert "up to 159 control heads" in standing(row | {"possible_controls": 200}, 8, "control heads")
    assert not list(shortages({"it": 200}, None, 8, "heads"))
    assert "No effect can" in next(shortages({"it": 200}, 3, 8, "heads"))
    (note,) = shortages({"this": 44, "that": 44, "it": 200}, None, 8, "heads")
    assert "to test this and that:" in note and "only if 4 of the table's 8 do" in note  # 1/45 ≤ 4/8 × 5%


def test_the_default_controls_seldom_give_a_false_yes():
    random = np.random.default_rng(0)
    rates = [*interventions.default_controls(40, random), *interventions.default_control_heads(60, random, sizes=[1])]
    assert not any(map(misses_target, rates))
    assert all(rate.count >= 0.9 * rate.trials for rate in rates if rate.measure == "found")


def test_a_verdict_that_was_not_tested_is_no_count_of_zero(language_model, tmp_path):
    options = {"modes": ["zero"], "reference_format": "given"}
    estimated = headwise.rank(language_model, numbered(10), tmp_path / "ranked", exact=0, **options).metrics()
    ablated = headwise.ablate(language_model, numbered(10), tmp_path / "ablated", **options).metrics()
    counts = [{name for name in each if name.endswith("_heads")} for each in (estimated, ablated)]
    assert counts == [{"undecided_heads"}, {"undecided_heads", "relied_on_heads", "not_relied_on_heads"}]


@pytest.mark.parametrize(
    ("job", "own"),
    [
        ("rank", {"exact": 1, "minutes": 1, "modes": ("zero",), "min_delta_nll": 0}),
        ("prune", {"keep": 0.5, "rounds": 2, "points": 2, "decoded_articles": 1, "controls": 2, "batch_size": 2}),
        ("ablate", {"heads": ("cross.0.1",), "roles": ("copying",), "layers": ["all"], "sets": {"a": ["cross.0.1"]}}),
        ("ablate", {"modes": ("mean",), "controls": 2, "decode": False, "batch_size": 2, "min_delta_nll": 0}),
    ],
)
def test_python_takes_each_keyword(monkeypatch, job, own):
    monkeypatch.setattr(headwise.api, "run", lambda settings: settings)
    own = own | {"limit": 3, "split": "test", "max_words": 9, "audit": "audit", "seed": 1, "reference_format": "given"}
    loading = {"tokenizer": "t", "prompt": "{article}", "system": "s", "device": "cpu", "dtype": "float32"}
    groups = {"reading": {"id_column": "key"}, "decoding": {"beams": 2}}
    taken = getattr(headwise, job)("model", "corpus", "out", **own, **loading, **groups).model_dump()
    assert {key: taken[key] for key in own} == json.loads(json.dumps(own))  # JSON turns the tuples into lists.
    assert all(taken[name].items() >= group.items() for name, group in (groups | {"loading": loading}).items())


def test_a_study_leaves_out_near_copies_and_its_stored_audit_still_gives_roles(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("0.4.0", tmp_path))
    study, used = Study(), []
    audit = Audit(study.audit_folder("copy-1"))
    copy, *others = load_records(study.splits, "validation", study.params.corpus.validation_articles)
    copy = replace(copy, article=f"Updated: {audit.articles['text'][0]}")
    monkeypatch.setattr(stage, "drawn_records", lambda *_: [copy, *others])
    monkeypatch.setattr(stage, "run_job", lambda settings: used.extend(settings.corpus.records))
    stage.intervene(study, "copy-1")
    assert used and set(used) <= set(others)
    articles = [record.article for record in others[:1]]
    assert headwise.rank(study.model_folder("copy-1"), articles, "ranked", audit=audit, exact=0).run["audit_articles"]
