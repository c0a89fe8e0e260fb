"""The one file that a run resumes from, so that a kill cannot leave its parts inconsistent."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfssd.utils.file_io import atomic_write
from tfssd.utils.types import Array

# "weights" are trainable, and "fixed" are the model's other variables. "momentum" and "variance"
# are the optimizer's, and "average" is the moving average of the model's weights.
type TrainingState = dict[str, list[Array]]


class LogRow(NamedTuple):
    step: int
    seconds: float
    rate: float
    loss: float
    box_loss: float
    class_loss: float
    val_map50: float | None = None


@dataclass
class TrainingProgress:
    step: int = 0
    seconds: float = 0.0
    validations: int = 0  # the number of validation points that have passed
    best: float = -1.0  # the fitness of best.keras
    log: list[LogRow] = field(default_factory=list)
    callback_learning_rate: float | None = None  # replaces the schedule once a callback sets it


class Checkpoint(NamedTuple):
    state: TrainingState
    progress: TrainingProgress


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    progress = np.bytes_(json.dumps(asdict(checkpoint.progress)))
    arrays = {
        f"{group}/{index}": array
        for group, group_arrays in checkpoint.state.items()
        for index, array in enumerate(group_arrays)
    }
    with atomic_write(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, progress=progress, **arrays)


def load_checkpoint(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    state: TrainingState = defaultdict(list)
    with np.load(path) as archive:
        for key in archive.files:
            if key != "progress":
                state[key.partition("/")[0]].append(archive[key])
        progress = TrainingProgress(**json.loads(archive["progress"].item()))
    progress.log = [LogRow(*row) for row in progress.log]
    return Checkpoint(dict(state), progress)
