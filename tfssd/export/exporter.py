"""The public export API."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tfssd.errors import UserError, import_optional
from tfssd.storage.model_paths import FORMATS_BY_SUFFIX, find_keras_file
from tfssd.structures.dataset import Dataset
from tfssd.utils.file_io import atomic_write, require_empty_directory
from tfssd.utils.logging import log

if TYPE_CHECKING:
    import keras

FORMATS = ("savedmodel", "onnx", "openvino", "litert")


def export_model(
    model: "str | Path | keras.Model | None",
    format: str,
    out: str | Path,
    *,
    int8: bool = False,
    data: str | Path | Dataset | None = None,
) -> Path:
    """Export a model, and check that the export computes the same outputs.

    Args:
        model: A run directory, a `.keras` file or a Keras model. None is the pretrained model.
        format: "savedmodel", "onnx", "openvino" or "litert".
        out: A new or empty directory. It may instead be a new `.onnx` or `.tflite` file.
        int8: Whether to quantize an ONNX or OpenVINO export.
        data: With `int8`, the calibration images: a dataset, of which the train split is used,
            or a directory of unlabeled images.

    Returns:
        `out`.
    """
    out = Path(out)
    model_path = find_keras_file(model) if isinstance(model, str | os.PathLike | None) else None  # type: ignore[arg-type]
    if format not in FORMATS:
        raise UserError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if int8 and (format not in ("onnx", "openvino") or data is None):
        raise UserError("--int8 needs --data to calibrate on, and --format onnx or openvino")
    if data is not None and not int8:
        raise UserError("--data is only for calibration: add --int8, or omit --data")
    suffix_format = FORMATS_BY_SUFFIX.get(out.suffix.lower())
    is_file = format in ("onnx", "litert") and suffix_format == format
    if format == "litert":
        import_optional("ai_edge_litert", "litert")
    require_empty_directory(out)
    # These import TensorFlow, which takes seconds, so the arguments are validated first.
    from tfssd.export import litert, onnx, openvino, quantization, saved_model, verification
    from tfssd.storage.model_files import load_model

    network = load_model(model_path) if model_path else model
    inputs = None if data is None else quantization.sample_calibration_inputs(network, data)
    with atomic_write(out) as path:
        if format == "savedmodel":
            saved_model.write_saved_model(network, path)
        elif format == "openvino":
            openvino.write_openvino(network, path, inputs)
        elif format == "litert":
            litert.write_litert(network, path if is_file else path / "model.tflite")
        else:
            onnx.write_onnx(network, path if is_file else path / "model.onnx", inputs)
        verification.verify_export(network, path, is_quantized=int8)
    log.info("exported to %s", out)
    return out
