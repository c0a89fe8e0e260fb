"""An ONNX export, on ONNX Runtime."""

from functools import cached_property

from tfssd.config.model_config import ModelConfig
from tfssd.inference.runtimes.interface import METADATA_KEY, SOURCE_DIGEST_KEY, STREAM_COUNT
from tfssd.utils.environment import CPU_COUNT
from tfssd.utils.telemetry import import_without_telemetry
from tfssd.utils.types import Array

PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")  # in order of preference


class OnnxRuntime:
    batch_size = 1

    def __init__(self, content: bytes, stream_count: int = 1) -> None:
        onnxruntime = import_without_telemetry("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CPU_COUNT - stream_count + 1  # the pool, and the caller
        # Spinning threads would occupy the cores that decode the next image.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [name for name in PROVIDERS if name in onnxruntime.get_available_providers()]
        # Bytes, so that every session has the same model even if the file is replaced.
        self._session = onnxruntime.InferenceSession(content, options, providers=providers)
        self._content = content
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.model_config = ModelConfig.from_json(metadata[METADATA_KEY])
        self.source_digest = metadata.get(SOURCE_DIGEST_KEY)

    @cached_property
    def multi_stream_runtime(self) -> "OnnxRuntime":
        """A session for concurrent calls, which has the higher throughput."""
        return OnnxRuntime(self._content, STREAM_COUNT)

    def __call__(self, images: Array) -> tuple[Array, Array]:
        return tuple(self._session.run(["boxes", "scores"], {"images": images}))
