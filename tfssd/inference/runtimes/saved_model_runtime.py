"""A SavedModel export."""

from pathlib import Path

import tensorflow as tf

from tfssd.config.model_config import ModelConfig
from tfssd.inference.runtimes.op_allowlist import check_saved_model_ops
from tfssd.utils.types import Array


class SavedModelRuntime:
    batch_size = 4

    def __init__(self, path: Path) -> None:
        check_saved_model_ops(path)
        self._module = tf.saved_model.load(str(path))
        self.model_config = ModelConfig.from_json(self._module.description.numpy().decode())

    def __call__(self, images: Array) -> tuple[Array, Array]:
        outputs = self._module.raw(images)
        return outputs["boxes"].numpy(), outputs["scores"].numpy()
