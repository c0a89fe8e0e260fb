"""The training step on one JAX device, for hosts without TensorFlow."""

from typing import Any

import jax
import keras
import numpy as np

from tfssd.config.train_config import TrainConfig
from tfssd.data.batch_loader import BatchLoader
from tfssd.data.examples import Batch, TrainingExamples
from tfssd.modeling.detection_model import normalize_losses
from tfssd.modeling.losses import LossSums
from tfssd.training.devices import Devices
from tfssd.training.trainer import Trainer
from tfssd.utils.types import Tensor


class JaxTrainer(Trainer):
    def __init__(
        self, model: keras.Model, examples: TrainingExamples, config: TrainConfig, devices: Devices
    ) -> None:
        super().__init__(model, examples, config, devices)
        self._variables = (
            self.model.trainable_variables,
            self.model.non_trainable_variables,
            self.model.optimizer.variables + self.average.variables,
        )
        # Assigning each variable at each step would take longer than a GPU's step.
        self._values: Any = None
        self._batches: BatchLoader | None = None
        self._step_function = jax.jit(self._compute_next_values, donate_argnums=0)

    def start_step(self, step: int, learning_rate: float) -> dict[str, Tensor]:
        if self._batches is None:
            self._batches = BatchLoader(
                self.examples,
                self.config.batch_size,
                use_processes=self.uses_loader_processes,
                first_step=step,
            )
        if self._values is None:  # copied, because the step donates its inputs
            self._values = tuple([v.value.copy() for v in group] for group in self._variables)
        batch = next(self._batches)
        scalars = np.array([step, learning_rate], np.float32)
        self._values, losses = self._step_function(self._values, batch, *scalars)
        return dict(losses)

    def sync_variables(self) -> None:
        if self._values is not None:
            for variable, value in self._pair_with_variables(self._values):
                variable.assign(value)
            self._values = None

    def _pair_with_variables(self, values: Any) -> list[tuple[keras.Variable, Tensor]]:
        groups = zip(self._variables, values, strict=False)
        return [pair for group in groups for pair in zip(*group, strict=True)]

    def _compute_next_values(
        self, values: Any, batch: Batch, step: Tensor, learning_rate: Tensor
    ) -> tuple[Any, dict[str, Tensor]]:
        trainable, non_trainable, optimizer_state = values
        (gradients, sums), non_trainable = self._accumulate(trainable, non_trainable, batch)
        mapping = self._pair_with_variables((trainable, non_trainable, optimizer_state))
        with keras.StatelessScope(mapping) as scope:
            self.model.optimizer.learning_rate = learning_rate
            self.model.apply_gradients(gradients, sums)
            self.average.update(step)
        values = tuple(list(map(scope.get_current_value, group)) for group in self._variables)
        return values, normalize_losses(sums)

    def _accumulate(self, trainable: Any, non_trainable: Any, batch: Batch) -> Any:
        def compute_objective(trainable: Any, non_trainable: Any, batch: Batch) -> Any:
            mapping = self._pair_with_variables((trainable, non_trainable))
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                objective, sums = self.model.compute_objective(*batch)
            return objective, (sums, list(map(scope.get_current_value, self._variables[1])))

        def add_micro_batch(carry: Any, micro_batch: Batch) -> tuple[Any, None]:
            totals, non_trainable = carry
            differentiate = jax.grad(compute_objective, has_aux=True)
            gradients, (sums, non_trainable) = differentiate(trainable, non_trainable, micro_batch)
            return (jax.tree.map(jax.numpy.add, totals, (gradients, sums)), non_trainable), None

        count = self.model.micro_batch_count
        zeros = jax.tree.map(jax.numpy.zeros_like, (trainable, LossSums(0.0, 0.0, 0.0)))
        if count == 1:  # XLA's CPU convolutions are slow inside a loop
            return add_micro_batch((zeros, non_trainable), batch)[0]
        parts = jax.tree.map(lambda array: array.reshape(count, -1, *array.shape[1:]), batch)
        return jax.lax.scan(add_micro_batch, (zeros, non_trainable), parts)[0]
