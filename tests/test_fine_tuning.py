"""Fine-tuning a decoder-only model, and fine-tuning with LoRA."""

import shutil

import pandas as pd
import pytest
import tiny_language
import torch
import transformers as hf
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file

from headwise.config import TrainedModel, validated
from headwise.errors import HeadwiseError
from headwise.models.loading import load_model
from headwise.training.train import train_model
from headwise.training.trainee import decoder_only_loss

pytestmark = pytest.mark.fine_tuning
ON_THE_CPU = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU does not repeat its sums exactly")
ROWS = [
    {"title": "Rain", "article": "The river rose all night and fell by noon.", "summary": "It rose."},
    {"title": "Sun", "article": "No rain fell.", "summary": "The wells of the town are dry this year."},
    {"title": "Wind", "article": "A storm took the roof off the old school on Monday.", "summary": "Roof lost."},
    {"title": "Snow", "article": "Roads closed.", "summary": "Snow closed the roads to the north."},
]
PROMPT = "On {title}: {article}"
QUICK = {"steps": 4, "batch_tokens": 24, "schedule": "linear", "learning_rate": 0.01, "warmup_steps": 1}
QUICK |= {"validate_every": 2, "precision": "float32"}


def settings_of(checkpoint, training=None, **keys):
    values = {"checkpoint": str(checkpoint), "training": QUICK | (training or {}), "decoding": {}, **keys}
    return validated(TrainedModel, values, "The test")


def train(checkpoint, out, seed=1, training=None, options=None, rows=(ROWS, ROWS), **keys):
    return train_model(settings_of(checkpoint, training, **keys), *rows, out, seed=seed, **options or {})


def by_hand(model, tokenizer, rows=ROWS):
    """The mean loss of the summaries' tokens and end tokens, from the whole logits of one unpadded chat at a time."""
    losses = []
    for row in rows:
        asked = f"<|im_start|>user\n{PROMPT.format(**row)}<|im_end|>\n<|im_start|>assistant\n"
        prompt, answer = (tokenizer(text)["input_ids"] for text in (asked, row["summary"] + "<|im_end|>"))
        log_probs = model(input_ids=torch.tensor([prompt + answer], device=model.device)).logits[0].log_softmax(-1)
        losses += [-log_probs[len(prompt) + step - 1, token] for step, token in enumerate(answer)]
    return torch.stack(losses).mean()


def adapter(folder):
    return load_file(folder / "adapter_model.safetensors")


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "gpt_neox"])
def test_the_loss_is_the_summarys_and_only_its_logits_are_made(family):
    model = tiny_language.network(family, 50, **{"final_logit_softcapping": 1.0} if family == "gemma2" else {})
    ids = torch.tensor([[5, 6, 7, 8, 9, 2], [5, 9, 8, 2, 2, 2]])
    labels = torch.tensor([[-100, -100, -100, -100, 9, 2], [-100, -100, 8, 2, -100, -100]])
    batch = {"input_ids": ids, "attention_mask": torch.tensor([[1] * 6, [1] * 4 + [0] * 2]), "labels": labels}
    expected, shapes = model(**batch).loss, []
    model.get_output_embeddings().register_forward_hook(lambda *given: shapes.append(given[-1].shape))
    assert decoder_only_loss(model, batch).item() == pytest.approx(expected.item(), abs=1e-5)
    assert shapes == [(1, 4, 50)]


def test_accumulated_batches_of_unequal_summaries_give_the_gradient_by_hand(
    language_model, language_tokenizer, tmp_path
):
    plain, found = hf.AutoModelForCausalLM.from_pretrained(language_model), {}
    (loss := by_hand(plain, language_tokenizer)).backward()

    class Grab(hf.TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            found["gradient"] = torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])

        def on_log(self, *_, logs, **__):
            found.update(logs)

    training = {"steps": 1, "accumulate": 2}  # an epoch is two batches of two rows
    train(language_model, tmp_path / "m", training=training, options={"callbacks": [Grab()]}, prompt=PROMPT)
    expected = torch.cat([weight.grad.flatten() for weight in plain.parameters()])
    assert (found["gradient"] - expected).norm() < 1e-4 * expected.norm()
    assert found["loss"] == pytest.approx(loss.item(), abs=1e-3)
    tuned = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "m")
    assert found["eval_loss"] == pytest.approx(by_hand(tuned, language_tokenizer).item(), abs=1e-4)


