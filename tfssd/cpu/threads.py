"""One thread pool for the transforms and the matrix products between them."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from tfssd.utils.environment import CPU_COUNT

_pool = ThreadPoolExecutor(CPU_COUNT, thread_name_prefix="tfssd")
_pool_lock = threading.Lock()
_get_blas_controller = cache(lambda: ThreadpoolController().select(user_api="blas"))


@contextmanager
def acquire_thread_pool() -> Iterator[None]:
    """Lock the pool, and limit BLAS to one thread so that its workers do not compete."""
    with _pool_lock, _get_blas_controller().limit(limits=1):
        yield


def parallel_for[T](function: Callable[..., T], count: int, *arguments: object) -> list[T]:
    """Call `function(start, stop, *arguments)` on one partition of range(count) per core."""
    function = np.errstate(all="ignore")(function)  # a NaN is reported once, by the training loop
    partition_count = min(CPU_COUNT, count)
    bounds = [count * index // partition_count for index in range(partition_count + 1)]
    futures = [
        _pool.submit(function, *bounds[i : i + 2], *arguments) for i in range(1, partition_count)
    ]
    return [function(*bounds[:2], *arguments), *(future.result() for future in futures)]


def serial_for[T](function: Callable[..., T], count: int, *arguments: object) -> list[T]:
    """Run `function` with the interface of `parallel_for`, on the calling thread."""
    return [function(0, count, *arguments)]
