"""Worker processes, each in its own environment, that run one timed job per request."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
# The allocator options of tfssd.process.configure_process, for a peer process.
LARGE_HEAP = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_ARENA_MAX": "1",
}
SETTLE_SECONDS = 0.3  # lets the previous worker's threads stop spinning
_RESULT_PREFIX = "result: "


def serve(jobs: Mapping[str, Callable[..., Callable[[], float]]]) -> None:
    """Set up the job named on the command line, then run it once for each line of input.

    A job returns its amount of work, such as a number of images.
    """
    # Set up on the first request, while other workers are idle: some jobs time their options.
    get_job = cache(lambda: jobs[sys.argv[1]](**json.loads(sys.argv[2])))
    for _ in sys.stdin:
        job = get_job()
        start = time.perf_counter()
        amount = job()
        rate = amount / (time.perf_counter() - start)
        print(f"\n{_RESULT_PREFIX}{json.dumps([rate, _get_peak_gigabytes()])}", flush=True)


def _get_peak_gigabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would report the parent's peak, if that was higher
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


class Worker:
    def __init__(
        self,
        python: str,
        module: str,
        job: str,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self._command = [
            python,
            "-m",
            f"benchmarks.{module}",
            job,
            json.dumps(options, default=str),
        ]
        pipe, env = subprocess.PIPE, os.environ | dict(env or {})
        self._process = subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=env
        )

    def measure(self) -> tuple[float, float]:
        """Return the amount of work per second, and the peak memory in GB."""
        assert self._process.stdin and self._process.stdout
        time.sleep(SETTLE_SECONDS)
        print(file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith(_RESULT_PREFIX):
                return tuple(json.loads(line.removeprefix(_RESULT_PREFIX)))
        raise RuntimeError(f"{self._command[2:4]} exited without a result")

    def close(self) -> None:
        self._process.communicate()


def measure_alternately(
    workers: Mapping[str, Worker], rounds: int, baselines: Iterable[str] = (), warm_up: bool = True
) -> dict[str, Any]:
    """Run the workers in turn, and return their rates and per-round ratios to each baseline."""
    measurements = [
        {name: worker.measure() for name, worker in workers.items()}
        for _ in range(warm_up + rounds)
    ]
    for worker in workers.values():
        worker.close()
    rates = {name: [results[name][0] for results in measurements[warm_up:]] for name in workers}
    baselines = list(baselines)
    return {
        name: {
            "per second": format_spread(rates[name]),
            "peak GB": round(measurements[-1][name][1], 2),
        }
        | {
            f"× {base}": format_spread(
                [a / b for a, b in zip(rates[name], rates[base], strict=True)]
            )
            for base in baselines
        }
        for name in workers
    }


def format_spread(values: list[float]) -> str:
    median, low, high = (float(f"{f(values):.3g}") for f in (statistics.median, min, max))
    return f"{median:g} ({low:g}–{high:g})" if len(values) > 1 else f"{median:g}"
