"""The t5-small peers of speed.py: transformers' own `generate`, and Inseq."""

from typing import Any

from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer
from worker import Task, read, serve, timed_summaries


def _inputs(task: Task) -> tuple[list[str], dict[str, Any]]:
    settings = dict(AutoConfig.from_pretrained(task["model"]).task_specific_params["summarization"])
    prefix = settings.pop("prefix")
    return [prefix + row["article"] for row in read("test")[: task["articles"]]], settings


def generate(task: Task) -> Task:
    texts, settings = _inputs(task)
    model, tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(task["model"]),
        AutoTokenizer.from_pretrained(task["model"]),
    )

    def one(text: str) -> str:
        ids = model.generate(**tokenizer(text, return_tensors="pt"), **settings)[0]
        return tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    return timed_summaries(lambda: [one(text) for text in texts])


def attention(task: Task) -> Task:
    import inseq

    texts, settings = _inputs(task)
    greedy = {name: settings[name] for name in ("min_length", "no_repeat_ngram_size")}
    greedy |= {"num_beams": 1, "max_new_tokens": settings["max_length"] - 1}
    model = inseq.load_model(task["model"], "attention", tokenizer_kwargs={"model_max_length": 2048})

    def one(text: str) -> str:
        found = model.attribute(text, generation_args=dict(greedy), attribute_target=True, show_progress=False)
        ids = [token.id for token in found.sequence_attributions[0].target]
        return model.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    return timed_summaries(lambda: [one(text) for text in texts])


if __name__ == "__main__":
    serve(generate, attention)
