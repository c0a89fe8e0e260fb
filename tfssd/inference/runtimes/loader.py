"""Selecting the runtime for a model. Only Keras models and SavedModels import TensorFlow."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tfssd.errors import UserError, format_error
from tfssd.inference.runtimes.interface import Runtime
from tfssd.inference.runtimes.litert_runtime import LiteRtRuntime
from tfssd.inference.runtimes.onnx_runtime import OnnxRuntime
from tfssd.inference.runtimes.openvino_runtime import OpenVinoRuntime
from tfssd.storage.model_paths import get_runtime_copy_path, locate_model
from tfssd.utils.environment import has_cuda_device
from tfssd.utils.file_io import compute_file_digest

if TYPE_CHECKING:
    import keras


def open_runtime(model: "str | Path | keras.Model | Runtime | None") -> Runtime:
    """Return the runtime for a path, a Keras model, or the pretrained model (None).

    A run and the pretrained model use their runtime copy, which starts without TensorFlow.
    """
    if not isinstance(model, str | os.PathLike | None):
        return model if isinstance(model, Runtime) else open_keras_model(model)
    model_format, path = locate_model(model)  # type: ignore[arg-type]
    if model_format == "keras":
        is_explicit = model is not None and Path(model) == path
        if not (is_explicit or has_cuda_device()) and (runtime := open_runtime_copy(path)):
            return runtime
        from tfssd.storage.model_files import load_model

        return open_keras_model(load_model(path))
    try:
        return _open_export(model_format, path)
    except UserError:
        raise
    except Exception as error:  # each runtime has its own exception classes
        raise UserError(f"{path} is not a tfssd export: {format_error(error)[:200]}") from error


def open_runtime_copy(keras_path: Path) -> OnnxRuntime | None:
    """Return the runtime copy of a `.keras` file, unless it is missing, damaged or stale."""
    try:
        runtime = OnnxRuntime(get_runtime_copy_path(keras_path).read_bytes())
    except Exception:  # ONNX Runtime's exception classes have no other common base
        return None
    return runtime if runtime.source_digest == compute_file_digest(keras_path) else None


def _open_export(model_format: str, path: Path) -> Runtime:
    if model_format == "savedmodel":
        from tfssd.inference.runtimes.saved_model_runtime import SavedModelRuntime

        return SavedModelRuntime(path)
    if model_format == "litert":
        return LiteRtRuntime(path)
    return OnnxRuntime(path.read_bytes()) if model_format == "onnx" else OpenVinoRuntime(path)


def open_keras_model(model: "keras.Model", *, follows_updates: bool = False) -> Runtime:
    """With `follows_updates`, the runtime uses weights that are assigned after it is opened."""
    import keras

    if not isinstance(model, keras.Model):
        raise UserError(f"model must be a path or a Keras model, not {type(model).__name__}")
    if keras.backend.backend() == "jax":
        from tfssd.inference.runtimes.jax_runtime import JaxRuntime

        return JaxRuntime(model)
    from tfssd.inference.runtimes.tensorflow_runtime import TensorFlowRuntime

    return TensorFlowRuntime(model, follows_updates=follows_updates)
