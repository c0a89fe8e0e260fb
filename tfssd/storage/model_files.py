"""`.keras` files. Loading one runs no code from the file."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from tfssd.config.model_config import ModelConfig
from tfssd.errors import UserError, format_error
from tfssd.modeling.detection_model import DetectionModel
from tfssd.modeling.layers.detection_decoder import DetectionDecoder, get_decoder
from tfssd.storage.class_allowlist import resolve_classes
from tfssd.storage.model_paths import find_keras_file
from tfssd.utils.file_io import atomic_write


def save_model(model: keras.Model, path: Path) -> None:
    with atomic_write(path) as temporary_path:
        model.save(temporary_path)


def load_model(model: str | Path | None = None) -> DetectionModel:
    """Load the Keras model of a run, uncompiled. Custom layers must have been imported.

    Args:
        model: A run directory, a `.keras` file, or None for the shipped model.
    """
    path = find_keras_file(model)
    read_model_config(path)  # refuses a newer format version
    network = _deserialize(_read_keras_config(path), str(path))
    try:
        network.load_weights(path)
    except (OSError, zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"{path} has damaged weights: {format_error(error)[:200]}") from error
    return network


def copy_model(model: keras.Model) -> DetectionModel:
    """Return what saving and loading `model` would. Raises UserError if it could not be loaded."""
    get_decoder(model)
    keras_config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
    copy = _deserialize(keras_config, "The model")
    copy.set_weights(model.get_weights())
    return copy


def read_model_config(path: Path) -> ModelConfig:
    decoder_name = keras.saving.get_registered_name(DetectionDecoder)
    with _report_invalid_file(path):
        layers = _read_keras_config(path)["config"]["layers"]
        (decoder,) = (layer for layer in layers if layer.get("registered_name") == decoder_name)
        return ModelConfig.from_json(decoder["config"]["description"])


def _read_keras_config(path: Path) -> dict[str, Any]:
    with _report_invalid_file(path), zipfile.ZipFile(path) as archive:
        return dict(json.loads(archive.read("config.json")))


@contextmanager
def _report_invalid_file(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a tfssd model: {format_error(error)}") from error


def _deserialize(keras_config: dict[str, Any], subject: str) -> DetectionModel:
    keras_config = keras_config | {"compile_config": None}
    custom_objects = resolve_classes(keras_config, subject)
    try:
        with keras.saving.custom_object_scope(custom_objects):
            model = keras.saving.deserialize_keras_object(keras_config, safe_mode=True)
    except (KeyError, TypeError, ValueError) as error:
        reason = format_error(error).rpartition("Exception encountered: ")[2][:300]
        raise UserError(f"{subject} cannot be rebuilt from its config: {reason}") from error
    if isinstance(model, DetectionModel):
        return model
    return DetectionModel(model.input, model.output, name=model.name)
