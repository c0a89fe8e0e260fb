"""A Keras model on the TensorFlow backend."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfssd.modeling.layers.detection_decoder import get_model_config
from tfssd.utils.types import Array, Tensor


class TensorFlowRuntime:
    def __init__(self, model: keras.Model, *, follows_updates: bool = False) -> None:
        self.model_config, self.batch_size = get_model_config(model), 4
        if tf.config.get_visible_devices("GPU"):
            self.batch_size = 16
        else:
            from tfssd.cpu.fusion import fuse_layers

            model = fuse_layers(model, training=False, follows_updates=follows_updates)
        self.function = make_inference_function(model, self.model_config.input_size)

    def __call__(self, images: Array) -> tuple[Array, Array]:
        outputs = self.function(images)
        return np.asarray(outputs["boxes"]), np.asarray(outputs["scores"])


def make_inference_function(model: keras.Model, input_size: int | None) -> Any:
    """Return a tf.function from uint8 images to boxes and scores, traced once for all sizes."""

    def predict(images: Tensor) -> dict[str, Tensor]:
        outputs = model(tf.cast(images, tf.float32), training=False)
        return {name: outputs[name] for name in ("boxes", "scores")}

    signature = [tf.TensorSpec((None, input_size, input_size, 3), tf.uint8, name="images")]
    return tf.function(predict, input_signature=signature, autograph=False)
