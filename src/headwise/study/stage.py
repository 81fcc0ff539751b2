"""How a script in pipeline/ starts."""

import inspect
from argparse import ArgumentParser
from collections.abc import Callable

from headwise.allocator import keep_freed_memory
from headwise.errors import exit_on_error
from headwise.jobs.torchrun import under_torchrun
from headwise.study.launch import end_with_launcher, relaunch
from headwise.study.runs import Study


def run_stage(main: Callable[..., None], shared: bool = False) -> None:
    """Call `main` with the study, and with its other parameters from the command line.

    A `shared` stage runs in as many processes as `machines.processes` says, unless torchrun has started it already.
    """
    parser = ArgumentParser(description=inspect.getdoc(inspect.getmodule(main)))
    for name in list(inspect.signature(main).parameters)[1:]:
        parser.add_argument(name)
    arguments = vars(parser.parse_args())
    keep_freed_memory()
    with exit_on_error():
        study = Study()
        if shared and study.params.machines.processes > 1 and not under_torchrun():
            relaunch(study.params.machines.processes)
        else:
            end_with_launcher()
            main(study, **arguments)
