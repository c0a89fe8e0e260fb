"""The learning rate, as a function of the completed fraction of a run."""

import math

from tfssd.config.train_config import TrainConfig
from tfssd.storage.checkpoint import TrainingProgress

MIN_WARMUP_FACTOR = 0.01


def compute_completed_fraction(config: TrainConfig, progress: TrainingProgress) -> float:
    if not config.minutes:
        return progress.step / (config.steps or 1)
    if progress.seconds >= 60 * config.minutes:
        return 1.0
    # The first step includes compilation, which on a GPU can take longer than the warmup.
    start = progress.log[0].seconds if progress.log else progress.seconds
    return max(0, progress.seconds - start) / (60 * config.minutes - start)


def compute_learning_rate(config: TrainConfig, completed_fraction: float) -> float:
    final, fraction = config.final_rate, min(completed_fraction, 1)
    if config.decay == "exponential":
        factor = final**fraction
    else:
        factor = final + (1 - final) * (1 + math.cos(math.pi * fraction)) / 2
    if fraction < config.warmup:
        factor *= max(fraction / config.warmup, MIN_WARMUP_FACTOR)
    return config.learning_rate * factor
