"""A run's directory: its settings, split, log, checkpoint and models."""

import csv
import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tfssd.config.migrations import FORMAT_VERSION, check_format_version
from tfssd.config.model_config import ModelConfig
from tfssd.config.train_config import TrainConfig
from tfssd.errors import UserError
from tfssd.storage.checkpoint import Checkpoint, LogRow, save_checkpoint
from tfssd.structures.dataset import Dataset
from tfssd.utils.environment import collect_environment_info
from tfssd.utils.file_io import (
    TEMPORARY_PREFIX,
    read_json,
    read_text,
    require_writable_directory,
    write_csv,
    write_json,
)
from tfssd.utils.types import Array


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path)
        self.best, self.last = path / "best.keras", path / "last.keras"
        self.initial = path / "initial.keras"  # only if the settings do not determine the network
        self.log, self.curves = path / "log.csv", path / "curves.png"
        self.checkpoint, self.tensorboard = path / "checkpoint.npz", path / "tensorboard"
        self._record, self._split = path / "settings.json", path / "split.json"
        self._lock = path / ".lock"

    @property
    def started(self) -> bool:
        return self._record.exists()

    def require_unused(self) -> None:
        if self.started:
            raise UserError(f"{self.path} holds a run: add --resume, or choose another --out")
        require_writable_directory(self.path)
        # A run that was killed before it wrote settings.json leaves its lock and at most these.
        ignored = [self._lock.name, TEMPORARY_PREFIX, "lost+found"]
        if self._lock.exists():
            ignored += [self._split.name, self.initial.name]
        names = [path.name for path in self.path.iterdir()] if self.path.exists() else []
        if not all(name.startswith(tuple(ignored)) for name in names):
            raise UserError(f"{self.path} is not an empty directory: choose another --out")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._lock).acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(f"{self.path} is in use by another run") from error
        with lock:
            for temporary_directory in self.path.glob(f"{TEMPORARY_PREFIX}*"):
                shutil.rmtree(temporary_directory)
            yield

    def write_record(
        self, config: TrainConfig, model_config: ModelConfig, dataset: Dataset, fingerprint: str
    ) -> None:
        """Write the files that mark the run as started."""
        write_json(self._split, dataset.splits)
        record = {
            "format_version": FORMAT_VERSION,
            "settings": asdict(config),
            "description": asdict(model_config),
            "data": str(dataset.root.resolve()),
            "fingerprint": fingerprint,
            "machine": collect_environment_info(),
        }
        write_json(self._record, record)

    def read_record(self) -> dict[str, Any]:
        if not self.started:
            raise UserError(f"{self.path} is not a run directory: it has no {self._record.name}")
        record: dict[str, Any] = read_json(self._record)
        check_format_version(record["format_version"], str(self.path))
        return record

    def read_config(self) -> TrainConfig:
        record = self.read_record()
        return TrainConfig.from_stored(record["settings"], record["format_version"])

    def read_model_config(self) -> ModelConfig:
        return ModelConfig.from_stored(self.read_record()["description"])

    def read_splits(self) -> dict[str, list[str]] | None:
        return read_json(self._split) if self._split.exists() else None

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        # The log comes first, because a run whose checkpoint is final writes nothing more.
        write_csv(self.log, LogRow._fields, checkpoint.progress.log)
        save_checkpoint(self.checkpoint, checkpoint)


def read_log(path: Path) -> dict[str, Array]:
    """Return the columns of a `log.csv`, with NaN for empty cells."""
    rows = list(csv.DictReader(io.StringIO(read_text(path))))
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in LogRow._fields}
