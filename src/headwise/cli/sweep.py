"""The sweep command."""

import shlex
import signal
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headwise.errors import HeadwiseError


def sweep(
    file: Annotated[Path, Argument(help="A sweep's file, such as sweeps/demo.yaml.")],
    trials: Annotated[int | None, Option(min=1, help="How many trials in all, instead of the file's number.")] = None,
    name: Annotated[str | None, Option(help="Begin or resume the sweep of this name, instead of the file's.")] = None,
) -> None:
    """Search settings or seeds with Optuna. Run it again to resume, or several times at once to share the trials."""
    from headwise.config.sweep import load_sweep

    settings = load_sweep(file, trials=trials, name=name)

    from headwise.study.sweep.worker import run_sweep

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is no fault of the trial's
    results = run_sweep(settings)
    states = Counter(trial.state.name.lower().replace("fail", "failed") for trial in results.trials)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    if not results.metrics:
        raise HeadwiseError(f"No trial was completed ({counts}). {results.folder / 'trials.csv'} has the reasons.")
    print(f"Trials: {counts}." + (" The space has no more." if len(results.trials) < (settings.trials or 0) else ""))
    figures = ", ".join(f"{key.removeprefix('best_')} {value:.4g}" for key, value in results.metrics.items())
    what = f"trial {results.best[0].number} is best" if results.best else "over the seeds"
    print(f"On the validation split, {what}: {figures}")
    for key, value in results.best[0].params.items() if results.best else ():
        print(f"  {key}: {value}")
    for objective, rivals in list(results.rivals.items())[:1]:
        print(rivals.sentence(objective))
    if others := [str(trial.number) for trial in results.best[1:]]:
        print(f"No trial beats these either: {', '.join(others)}. Each has a params file of its own.")
    print(f"The table and the plots are in {results.folder}. To run the study with these settings:")
    print(f"  cp {shlex.quote(str(results.folder / 'params.yaml'))} params.yaml && dvc repro")
