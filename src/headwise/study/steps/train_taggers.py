"""Train the Flair taggers that params.yaml asks for, if any."""

from headwise.console import say
from headwise.files import write_json
from headwise.results.staging import staged_folder
from headwise.study.runs import Study
from headwise.study.tags import taggers_to_train


def train_taggers(study: Study) -> None:
    scores = {}
    with staged_folder(study.taggers, "taggers") as folder:
        for task, settings in taggers_to_train(study).items():
            from headwise.tagging.flair_training import train_tagger  # Flair takes ten seconds to import

            scores[task] = train_tagger(task, settings, folder / task)["validation"]
            say(f"The {task} tagger labels {scores[task]['accuracy']:.1%} of its validation files' words correctly.")
        write_json(folder / "scores.json", scores)
        # Training waits for this file, which never changes: only a model that learns from tags depends on the taggers.
        (folder / "ready.txt").write_text("ready\n")
