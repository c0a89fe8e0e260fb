"""A Keras model on the JAX backend, which compiles it once per input shape."""

from functools import partial

import jax
import keras
import numpy as np

from tfssd.constants import PAD_VALUE
from tfssd.modeling.layers.detection_decoder import get_model_config
from tfssd.utils.types import Array, Tensor

GPU_SIZE_STEP = 512  # on a GPU, compiling for a shape costs far more than padding


class JaxRuntime:
    batch_size = 4

    def __init__(self, model: keras.Model) -> None:
        self._model, self.model_config = model, get_model_config(model)
        self.pads_inputs = jax.default_backend() == "gpu"

    def __call__(self, images: Array) -> tuple[Array, Array]:
        image_count, height, width, _ = images.shape
        padded = np.full(self._get_padded_shape(image_count, height, width), PAD_VALUE, np.uint8)
        padded[:image_count, :height, :width] = images
        values = [variable.value for variable in self._model.variables]
        xyxy, scores, anchors = map(np.asarray, _forward(self._model, values, padded))
        if padded.shape[1:] == images.shape[1:]:
            return xyxy[:image_count], scores[:image_count]
        is_unpadded = (anchors[0, :, :2] < (width, height)).all(axis=1)
        return xyxy[:image_count, is_unpadded], scores[:image_count, is_unpadded]

    def _get_padded_shape(self, image_count: int, height: int, width: int) -> tuple[int, ...]:
        if not self.pads_inputs:
            return image_count, height, width, 3
        step = 1 if self.model_config.input_size else GPU_SIZE_STEP
        image_count = image_count if image_count == 1 else max(image_count, self.batch_size)
        return image_count, height + -height % step, width + -width % step, 3


@partial(jax.jit, static_argnums=0)  # shared, so that a run's validations compile only once
def _forward(model: keras.Model, values: list[Tensor], images: Tensor) -> tuple[Tensor, ...]:
    with keras.StatelessScope(list(zip(model.variables, values, strict=True))):
        outputs = model(images.astype("float32"), training=False)
    return outputs["boxes"], outputs["scores"], outputs["priors"]
