"""The settings that say where a study runs. None of them changes what is measured."""

from headwise.config.base import Positive, Settings


class Machines(Settings):
    processes: Positive = 1
