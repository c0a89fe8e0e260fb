"""The ONNX copy of a `.keras` file, with which detection starts without TensorFlow."""

from pathlib import Path

from tfssd.export.onnx import convert_to_onnx
from tfssd.export.verification import verify_export
from tfssd.inference.runtimes.interface import SOURCE_DIGEST_KEY
from tfssd.inference.runtimes.loader import open_runtime_copy
from tfssd.storage.model_files import load_model
from tfssd.storage.model_paths import get_runtime_copy_path
from tfssd.utils.file_io import atomic_write, compute_file_digest


def update_runtime_copy(keras_path: Path) -> None:
    """Write the copy unless it is current. Raises UserError if the model does not convert."""
    if open_runtime_copy(keras_path):
        return
    digest, model = compute_file_digest(keras_path), load_model(keras_path)
    graph = convert_to_onnx(model)
    graph.metadata_props.add(key=SOURCE_DIGEST_KEY, value=digest)
    with atomic_write(get_runtime_copy_path(keras_path)) as path:
        path.write_bytes(graph.SerializeToString())
        verify_export(model, path, is_quantized=False)
