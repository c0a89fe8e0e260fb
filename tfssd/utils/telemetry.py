"""Disabling the usage reports that dependencies send by default."""

import os
import sys
from importlib import import_module
from typing import Any

from tfssd.errors import import_optional

OPT_OUT_VARIABLES = (
    "ORT_DISABLE_TELEMETRY",
    "OPENVINO_TELEMETRY_OPTOUT",
    "HF_HUB_DISABLE_TELEMETRY",
)


def disable_telemetry() -> None:
    """Disable the telemetry of ONNX Runtime, OpenVINO, NNCF and the Hugging Face client.

    ONNX Runtime and OpenVINO report their own import, so call this before any import of them.
    If the program has already imported them, this stops their later events.
    """
    os.environ.update(dict.fromkeys(OPT_OUT_VARIABLES, "1"))
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    # OpenVINO and NNCF use a stub when this import fails, whichever client version is installed.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


def import_without_telemetry(module: str, extra: str | None = None) -> Any:
    """Import a dependency that may import ONNX Runtime or OpenVINO. `extra` is its extra."""
    disable_telemetry()
    return import_optional(module, extra) if extra else import_module(module)
