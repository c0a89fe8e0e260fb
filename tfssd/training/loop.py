"""The training loop: steps, callbacks, validation, checkpoints and signals."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import keras
import numpy as np

from tfssd.errors import DivergedError
from tfssd.storage.checkpoint import Checkpoint, LogRow, TrainingProgress, TrainingState
from tfssd.storage.event_files import EventWriter
from tfssd.storage.run_directory import RunDirectory
from tfssd.training.lr_schedule import compute_completed_fraction, compute_learning_rate
from tfssd.training.trainer import Trainer
from tfssd.utils.logging import log, show_progress
from tfssd.utils.types import Tensor

CHECKPOINT_INTERVAL_SECONDS = 60.0
LOSS_NAMES = ("loss", "box_loss", "class_loss")


class TrainingLoop:
    """Runs a `Trainer` to the end of its schedule. For callbacks, an epoch ends at a validation.

    `validate` runs on the chief only. It scores and saves a model, and returns `val_` metrics.
    """

    def __init__(
        self,
        trainer: Trainer,
        run: RunDirectory,
        progress: TrainingProgress,
        validate: Callable[[TrainingProgress, EventWriter], dict[str, float]],
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> None:
        self._trainer, self._config = trainer, trainer.config
        self._run, self._progress, self._validate = run, progress, validate
        self._events, self._checkpoint_seconds = EventWriter(run.tensorboard), progress.seconds
        self._learning_rate = self._config.learning_rate  # the optimizer's, unless a callback's
        self._callbacks = keras.callbacks.CallbackList(
            list(callbacks),
            model=trainer.model,
            epochs=self._config.validations,
            steps=self._config.steps and math.ceil(self._config.steps / self._config.validations),
            verbose=0,
        )
        self._unread_steps: deque[tuple[int, float, float, dict[str, Tensor]]] = deque()
        self._start_time = time.monotonic() - progress.seconds

    def run(self) -> None:
        self._trainer.model.stop_training = False
        self._callbacks.on_train_begin()
        logs: dict[str, float] = {}
        with _defer_signals() as signals, show_progress("training") as update_progress:
            while self._progress.validations < self._config.validations:
                self._callbacks.on_epoch_begin(epoch := self._progress.validations)
                logs = self._run_epoch(signals, update_progress)
                self._callbacks.on_epoch_end(epoch, logs)
                if self._should_stop():
                    break
        self._callbacks.on_train_end(logs)

    def _run_epoch(
        self, signals: list[int], update_progress: Callable[..., None]
    ) -> dict[str, float]:
        progress, config = self._progress, self._config
        first_step, epoch = progress.step, progress.validations
        while True:
            losses = self._run_step(progress.step - first_step)
            progress.seconds, interrupted, stopped = self._trainer.all_reduce_max(
                time.monotonic() - self._start_time,
                len(signals),
                self._trainer.model.stop_training,
            )
            self._unread_steps.append(
                (progress.step, progress.seconds, self._learning_rate, losses)
            )
            fraction = compute_completed_fraction(config, progress)
            progress.validations = math.floor(fraction * config.validations + 1e-9)
            is_epoch_end = progress.validations > epoch or bool(stopped)
            is_due = progress.seconds - self._checkpoint_seconds >= CHECKPOINT_INTERVAL_SECONDS
            needs_checkpoint = is_epoch_end or interrupted or is_due
            # Reading a step's losses waits for the device, so the next step is started first.
            while len(self._unread_steps) > (0 if needs_checkpoint else 1):
                row = self._log_step(*self._unread_steps.popleft())
                update_progress(fraction, f"step {row.step}, loss {row.loss:.3f}")
            metrics = {}
            if self._trainer.devices.is_chief and needs_checkpoint:
                metrics = self._save_checkpoint(validate=is_epoch_end)
            if interrupted:
                log.info("stopped and saved at step %d: continue with --resume", progress.step)
                raise KeyboardInterrupt
            if is_epoch_end:
                rows = progress.log[first_step:]
                means = {n: float(np.mean([getattr(row, n) for row in rows])) for n in LOSS_NAMES}
                return means | metrics

    def _run_step(self, batch_index: int) -> dict[str, Tensor]:
        progress = self._progress
        self._callbacks.on_train_batch_begin(batch_index)
        if self._callbacks.callbacks:
            optimizer_rate = self._trainer.model.optimizer.learning_rate.numpy()
            if optimizer_rate != np.float32(self._learning_rate):
                progress.callback_learning_rate = float(optimizer_rate)
        if progress.callback_learning_rate is None:
            fraction = compute_completed_fraction(self._config, progress)
            self._learning_rate = compute_learning_rate(self._config, fraction)
        else:
            self._learning_rate = progress.callback_learning_rate
        losses = self._trainer.start_step(progress.step, self._learning_rate)
        progress.step += 1
        if self._callbacks.callbacks:
            self._trainer.sync_variables()
            self._callbacks.on_train_batch_end(batch_index, _read_losses(losses, progress.step))
        return losses

    def _should_stop(self) -> bool:
        return bool(self._trainer.all_reduce_max(self._trainer.model.stop_training)[0])

    def _log_step(
        self, step: int, seconds: float, learning_rate: float, tensors: dict[str, Tensor]
    ) -> LogRow:
        losses = _read_losses(tensors, step)
        values = learning_rate, *(losses[name] for name in LOSS_NAMES)
        row = LogRow(step, round(seconds, 2), *(float(f"{value:.5g}") for value in values))
        self._progress.log.append(row)
        if self._trainer.devices.is_chief:
            self._events.add_scalars(step, losses | {"learning_rate": learning_rate})
        return row

    def _save_checkpoint(self, *, validate: bool) -> dict[str, float]:
        progress, state, metrics = self._progress, self._trainer.get_state(), {}
        if not _is_finite(state):
            raise _make_diverged_error(progress.step)
        if validate:
            metrics = self._validate(progress, self._events)
            self._events.add_scalars(progress.step, metrics)
            self._report_validation(metrics.get("val_map50"))
        self._run.save_checkpoint(Checkpoint(state, progress))
        self._events.flush()
        self._checkpoint_seconds = progress.seconds
        return metrics

    def _report_validation(self, map50: float | None) -> None:
        progress = self._progress
        loss = np.mean([row.loss for row in progress.log[-50:]])
        message = f"step {progress.step}: loss {loss:.3f}"
        if map50 is not None:
            progress.log[-1] = progress.log[-1]._replace(val_map50=round(map50, 5))
            message += f", val mAP50 {map50:.3f}"
        if fraction := compute_completed_fraction(self._config, progress):
            message += f", {max(0, progress.seconds * (1 / fraction - 1) / 60):.0f} min left"
        log.info("%s", message)


def _read_losses(tensors: dict[str, Tensor], step: int) -> dict[str, float]:
    losses = {name: float(tensor) for name, tensor in tensors.items()}
    if not math.isfinite(losses["loss"]):
        raise _make_diverged_error(step)
    return losses


def _is_finite(state: TrainingState) -> bool:
    return all(np.isfinite(weight).all() for weight in state["weights"])


def _make_diverged_error(step: int) -> DivergedError:
    return DivergedError(
        f"The loss became NaN at step {step}, and the last finite checkpoint is kept. "
        "Start a new run with a lower learning_rate"
    )


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, so that the current step can finish."""
    signals: list[int] = []
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[number] = signal.signal(number, lambda n, _: signals.append(n))
    try:
        yield signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
