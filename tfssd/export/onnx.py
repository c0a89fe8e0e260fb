"""ONNX export: the network and its box decoding, with the ModelConfig as metadata."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfssd.export.plain_layers import use_plain_layers
from tfssd.export.quantization import quantize_graph
from tfssd.inference.runtimes.interface import METADATA_KEY
from tfssd.inference.runtimes.tensorflow_runtime import make_inference_function
from tfssd.modeling.layers.detection_decoder import get_model_config
from tfssd.utils.telemetry import import_without_telemetry
from tfssd.utils.types import Array

OPSET = 17


def convert_to_onnx(model: keras.Model) -> Any:
    function = make_inference_function(use_plain_layers(model), get_model_config(model).input_size)
    converter = import_without_telemetry("tf2onnx").convert
    handlers: dict[str, Any] = {"Erfc": (_convert_erfc, [])}  # GELU uses it
    graph, _ = converter.from_function(
        function, function.input_signature, opset=OPSET, custom_op_handlers=handlers
    )
    # tf2onnx turns a captured tensor, such as a Normalization layer's mean, into a graph input.
    from_array = import_without_telemetry("onnx").numpy_helper.from_array
    inputs = {value_info.name: value_info for value_info in graph.graph.input}
    used_names = {name for node in graph.graph.node for name in node.input}
    for tensor, placeholder in function.get_concrete_function().graph.captures:
        if placeholder.name in inputs:
            graph.graph.input.remove(inputs[placeholder.name])
            if placeholder.name in used_names:
                graph.graph.initializer.append(from_array(np.asarray(tensor), placeholder.name))
    graph.metadata_props.add(key=METADATA_KEY, value=get_model_config(model).to_json())
    return graph


def _convert_erfc(graph: Any, node: Any, name: str, _: list[Any]) -> None:
    """Replace erfc(x), which ONNX lacks, by 1 - erf(x) in a tf2onnx graph."""
    one = graph.make_const(f"{name}_one", np.array(1, np.float32))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def write_onnx(model: keras.Model, path: Path, calibration_inputs: list[Array] | None) -> None:
    graph = convert_to_onnx(model)
    if calibration_inputs:
        graph = quantize_graph(graph, model, [{"images": batch} for batch in calibration_inputs])
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(graph.SerializeToString())
