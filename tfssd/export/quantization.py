"""INT8 quantization with NNCF, calibrated on the user's images."""

import contextlib
import logging
import math
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfssd.data.chips import open_sample
from tfssd.data.loader import NoLabelsError, load_dataset
from tfssd.data.splits import samples_in, with_splits
from tfssd.errors import UserError
from tfssd.imaging.loader import is_image, open_image
from tfssd.imaging.source import ImageSource
from tfssd.inference.preprocessing import Preprocessor
from tfssd.modeling.layers.detection_decoder import get_model_config
from tfssd.structures.dataset import Dataset, Sample
from tfssd.utils.file_io import list_files
from tfssd.utils.telemetry import import_without_telemetry
from tfssd.utils.types import Array

CALIBRATION_INPUT_COUNT = 64


def sample_calibration_inputs(model: keras.Model, data: str | Path | Dataset) -> list[Array]:
    """Return preprocessed network inputs, from the train split or from unlabeled images."""
    preprocessor, rng = Preprocessor(get_model_config(model)), np.random.default_rng(0)
    config = preprocessor.model_config
    open_file = partial(open_image, bands=config.bands, value_range=config.value_range)
    items: Sequence[Sample | Path]
    try:
        items = samples_in(with_splits(load_dataset(data), record=config.split_record), "train")
    except NoLabelsError:
        assert not isinstance(data, Dataset)
        items = [*filter(is_image, list_files(Path(data)))] if Path(data).is_dir() else [Path(data)]
    image_count = len(items)

    def open_source(index: int) -> ImageSource:
        item = items[index]
        if isinstance(item, Path):
            return open_file(item)
        return open_sample(item, source=open_file(item.path))

    def sample_inputs(image: ImageSource) -> Iterator[Array]:
        views = preprocessor.list_views(image)
        inputs = (
            preprocessor.read(image, views[index]).pixels for index in rng.permutation(len(views))
        )
        batches = (pixels[None] for pixels in inputs if pixels is not None)
        return islice(batches, math.ceil(CALIBRATION_INPUT_COUNT / image_count))

    indices = rng.permutation(image_count)[:CALIBRATION_INPUT_COUNT]
    inputs = [batch for index in indices for batch in sample_inputs(open_source(index))]
    if not inputs:
        raise UserError(
            f"{data} contains no images to calibrate on: give --data a dataset or images"
        )
    return inputs


def list_float_scopes(model: keras.Model) -> list[str]:
    """Return a pattern for the graph nodes of each layer that is not built into Keras.

    Such layers stay in float32. Ours (box decoding, attention, L2 normalization) are cheap and
    lose accuracy in 8 bits, and the sensitivity of a user's layer is unknown.
    """
    patterns = []
    for layer in model.layers:
        if isinstance(layer, keras.Function | keras.Sequential):
            patterns += list_float_scopes(layer)
        elif not type(layer).__module__.startswith("keras."):
            # TensorFlow appends a number to a name scope that is opened again.
            patterns.append(rf"(.*/)?{re.escape(layer.name)}(_\d+)?/.*")
    return patterns


def quantize_graph(graph: Any, model: keras.Model, inputs: list[Any]) -> Any:
    """Quantize `graph`, which is the ONNX or OpenVINO conversion of `model`."""
    nncf = import_without_telemetry("nncf", "openvino")
    nncf.set_log_level(logging.ERROR)
    with contextlib.redirect_stdout(sys.stderr):
        return nncf.quantize(
            graph,
            nncf.Dataset(inputs),
            subset_size=len(inputs),
            ignored_scope=nncf.Scope(patterns=list_float_scopes(model), validate=False),
        )
