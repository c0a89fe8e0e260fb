"""The devices that a run trains on, and the settings that depend on them."""

import json
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import keras

from tfssd.config.train_config import TrainConfig
from tfssd.errors import UserError

CPU_MICRO_BATCH = 8  # bounds memory; a larger one is no faster on a CPU


@dataclass(frozen=True)
class Devices:
    gpu_count: int = 0
    supports_bfloat16: bool = False
    is_chief: bool = True  # the worker that writes the run's files
    strategy: Any = None  # a tf.distribute strategy, or None under JAX

    @property
    def replica_count(self) -> int:
        return self.strategy.num_replicas_in_sync if self.strategy else 1

    def enter_scope(self) -> AbstractContextManager[Any]:
        """Return the context in which variables are mirrored across the replicas."""
        return self.strategy.scope() if self.strategy else nullcontext()

    def resolve_config(self, config: TrainConfig) -> TrainConfig:
        """Return `config` with values for the settings that it leaves to the hardware."""
        if config.batch_size % self.replica_count:
            raise UserError(
                f"batch_size={config.batch_size} is no multiple of the {self.replica_count} devices"
            )
        precision = config.precision
        if precision == "auto":
            precision = "mixed_bfloat16" if self.supports_bfloat16 else "float32"
        xla = bool(self.gpu_count) if config.xla is None else config.xla
        is_tensorflow_cpu = self.strategy is not None and not self.gpu_count
        return replace(
            config,
            precision=precision,
            xla=xla,
            fast_cpu=config.fast_cpu and is_tensorflow_cpu and not xla and precision == "float32",
            micro_batch=config.micro_batch or (None if self.gpu_count else CPU_MICRO_BATCH),
        )


def find_devices(strategy: Any = None) -> Devices:
    """Call this before any other TensorFlow operation, since it may have to join a cluster."""
    backend = keras.backend.backend()
    if backend == "jax":
        import jax

        device = jax.devices()[0]
        supports_bfloat16 = float(getattr(device, "compute_capability", 0)) >= 8
        return Devices(int(device.platform == "gpu"), supports_bfloat16)
    if backend != "tensorflow":
        raise UserError(f"Training needs KERAS_BACKEND=tensorflow or jax, but it is {backend}")
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    strategy = strategy or _get_default_strategy(len(gpus))
    capabilities = [
        tf.config.experimental.get_device_details(gpu).get("compute_capability", (0,))[0]
        for gpu in gpus
    ]
    return Devices(
        gpu_count=len(gpus),
        supports_bfloat16=min(capabilities, default=0) >= 8,
        is_chief=strategy.extended.should_checkpoint if strategy.cluster_resolver else True,
        strategy=strategy,
    )


@cache
def _get_default_strategy(gpu_count: int) -> Any:
    import tensorflow as tf

    if json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster"):
        return tf.distribute.MultiWorkerMirroredStrategy()
    return tf.distribute.MirroredStrategy() if gpu_count > 1 else tf.distribute.get_strategy()
