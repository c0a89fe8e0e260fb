"""OpenVINO export, converted from the ONNX graph."""

from pathlib import Path

import keras

from tfssd.errors import UserError, format_error
from tfssd.export.onnx import convert_to_onnx
from tfssd.export.quantization import quantize_graph
from tfssd.inference.runtimes.interface import METADATA_KEY
from tfssd.modeling.layers.detection_decoder import get_model_config
from tfssd.utils.telemetry import import_without_telemetry
from tfssd.utils.types import Array


def write_openvino(
    model: keras.Model, directory: Path, calibration_inputs: list[Array] | None
) -> None:
    openvino = import_without_telemetry("openvino", "openvino")
    model_config, onnx_graph = get_model_config(model), convert_to_onnx(model)
    try:
        graph = openvino.Core().read_model(onnx_graph.SerializeToString())
    except RuntimeError as error:
        raise UserError(
            f"OpenVINO cannot convert the model ({format_error(error)[-300:]}): "
            "use --format savedmodel"
        ) from error
    if input_size := model_config.input_size:
        graph.reshape([1, input_size, input_size, 3])
    if calibration_inputs:
        graph = quantize_graph(graph, model, calibration_inputs)
    graph.set_rt_info(model_config.to_json(), METADATA_KEY)
    openvino.save_model(graph, directory / "model.xml", compress_to_fp16=False)
