"""What a head takes from the words that it looks at: sinks, use, and an audit that reads each article once."""

import numpy as np
import pandas as pd
import pytest
import tiny
import tiny_language
import torch
from calibration import misses_target
from claims import audit, use
from planted_heads import tagged
from scipy import stats

import headwise
from headwise.effects.states import listen
from headwise.effects.use import Use
from headwise.jobs.audit import run as auditing

ARTICLE, SUMMARY = "Police arrested Ada Belson in Corford on suspicion of fraud.", "Ada Belson is held."
DECODING = {"beams": 1, "min_length": 4, "max_length": 6}


def test_use_is_the_curvature_of_kl_when_one_value_is_scaled(checkpoints):
    """A plain hook scales one head's value at one token, in BART's cross-attention."""
    model, found = headwise.load(checkpoints["bart"]), {}
    text, probes = model.readable(ARTICLE), Use.measure(model, model.readable(ARTICLE), SUMMARY, 0, probes=200)
    listen(model, text, SUMMARY, lambda layer: found.update({(layer.kind.name, layer.number): probes.of_keys(layer)}))
    used, values = found["cross", 1][1].cpu().numpy(), model.model.model.decoder.layers[1].encoder_attn.v_proj

    @torch.no_grad()
    def log_probs(key, scale):
        def scaled(_, __, output):
            output[:, key, 12:] *= scale

        with values.register_forward_hook(scaled):
            return model.log_probs([text], [SUMMARY]).log_probs[0].double().log_softmax(1)

    def kl(key, scale):
        return torch.nn.functional.kl_div(
            log_probs(key, scale), log_probs(0, 1), reduction="batchmean", log_target=True
        )

    zeroed = np.array([kl(key, 0).item() for key in range(len(used))])
    assert used**2 == pytest.approx(zeroed, rel=0.5, abs=0.02 * zeroed.max()) and stats.spearmanr(used, zeroed)[0] > 0.9


def test_planted_sinks_uses_and_copiers_are_told_apart():
    rates = list(use.reports(2, np.random.default_rng(0), tagged(audit.generated(60))))
    assert len(rates) == 8 and not any(map(misses_target, rates))
    assert [rate.count for rate in rates] == [2 * (rate.measure == "found") for rate in rates]


@pytest.mark.parametrize("name", ["t5", "copy", "llama"])
def test_an_audit_of_use_has_its_folder_its_panel_and_its_shading(
    name, checkpoints, language_model, demo, tmp_path, browser
):
    model, rows = language_model if name == "llama" else checkpoints[name], tiny.rows(demo, "test")[:5]
    found = headwise.audit(model, rows, tmp_path, use_weighted=True, taggers="none", max_words=30, decoding=DECODING)
    used = found.use_weighted.heads
    assert used["copy_score"].isna().all() and (used["tenth_1"] - found.heads["tenth_1"]).abs().max() > 0.01
    (page := browser.new_page()).goto(found.report.as_uri())
    assert "By use" in page.inner_text("#beside-use")
    page.wait_for_selector("#viewer[data-showing]")
    shades = "[...document.querySelectorAll('#article-text .word')].map((word) => Number(word.dataset.weight))"
    attention = page.evaluate(shades)
    page.select_option("#shading", "use")
    page.wait_for_selector("#status:has-text('What the head uses')")
    assert sum(shown := page.evaluate(shades)) == pytest.approx(1, abs=0.02) and shown != attention


@pytest.mark.transformers_4
@pytest.mark.parametrize("name", ["t5", "llama", "gemma2"])
def test_each_article_is_read_once_and_gives_what_whole_passes_give(
    name, checkpoints, language_tokenizer, demo, tmp_path, monkeypatch, no_page
):
    if name == "t5":
        model = headwise.load(checkpoints[name])
    else:
        model = headwise.load(tiny_language.network(name, len(language_tokenizer)), tokenizer=language_tokenizer)
    rows, options, lengths = (
        tiny.rows(demo, "test")[:5],
        {"taggers": "none", "max_words": 100, "decoding": DECODING},
        [],
    )
    rows = [row | {"summary": SUMMARY} for row in rows]
    monkeypatch.setattr("headwise.jobs.recording.SEEDS", ())
    with model.parts().embedding.register_forward_hook(lambda _, given, __: lengths.append(given[0].shape[1])):
        once = headwise.audit(model, rows, tmp_path / "once", **options)
    assert sum(length > 50 for length in lengths) == 5

    monkeypatch.setattr(auditing, "PACKED_AT_ONCE", 0)
    monkeypatch.setattr("headwise.models.hub.search.Decoder.can_resume", lambda *_: False)
    whole = headwise.audit(model, rows, tmp_path / "whole", **options)
    pd.testing.assert_frame_equal(once.scores, whole.scores, atol=1e-4)
    assert [np.abs(once.rows[key] - rows).max(initial=0) < 2e-3 for key, rows in whole.rows.items()] == [True] * len(
        once.rows
    )
    assert [each["id"] for each in once.viewer["articles"]] == [each["id"] for each in whole.viewer["articles"]]


def test_heads_that_share_keys_and_values_have_one_group(language_tokenizer):
    network = tiny_language.network("llama", len(language_tokenizer))
    model, config = headwise.load(network, tokenizer=language_tokenizer), network.config
    assert (config.num_attention_heads, config.num_key_value_heads) == (4, 2)
    assert list(map(model.kv_group, model.heads()[:4])) == [0, 0, 1, 1]
