"""A LiteRT export."""

import threading
import zipfile
from pathlib import Path

from tfssd.config.model_config import ModelConfig
from tfssd.errors import import_optional
from tfssd.utils.environment import CPU_COUNT
from tfssd.utils.types import Array

METADATA_MEMBER = "tfssd.json"


class LiteRtRuntime:
    batch_size = 1

    def __init__(self, path: Path) -> None:
        litert = import_optional("ai_edge_litert.interpreter", "litert")
        with zipfile.ZipFile(path) as archive:
            self.model_config = ModelConfig.from_json(archive.read(METADATA_MEMBER).decode())
        interpreter = litert.Interpreter(model_content=path.read_bytes(), num_threads=CPU_COUNT)
        self._runner, self._lock = interpreter.get_signature_runner(), threading.Lock()

    def __call__(self, images: Array) -> tuple[Array, Array]:
        with self._lock:  # an interpreter has one set of tensors
            outputs = self._runner(images=images)
        return outputs["boxes"], outputs["scores"]
