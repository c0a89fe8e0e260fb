"""A compiled copy of a model with its training state. A subclass runs the backend's step."""

from abc import ABC, abstractmethod

import keras
import numpy as np

from tfssd.config.train_config import TrainConfig
from tfssd.data.batch_loader import supports_processes
from tfssd.data.examples import TrainingExamples
from tfssd.errors import UserError
from tfssd.modeling.build import freeze_backbone_norms, freeze_stages
from tfssd.modeling.layers.detection_decoder import DetectionDecoder
from tfssd.storage.checkpoint import TrainingState
from tfssd.storage.model_files import copy_model
from tfssd.training.devices import Devices
from tfssd.training.ema import WeightAverage
from tfssd.training.parameter_groups import build_optimizer
from tfssd.utils.types import Tensor


class Trainer(ABC):
    """Trains `self.model`, so that the model that is validated and saved can stay float32."""

    def __init__(
        self, model: keras.Model, examples: TrainingExamples, config: TrainConfig, devices: Devices
    ) -> None:
        self.config = config = devices.resolve_config(config)
        self.examples, self.devices = examples, devices
        if devices.gpu_count:
            examples.reserve_box_slots(config.batch_size)
        with devices.enter_scope():
            self.model = copy_model(model)
            freeze_stages(self.model, config.frozen_stages)
            if config.frozen_norms:
                freeze_backbone_norms(self.model)
            _set_dtype_policy(self.model, config.precision)
            forward = None
            if config.fast_cpu:
                from tfssd.cpu.fusion import fuse_layers

                forward = fuse_layers(self.model, training=True)
            self.model.compile(
                build_optimizer(self.model, config),
                micro_batch_count=count_micro_batches(
                    config.batch_size // devices.replica_count, config.micro_batch
                ),
                clip_norm=config.clip_norm,
                forward=forward,
                jit_compile=False,  # the backend's step is compiled as a whole
            )
        self._weights = self.model.trainable_weights + self.model.non_trainable_weights
        self.average = WeightAverage(self._weights if config.averaging else [], config.averaging)

    @property
    def uses_loader_processes(self) -> bool:
        return bool(self.devices.gpu_count) and supports_processes(self.examples)

    @abstractmethod
    def start_step(self, step: int, learning_rate: float) -> dict[str, Tensor]:
        """Train on batch `step`, which follows that of the last call.

        Returns the losses as tensors, which a GPU may still be computing.
        """

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return the maximum of each value over all workers."""
        return list(values)

    def sync_variables(self) -> None:  # noqa: B027
        """Make the Keras variables hold the current state until the next step."""

    def get_state(self) -> TrainingState:
        self.sync_variables()
        groups = self._get_state_variables().items()
        return {group: [np.array(v.numpy()) for v in variables] for group, variables in groups}

    def restore_state(self, state: TrainingState, step: int) -> None:
        for group, variables in self._get_state_variables().items():
            values = state.get(group, [])
            if variables and [v.shape for v in variables] != [value.shape for value in values]:
                raise UserError(f"The checkpoint's {group!r} arrays belong to another network")
            for variable, value in zip(variables, values, strict=False):
                variable.assign(value)
        self.model.optimizer.iterations.assign(step)

    def assign_eval_weights(self, model: keras.Model) -> None:
        """Copy the averaged weights, or without averaging the current ones, into `model`."""
        self.sync_variables()
        sources = self.average.variables or self._weights
        values = {id(w): source.numpy() for w, source in zip(self._weights, sources, strict=True)}
        model.set_weights([values[id(weight)] for weight in self.model.weights])

    def _get_state_variables(self) -> dict[str, list[keras.Variable]]:
        return {
            "weights": self.model.trainable_variables,
            "fixed": self.model.non_trainable_variables,  # includes the seeds of dropout layers
            **self.model.optimizer.get_slots(),
            "average": self.average.variables,
        }


def count_micro_batches(batch_size: int, max_size: int | None) -> int:
    """Return the fewest equal parts of `batch_size` that have at most `max_size` images."""
    counts = (count for count in range(1, batch_size + 1) if batch_size % count == 0)
    return next(count for count in counts if batch_size // count <= (max_size or batch_size))


def _set_dtype_policy(model: keras.Model, policy: str) -> None:
    for layer in model._flatten_layers(include_self=False):
        if not isinstance(layer, DetectionDecoder | keras.layers.InputLayer):
            layer.dtype_policy = policy
