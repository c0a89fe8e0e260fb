"""LiteRT export: the network and its box decoding, with the ModelConfig as an associated file."""

import contextlib
import sys
import zipfile
from pathlib import Path

import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tfssd.errors import UserError, format_error
from tfssd.export.plain_layers import use_plain_layers
from tfssd.inference.runtimes.litert_runtime import METADATA_MEMBER
from tfssd.inference.runtimes.tensorflow_runtime import make_inference_function
from tfssd.modeling.layers.detection_decoder import get_model_config


def write_litert(model: keras.Model, path: Path) -> None:
    model_config = get_model_config(model)
    function = make_inference_function(
        use_plain_layers(model, pads_in_pool=False), model_config.input_size
    )
    frozen = convert_variables_to_constants_v2(function.get_concrete_function())
    # Freezing flattens the outputs in the order of their keys, and a signature needs their names.
    named = tf.function(
        lambda images: dict(zip(("boxes", "scores"), frozen(images), strict=True)),
        input_signature=function.input_signature,
        autograph=False,
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [named.get_concrete_function()], tf.Module()
    )
    try:
        with contextlib.redirect_stdout(sys.stderr):
            content = converter.convert()
    except Exception as error:  # the converter's exception class is private
        raise UserError(
            f"LiteRT cannot convert the model ({format_error(error)[-300:]}): "
            "use --format savedmodel"
        ) from error
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    with zipfile.ZipFile(path, "a") as archive:  # LiteRT's convention for associated files
        archive.writestr(METADATA_MEMBER, model_config.to_json())
