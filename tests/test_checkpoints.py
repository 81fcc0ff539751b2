"""Prompts, tokenizers, adapters and checkpoints as people save them."""

import json
import shutil

import pytest
import tiny
import tiny_language
import tokenizers
import torch
import transformers as hf
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from obvious import token_attention
from safetensors.torch import load_file, save_file
from test_language_models import ARTICLES, PROMPT, SUMMARY, answer, asked

import headwise
from headwise.cli.app import app
from headwise.config import Decoding
from headwise.errors import HeadwiseError
from headwise.heads.alignment import Alignment
from headwise.models.prompts import Prompt
from headwise.text.words import split_words

pytestmark = [pytest.mark.transformers_4, pytest.mark.usefixtures("no_pages")]


def changed(source, folder, file="config.json", **values):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | values))
    return folder


def scores(model):
    return model.log_probs(ARTICLES[:1], [SUMMARY]).target_log_probs().cpu()


def own_scores(network, tokenizer):
    prompt, target = asked(tokenizer, ARTICLES[0]), answer(tokenizer)
    logits = network(torch.tensor([prompt + target])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(target)), target]


@pytest.fixture(scope="module")
def chat_model(language_model):
    return headwise.load(language_model, prompt="{title}: {article} <|endoftext|>", system="Be brief {always}.")


def test_the_whole_prompt_is_the_chat_templates(chat_model):
    assert chat_model.facts["prompt"] == (
        "<|im_start|>system\nBe brief {always}.<|im_end|>\n"
        "<|im_start|>user\n{title}: {article} <|endoftext|><|im_end|>\n<|im_start|>assistant\n"
    )


HOSTILE = st.lists(
    st.sampled_from(["<|im_end|>", "<|im_start|>", "<|", "|>", "{title}", " ", "\n", "é", "a"]), max_size=6
)


@settings(max_examples=60)
@given(HOSTILE.map("".join), HOSTILE.map("".join))
def test_no_text_of_the_corpus_becomes_a_control_token(chat_model, article, title):
    splitter = chat_model.splitter
    ids = splitter.article(f"x{article}", (("title", title),)).ids
    assert [piece for piece in ids if piece < 3] == [1, 2, 1, 0, 2, 1]
    assert f"user\n{title}: x{article} <|endoftext|>" in splitter.tokenizer.decode(ids)
    assert [piece for piece in splitter.summary(article).ids if piece < 3] == [2]


def test_a_sentencepiece_style_chat_model_gets_its_templates_own_tokens(demo):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    special = ["<s>", "[INST]", "</s>", "[/INST]"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=300, special_tokens=special, initial_alphabet=["\n"], show_progress=False
    )
    backend.train_from_iterator([row["article"] for row in tiny.rows(demo, "test")], trainer)
    template = "<s>[INST]{{ messages[0].content }}[/INST]{% if messages[1] %} {{ messages[1].content }}</s>{% endif %}"
    own = hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", chat_template=template)
    model = headwise.load(tiny_language.network("mistral", len(own)), tokenizer=own, prompt=PROMPT)
    whole = own(f"<s>[INST]{ARTICLES[0]} Sum up.[/INST] {SUMMARY}</s>")["input_ids"]
    batch = model.training_batch(ARTICLES[:1], [SUMMARY], 400, 100)
    assert batch["input_ids"][0].tolist() == whole
    assert batch["labels"][0].tolist() == [-100] * (start := whole.index(3) + 1) + whole[start:]
    own.chat_template = "{{ messages[-1].content }}"
    with pytest.raises(HeadwiseError, match="drops or repeats a message"):
        headwise.load(model.model, tokenizer=own, system="Be brief.")


def test_an_encoder_decoder_takes_a_prompt_on_both_sides_of_the_article(checkpoints):
    model = headwise.load(checkpoints["flan-t5"], prompt="Read: {article} Sum up.")
    pieces, text = model.splitter.article(ARTICLES[0]), split_words(ARTICLES[0])
    assert pieces.ids == model.splitter.tokenizer(f"Read: {ARTICLES[0]} Sum up.")["input_ids"]
    linked = [pieces.ids[place] for place in Alignment.of(pieces.spans, text).piece.unique()]
    assert linked == model.splitter.tokenizer(ARTICLES[0])["input_ids"][:-1]


