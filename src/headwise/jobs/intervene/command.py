"""What the intervention commands share: their options, opening their inputs, and printing what was found."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from headwise.jobs.options import tell

if TYPE_CHECKING:
    from headwise.heads.head import Head
    from headwise.jobs.intervene.inputs import InterventionInputs
    from headwise.jobs.intervene.job import InterventionJob

Heads = Annotated[list[str] | None, Option(help="A head, such as cross.1.7. Repeat the option for several.")]
AuditFolder = Annotated[
    Path | None,
    Option(help="An audit of this model, which gives the roles and by default the heads. Its articles are left out."),
]
Seed = Annotated[int, Option(min=0, help="For the random choices.")]
ReferenceFormat = Annotated[
    str, Option(help="model: space the references' full stops and lines as the model would. given: leave them.")
]
MinDeltaNll = Annotated[float, Option(help="The least rise in loss per token that counts as reliance.")]
Controls = Annotated[int, Option(min=1, help="How many random controls to hold each result against.")]


@contextmanager
def opened(options: dict[str, Any]) -> Iterator[tuple["InterventionInputs", list["Head"]]]:
    """The inputs, and the heads that were named. An option with a setting's name is that setting."""
    from headwise.config import Decoding, Intervention, validated
    from headwise.heads.head import Head
    from headwise.jobs.audit.folder import Audit
    from headwise.jobs.intervene.folder import InterventionResults
    from headwise.jobs.intervene.inputs import InterventionInputs
    from headwise.jobs.intervene.run import InterventionOptions
    from headwise.results.staging import claimed
    from headwise.tagging.taggers import Taggers

    def settings(kind: Any) -> Any:
        return validated(
            kind, {key: options[key] for key in kind.model_fields if options.get(key) is not None}, "The command"
        )

    named = list(dict.fromkeys(map(Head.parse, options.get("head") or ())))
    pair = [options[name] for name in ("taggers", "pos_tagger", "ner_tagger") if name in options]
    with claimed(
        options["out"], InterventionResults.WHAT, inputs=[options[name] for name in ("model", "corpus", "audit")]
    ):
        conditions = InterventionOptions(
            decoding=settings(Decoding),
            settings=settings(Intervention),
            audit=options["audit"] and Audit(options["audit"]),
            taggers=Taggers.choose(*pair) if pair else None,
        )
        articles = {name: options[name] for name in ("split", "limit", "max_words", "reading")}
        articles["loading"] = options.get("loading")
        yield (
            InterventionInputs.open(options["model"], options["corpus"], options["out"], conditions, **articles),
            named,
        )


def run_and_tell(inputs: "InterventionInputs", job: "InterventionJob") -> None:
    from headwise.jobs.intervene.run import InterventionPlan
    from headwise.jobs.intervene.verdicts import answer, notes, verdicts

    found = inputs.run(InterventionPlan([job]))
    heads = [f"{head['name']}: {head['claim'] or ' '.join(head['evidence'])}" for head in verdicts(found)]
    said = answer(found)
    tell([notes(found), *(head for head in heads if head not in said)], found.report, said)
