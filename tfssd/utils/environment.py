"""The hardware and package versions that produced a result."""

import os
import platform
import re
from importlib.util import find_spec
from pathlib import Path

from tfssd.constants import VERSION

CPU_COUNT = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)


def has_cuda_device() -> bool:
    """Return whether TensorFlow is likely to find a GPU, without importing it."""
    has_driver = any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg"))  # or WSL
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return has_driver and not is_hidden and find_spec("nvidia") is not None


def collect_environment_info() -> dict[str, object]:
    from importlib import metadata

    cpuinfo = Path("/proc/cpuinfo")
    model_name = (
        re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    )
    environment = {
        "processor": model_name[1] if model_name else platform.machine(),
        "cores": CPU_COUNT,
        "python": platform.python_version(),
        "tfssd": VERSION,
    }
    for package in ("tensorflow", "jax", "keras", "numpy", "numba", "opencv-python-headless"):
        for distribution in metadata.distributions(name=package):
            environment[package] = distribution.version
    return environment
