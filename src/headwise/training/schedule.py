"""The learning rate at each step."""

from headwise.config import Training


def learning_rate(step: int, settings: Training, width: int) -> float:
    """For steps counted from 1. Under `noam` the setting is a factor, as in OpenNMT-py; under `linear`, the peak."""
    warmup = max(1, settings.warmup_steps)
    if settings.schedule == "noam":
        return float(settings.learning_rate * width**-0.5 * min(step**-0.5, step * warmup**-1.5))
    remaining = (settings.total_steps + 1 - step) / max(1, settings.total_steps + 1 - warmup)
    return settings.learning_rate * max(0.0, min(step / warmup, remaining))
