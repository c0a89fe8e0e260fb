"""An OpenVINO export."""

import threading
from functools import cached_property
from pathlib import Path

from tfssd.config.model_config import ModelConfig
from tfssd.inference.runtimes.interface import METADATA_KEY, STREAM_COUNT
from tfssd.utils.telemetry import import_without_telemetry
from tfssd.utils.types import Array


class OpenVinoRuntime:
    batch_size = 1

    def __init__(self, path: Path, stream_count: int = 1) -> None:
        self._path, self._core = path, import_without_telemetry("openvino", "openvino").Core()
        model = self._core.read_model(path)
        self.model_config = ModelConfig.from_json(model.get_rt_info(METADATA_KEY).astype(str))
        # OpenVINO defaults to bfloat16 on processors that support it.
        options = {"INFERENCE_PRECISION_HINT": "f32"}
        if stream_count > 1:
            options |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": str(stream_count)}
        self._compiled_model = self._core.compile_model(model, "CPU", options)
        self._thread_state = threading.local()

    @cached_property
    def multi_stream_runtime(self) -> "OpenVinoRuntime":
        """The model compiled for concurrent calls, which has the higher throughput."""
        return OpenVinoRuntime(self._path, STREAM_COUNT)

    def __call__(self, images: Array) -> tuple[Array, Array]:
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._compiled_model.create_infer_request()
        outputs = self._thread_state.request.infer([images], share_inputs=True)
        return outputs["boxes"], outputs["scores"]