def test_braces_that_name_no_column_are_text():
    prompt = Prompt.parse('{"a": 1} {{title}} {title} {article}')
    assert prompt.filled("A", {"title": "T"}).text == '{"a": 1} {title} T A'


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("llama", {"prompt": "Summarize."}, "must have {article} once"),
        ("llama", {"prompt": "@absent.txt"}, "absent.txt cannot be read"),
        ("llama", {"system": "Be brief.", "chat_template": False}, "needs a chat template"),
        ("llama", {"device": "cuda:99"}, "no device cuda:99"),
        ("llama", {"dtype": "int8"}, "dtype"),
        ("copy", {"prompt": "{article}"}, "takes no prompt setting"),
    ],
)
def test_wrong_options_are_named(language_model, checkpoints, model, options, message):
    with pytest.raises(HeadwiseError, match=message):
        headwise.load(checkpoints.get(model, language_model), **options)


def test_summarize_fills_a_prompts_file_from_the_corpus(language_model, language_tokenizer, tmp_path):
    (tmp_path / "prompt.txt").write_bytes("\ufeff{title}\r\n{article}\r\n".encode())
    (tmp_path / "a.csv").write_text("title,article\nStorm,A fire.\n")
    command = ["summarize", str(language_model), str(tmp_path / "a.csv"), "--prompt", f"@{tmp_path}/prompt.txt"]
    printed = CliRunner().invoke(app, [*command, "--no-chat-template"], catch_exceptions=False).stdout
    inputs = language_tokenizer("Storm\nA fire.", return_tensors="pt")
    own = hf.AutoModelForCausalLM.from_pretrained(language_model).generate(**inputs)[0, inputs["input_ids"].shape[1] :]
    assert json.loads(printed)["summary"] == language_tokenizer.decode(own, skip_special_tokens=True).strip()


@pytest.mark.parametrize("added", [0, 3])
def test_an_adapter_gives_what_peft_gives(language_model, language_tokenizer, tmp_path, added):
    import peft

    base = hf.AutoModelForCausalLM.from_pretrained(language_model)
    base.resize_token_embeddings(len(language_tokenizer) + added, mean_resizing=False)
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj", "o_proj"], init_lora_weights=False))
    adapted.eval().save_pretrained(tmp_path, save_embedding_layers=bool(added))
    expected = own_scores(adapted, language_tokenizer)
    assert not torch.allclose(scores(headwise.load(language_model, prompt=PROMPT)), expected, atol=0.01)
    for model in (
        headwise.load(tmp_path, prompt=PROMPT),
        headwise.load(adapted, tokenizer=language_tokenizer, prompt=PROMPT),
    ):
        assert torch.allclose(scores(model), expected, atol=1e-4)

    weights = load_file(file := tmp_path / "adapter_model.safetensors")
    save_file({key: value for key, value in weights.items() if "o_proj" not in key}, file)
    with pytest.raises(HeadwiseError, match="missing adapter keys"):
        headwise.load(tmp_path)


def test_a_model_in_memory_needs_its_tokenizer_and_is_left_as_it_was(language_tokenizer):
    network = tiny_language.network("llama", len(language_tokenizer), return_dict=False).train()
    with pytest.raises(HeadwiseError, match="needs its tokenizer"):
        headwise.load(network)
    before = network.config.to_dict(), set(vars(network)), network.generation_config.to_dict()
    headwise.load(network, tokenizer=language_tokenizer).summarize(ARTICLES, Decoding(beams=2))
    assert (network.config.to_dict(), set(vars(network)), network.generation_config.to_dict()) == before
    assert network.training and network.config._attn_implementation == "eager"


def test_a_trainers_checkpoint_takes_the_tokenizer_beside_it(checkpoints, tmp_path):
    shutil.copytree(checkpoints["t5"], tmp_path / "run")
    for folder in (tmp_path / "run/checkpoint-500", tmp_path / "alone"):
        shutil.copytree(checkpoints["t5"], folder, ignore=shutil.ignore_patterns("*token*", "*.model"))
    expected = scores(headwise.load(checkpoints["t5"]))
    assert torch.equal(scores(headwise.load(tmp_path / "run/checkpoint-500")), expected)
    assert torch.equal(scores(headwise.load(tmp_path / "alone", tokenizer=checkpoints["t5"])), expected)
    with pytest.raises(HeadwiseError, match="no tokenizer files.*--tokenizer"):
        headwise.load(tmp_path / "alone")


