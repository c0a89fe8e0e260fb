"""Process-wide configuration. Programs opt in; importing tfssd changes nothing."""

import ctypes
import logging
import os
import platform
from importlib.util import find_spec

from tfssd.utils.logging import get_console, log
from tfssd.utils.telemetry import disable_telemetry

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        get_console().print(prefix + record.getMessage())


def configure_process() -> None:
    """Configure the backend, allocator and logging as the CLI does, before Keras is imported."""
    os.environ.setdefault("KERAS_BACKEND", "tensorflow" if find_spec("tensorflow") else "jax")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # With oneDNN on, some convolutions take seconds instead of milliseconds.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    disable_telemetry()
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory: faulting in fresh pages for each large tensor is slow.
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            mallopt(option, value)
    if not log.handlers:
        log.addHandler(_ConsoleHandler())
        log.setLevel(logging.INFO)
        log.propagate = False