@pytest.fixture(scope="module")
def adapted(language_model, tmp_path_factory):
    """One row is soon learned by heart, so the last checkpoint is not the best."""
    folder = tmp_path_factory.mktemp("adapted")
    (folder / "prompt.txt").write_text(PROMPT + "\n")

    def again(out, seed=1, **options):
        keys = {"prompt": f"@{folder}/prompt.txt", "lora": {"rank": 2, "dropout": 0.1}, "dtype": "bfloat16"}
        training = {"steps": 8, "learning_rate": 0.1, "data_seed": 1}
        return train(language_model, out, seed, training, options, (ROWS[:1], ROWS[1:]), **keys)

    return folder / "m", again(folder / "m"), again


@pytest.mark.transformers_4
def test_lora_stores_the_best_adapter_with_its_prompt_and_plain_peft_loads_it(adapted, language_tokenizer):
    folder, record, _ = adapted
    assert all("lora_" in name for name in adapter(folder)) and not (folder / "model.safetensors").exists()
    assert len(adapter(folder)) == 2 * 2 * 7  # two matrices for each of two layers' seven linear maps
    assert record["loading"] == {"prompt": PROMPT, "chat_template": True}
    assert PROMPT in record["whole_prompt"] and record["whole_prompt"].endswith("<|im_start|>assistant\n")
    assert record["best_step"] < 8 or torch.cuda.is_available()  # A GPU draws other dropout.
    summarizer = load_model(folder)
    assert PROMPT in summarizer.facts["prompt"]
    for model in (AutoPeftModelForCausalLM.from_pretrained(folder), summarizer.model):
        loss = by_hand(model.eval(), language_tokenizer, ROWS[1:])
        assert record["validation_loss"] == pytest.approx(loss.item(), abs=1e-4)


@ON_THE_CPU
def test_a_stopped_lora_resumes_to_the_same_adapter_and_another_seed_gives_another(adapted, tmp_path):
    class Stop(hf.TrainerCallback):
        def on_step_end(self, args, state, *_, **__):
            if state.global_step == 7:
                raise KeyboardInterrupt

    folder, _, again = adapted
    with pytest.raises(KeyboardInterrupt):
        again(tmp_path / "m", work=tmp_path / "work", callbacks=[Stop()])
    assert again(tmp_path / "m", work=tmp_path / "work")["resumed"]
    assert same(adapter(folder), adapter(tmp_path / "m"))
    assert (folder / "adapter_config.json").read_text() == (tmp_path / "m/adapter_config.json").read_text()
    assert pd.read_csv(folder / "curves.csv").iloc[:, :3].equals(pd.read_csv(tmp_path / "m/curves.csv").iloc[:, :3])
    again(tmp_path / "other", seed=2)
    assert not same(adapter(folder), adapter(tmp_path / "other"))


def test_an_encoder_decoder_takes_lora_and_finds_its_local_base_from_elsewhere(checkpoints, tmp_path, monkeypatch):
    shutil.copytree(checkpoints["t5"], tmp_path / "study/base")
    monkeypatch.chdir(tmp_path / "study")
    record = train("base", tmp_path / "study/out/m", lora={"modules": ["q", "EncDecAttention.v"]})
    monkeypatch.chdir(tmp_path)
    assert len(adapter(tmp_path / "study/out/m")) == 2 * (6 + 2)
    forced = load_model("study/out/m").log_probs(*([row[key] for row in ROWS] for key in ("article", "summary")))
    loss = torch.nn.functional.nll_loss(forced.log_probs.transpose(1, 2), forced.targets)
    assert loss.item() == pytest.approx(record["validation_loss"], abs=1e-4)


def test_what_cannot_be_trained_is_refused_before_the_first_step(language_model, adapted, tmp_path):
    for checkpoint, keys, message in (
        (language_model, {"lora": {"modules": ["q_proj", "query"]}}, "names 'query'.*Choose from: q_proj, k_proj"),
        (language_model, {"lora": {"modules": ["lm_head"]}}, "names 'lm_head'"),
        (language_model, {"prompt": "{topic} {article}"}, "Row 1 of the training articles: there is no column 'topic'"),
        (adapted[0], {"lora": {}}, "is an adapter"),
    ):
        with pytest.raises(HeadwiseError, match=message):
            train(checkpoint, tmp_path / "m", **keys)


@pytest.mark.parametrize(
    "keys", [{"prompt": "{article}"}, {"chat_template": False}, {"dtype": "float16"}, {"lora": {}}]
)
def test_a_model_from_scratch_takes_no_loading_settings(keys):
    with pytest.raises(HeadwiseError, match=f"{next(iter(keys))} is for a checkpoint"):
        validated(TrainedModel, {"architecture": {}, "training": {}, "decoding": {}, **keys}, "The test")
