"""Checking that an export computes the same function as its Keras model."""

from pathlib import Path

import keras
import numpy as np

from tfssd.errors import UserError, format_error
from tfssd.inference.runtimes.loader import open_runtime

MAX_RELATIVE_ERROR = 0.01
TEST_IMAGE_SIZE = 128, 160


def verify_export(model: keras.Model, path: Path, *, is_quantized: bool) -> None:
    """Raise UserError unless the export at `path` loads and, in float32, matches `model`.

    The converters report an unsupported operation only in their logs, and approximate some others.
    """
    try:
        runtime = open_runtime(path)
    except UserError as error:
        reason = format_error(error.__cause__ or error)[-300:]
        raise UserError(f"the export does not load ({reason}): choose another format") from error
    if is_quantized:
        return
    config = runtime.model_config
    size = [config.input_size or n + -n % config.size_divisor for n in TEST_IMAGE_SIZE]
    images = np.random.default_rng(0).integers(0, 256, (1, *size, 3), np.uint8)
    outputs = model(images.astype(np.float32), training=False)
    for name, actual in zip(("boxes", "scores"), runtime(images), strict=True):
        expected = np.asarray(outputs[name])
        relative_error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        if not relative_error <= MAX_RELATIVE_ERROR:  # also true for NaN
            raise UserError(
                f"the export's {name} differ from the model's by {relative_error:.1%}, so a layer "
                "does not convert exactly: use --format savedmodel"
            )