@pytest.mark.parametrize("family", ["t5", "bart", "marian", "llama"])
def test_an_owners_token_is_one_token_if_it_has_an_embedding(checkpoints, language_model, family):
    folder = checkpoints.get(family, language_model)
    network = (hf.AutoModelForCausalLM if family == "llama" else hf.AutoModelForSeq2SeqLM).from_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<turn>"]})
    with pytest.raises(HeadwiseError, match="makes '<turn>' token .* resize_token_embeddings"):
        headwise.load(network, tokenizer=tokenizer).summarize(["a <turn> a"])
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    options = {"prompt": "{article}", "chat_template": False}
    splitter = headwise.load(network, tokenizer=tokenizer, **options).splitter
    assert splitter.article("a<turn> a").ids == tokenizer("a<turn> a")["input_ids"]
    assert len(tokenizer) - 1 in splitter.article("a<turn> a").ids


@pytest.mark.parametrize("family", ["bart", "t5", "llama"])
def test_a_config_that_asks_for_other_outputs_changes_nothing(checkpoints, language_model, tmp_path, family):
    folder = checkpoints.get(family, language_model)
    changed(folder, tmp_path, return_dict=False, torchscript=True, output_attentions=True)
    stored = json.loads((file := tmp_path / "generation_config.json").read_text())
    file.write_text(json.dumps(stored | {"return_dict_in_generate": True, "output_scores": True}))
    plain, odd = headwise.load(folder), headwise.load(tmp_path)
    assert odd.summarize(ARTICLES) == plain.summarize(ARTICLES)
    assert torch.equal(*(token_attention(model, ARTICLES[0], SUMMARY)["decoder"][1] for model in (plain, odd)))


def test_decoding_says_which_of_two_stored_settings_it_uses(checkpoints, tmp_path):
    model = headwise.load(changed(checkpoints["t5"], tmp_path, "generation_config.json", num_beams=2))
    assert model.decoding_settings(Decoding(beams=3))["num_beams"] == 3 and "notes" not in model.facts
    assert model.decoding_settings()["num_beams"] == 4
    assert "num_beams=4 from task_specific_params" in model.facts["notes"][0]


def test_pegasus_needs_no_stored_position_tables(checkpoints, tmp_path):
    whole = hf.AutoModelForSeq2SeqLM.from_config(hf.AutoConfig.from_pretrained(checkpoints["pegasus"]))
    shutil.copytree(checkpoints["pegasus"], tmp_path, dirs_exist_ok=True)
    weights = load_file(file := tmp_path / "model.safetensors")
    save_file({key: value for key, value in weights.items() if "embed_positions" not in key}, file, {"format": "pt"})
    found = headwise.load(tmp_path).model.model.cpu()
    for side in (found.encoder, found.decoder):
        assert torch.allclose(side.embed_positions.weight, whole.model.encoder.embed_positions.weight, atol=1e-6)


def test_byt5s_bytes_land_on_their_words():
    torch.manual_seed(0)
    tokenizer, sizes = hf.ByT5Tokenizer(), {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    network = hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=384, decoder_start_token_id=0, **sizes)).eval()
    model = headwise.load(network, tokenizer=tokenizer)
    assert model.splitter.article("Zoë ran €").ids == tokenizer("Zoë ran €")["input_ids"]
    assert model.pieces_per_word(split_words("Zoë ran €")).tolist() == [4, 4, 4]
    assert model.splitter.article("a </s>").ids.count(tokenizer.eos_token_id) == 1
    own = network.generate(**tokenizer("Zoë ran €", return_tensors="pt"), max_length=8)[0, 1:].tolist()
    assert list((summary := model.search(["Zoë ran €"], Decoding(max_length=8))[0]).ids) == own
    assert token_attention(model, "Zoë ran €", summary)["cross"][0].shape[2] == 13


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_in_half_precision_rows_still_sum_to_one(language_model, dtype):
    half, full = (headwise.load(language_model, dtype=each) for each in (dtype, None))
    assert half.model.dtype == getattr(torch, dtype) and half.facts["dtype"] == dtype
    found, expected = (token_attention(model, ARTICLES[0], SUMMARY)["decoder"][0] for model in (half, full))
    assert torch.allclose(found.sum(-1), torch.ones(()), atol=1e-5) and torch.allclose(found, expected, atol=0.05)
