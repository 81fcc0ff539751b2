"""Train one model from one seed."""

from headwise.config.models import AFTER_TRAINING
from headwise.corpus.splits import describe_splits
from headwise.files import digest, digest_path
from headwise.study.examples import training_examples
from headwise.study.fingerprint import fingerprint_file
from headwise.study.runs import Study
from headwise.study.tracking.live import live_run
from headwise.training.train import train_model


def train(study: Study, name: str) -> None:
    run, max_words = study.run(name), study.params.corpus.max_words
    assert run.seed is not None
    settings, data = study.params.models[run.model], describe_splits(study.splits)["data_hash"]
    # Trainer would resume a checkpoint made with other settings, data or code, so they name its folder.
    code = [digest_path(fingerprint_file(study, part)) for part in ("train", f"models/{run.model}")]
    key = digest(settings.model_dump(exclude=AFTER_TRAINING), run.seed, max_words, data, code)[:16]
    with live_run(study.params.profile, name, key, study.params.machines.tracking_uri) as curves:
        train_model(
            settings,
            *training_examples(study, settings),
            study.model_folder(name),
            seed=run.seed,
            max_words=max_words,
            work=study.out / "unfinished" / f"{name}-{key}",
            callbacks=[curves],
            provenance={"key": key, "data_hash": data},
        )
