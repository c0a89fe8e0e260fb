"""Make a run's best model the shipped one, with its kernels in 16 bits."""

import argparse
import io
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import onnx

import tfssd
from tfssd.data.splits import samples_in, with_splits
from tfssd.imaging.loader import open_image
from tfssd.inference.preprocessing import Preprocessor
from tfssd.inference.runtimes.loader import open_runtime
from tfssd.inference.scale_probe import ScaleProbe
from tfssd.inference.scale_profile import OCTAVES, estimate_octave
from tfssd.process import configure_process
from tfssd.storage.model_paths import PRETRAINED_MODEL_PATH, get_runtime_copy_path
from tfssd.storage.run_directory import RunDirectory
from tfssd.utils.file_io import atomic_write

MIN_KERNEL_SIZE = 4096


def convert_to_float16(weights: bytes) -> bytes:
    converted = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(converted, "w") as target:

        def copy_item(name: str, item: h5py.Group | h5py.Dataset) -> None:
            if isinstance(item, h5py.Group):
                target.require_group(name).attrs.update(item.attrs)
            else:  # a batch norm's variance can leave float16's range
                target[name] = item[()].astype(np.float16 if item.ndim > 1 else item.dtype)

        source.visititems(copy_item)
    return converted.getvalue()


def write_keras_file(source: Path, target: Path) -> None:
    with (
        zipfile.ZipFile(source) as source_archive,
        atomic_write(target) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as target_archive,
    ):
        for member in source_archive.namelist():
            content = source_archive.read(member)
            target_archive.writestr(
                member, convert_to_float16(content) if member.endswith(".h5") else content
            )


def calibrate_model(run: Path, data: Path, scale: float | None, target: Path) -> None:
    """Save the run's model with `scale`, and the `profile_origin` of one object per val image."""
    from tfssd.modeling.layers.detection_decoder import set_model_config
    from tfssd.storage.model_files import save_model

    runtime = open_runtime(run)
    config = runtime.model_config = replace(
        runtime.model_config, scale=scale or runtime.model_config.scale
    )
    probe = ScaleProbe(runtime, Preprocessor(config))
    profiles = [
        [probe.score_object(image, sample.boxes[0], octave) for octave in OCTAVES]
        for sample in samples_in(with_splits(tfssd.load_dataset(data)), "val")
        if len(sample.boxes) and (image := open_image(sample.path))
    ]
    model, origin = tfssd.load_model(run), round(estimate_octave(profiles)[0], 2)
    set_model_config(model, replace(config, profile_origin=origin))
    save_model(model, target)


def store_kernels_as_int16(graph: onnx.GraphProto) -> None:
    """Halve the file. ONNX Runtime restores float32 kernels when it loads the graph."""
    for tensor in [tensor for tensor in graph.initializer if len(tensor.dims) == 4]:
        kernel, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if kernel.size < MIN_KERNEL_SIZE:
            continue
        # Folding a batch norm has scaled each filter, so float16 would no longer be exact.
        step = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True).clip(1e-30) / np.float32(32767)
        integers = (kernel / step).round().astype(np.int16)
        tensor.CopyFrom(onnx.numpy_helper.from_array(integers, f"{name}_int16"))
        graph.initializer.append(onnx.numpy_helper.from_array(step, f"{name}_step"))
        make_node, float32 = onnx.helper.make_node, onnx.TensorProto.FLOAT
        graph.node.insert(0, make_node("Mul", [f"{name}_float", f"{name}_step"], [name]))
        graph.node.insert(0, make_node("Cast", [f"{name}_int16"], [f"{name}_float"], to=float32))


def write_runtime_copy(keras_path: Path) -> None:
    from tfssd.export.runtime_copy import update_runtime_copy

    path = get_runtime_copy_path(keras_path)
    path.unlink(missing_ok=True)
    update_runtime_copy(keras_path)
    model = onnx.load(path)
    store_kernels_as_int16(model.graph)
    onnx.save(model, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", help="default: only rewrite the runtime copy")
    parser.add_argument("--data", type=Path, help="default: the run's dataset")
    parser.add_argument("--scale", type=float, help="the working scale; default: the run's")
    arguments = parser.parse_args()
    configure_process()
    if run := arguments.run:
        with tempfile.TemporaryDirectory() as directory:
            data = arguments.data or RunDirectory(run).read_record()["data"]
            calibrate_model(
                run, data, arguments.scale, calibrated := Path(directory, "model.keras")
            )
            write_keras_file(calibrated, PRETRAINED_MODEL_PATH)
    write_runtime_copy(PRETRAINED_MODEL_PATH)
