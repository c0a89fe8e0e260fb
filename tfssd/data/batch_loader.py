"""Training batches from worker processes, for a device that one interpreter cannot keep busy."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count

import cv2

from tfssd.data.examples import Batch, TrainingExamples
from tfssd.utils.environment import CPU_COUNT

MAX_POOL_SIZE = 32  # bounds the memory of the prefetched batches

_worker_examples: TrainingExamples  # set in a worker process only


def supports_processes(examples: TrainingExamples) -> bool:
    """Return whether workers can share the cache by forking, and will never call GDAL."""
    return sys.platform == "linux" and examples.cache.is_complete


class BatchLoader:
    """An iterator over the batches of `build_training_pipeline`, computed ahead of its consumer.

    Much of augmentation holds the GIL, so threads scale only while images are being decoded.
    `use_processes` requires `supports_processes`.
    """

    def __init__(
        self,
        examples: TrainingExamples,
        batch_size: int,
        *,
        use_processes: bool,
        first_step: int = 0,
        worker_index: int = 0,
        worker_count: int = 1,
    ) -> None:
        share, pool_size = batch_size // worker_count, min(CPU_COUNT, MAX_POOL_SIZE)
        starts = count(first_step * batch_size + worker_index * share, batch_size)
        self._index_ranges = (range(start, start + share) for start in starts)
        self._pool = (
            _start_processes(examples, pool_size)
            if use_processes
            else ThreadPoolExecutor(pool_size)
        )
        self._function = _make_batch if use_processes else examples.make_batch
        self._futures = deque(self._submit_batch() for _ in range(2 * pool_size))

    def __iter__(self) -> "BatchLoader":
        return self

    def __next__(self) -> Batch:
        self._futures.append(self._submit_batch())
        return self._futures.popleft().result()

    def _submit_batch(self) -> Future[Batch]:
        return self._pool.submit(self._function, next(self._index_ranges))


def _start_processes(examples: TrainingExamples, process_count: int) -> Executor:
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(process_count, context, _initialize_worker, (examples,))
    # A worker inherits no threads, so it must not use OpenCV's pool. It never calls the backend,
    # whose threads Python and JAX warn about.
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork")
            pool.submit(os.getpid).result()  # forks every worker
    finally:
        cv2.setNumThreads(thread_count)
    return pool


def _initialize_worker(examples: TrainingExamples) -> None:
    global _worker_examples
    _worker_examples = examples
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent finishes its step first
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphaned worker would keep the run's lock."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _make_batch(example_indices: range) -> Batch:
    return _worker_examples.make_batch(example_indices)
