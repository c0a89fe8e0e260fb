"""The interface that every model format implements."""

from typing import Protocol, runtime_checkable

from tfssd.config.model_config import ModelConfig
from tfssd.utils.environment import CPU_COUNT
from tfssd.utils.types import Array

METADATA_KEY = "tfssd"  # the key of the ModelConfig in ONNX and OpenVINO metadata
SOURCE_DIGEST_KEY = "tfssd_source_sha256"  # in a runtime copy, of the .keras file that it equals
BATCH_REFERENCE_PIXELS = 300 * 300
STREAM_COUNT = min(CPU_COUNT, 8)  # each stream holds the activations of one tile


@runtime_checkable
class Runtime(Protocol):
    """It may also have `multi_stream_runtime`, a runtime for `STREAM_COUNT` concurrent calls."""

    model_config: ModelConfig
    batch_size: int  # the fastest for inputs of BATCH_REFERENCE_PIXELS

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """uint8 [B, H, W, 3] → boxes [B, P, 4 or 8] in input pixels, and scores [B, P, classes]."""
