"""Running a model on whole images and on tiles, with reading and post-processing overlapped."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.errors import UserError
from tfssd.imaging.source import ImageSource
from tfssd.inference.postprocessing import postprocess_outputs
from tfssd.inference.preprocessing import NetworkInput, Preprocessor
from tfssd.inference.runtimes.interface import BATCH_REFERENCE_PIXELS, STREAM_COUNT, Runtime
from tfssd.inference.tiling import MIN_REDETECTION_SCORE, Tiling, View
from tfssd.structures import boxes
from tfssd.structures.detections import Detections
from tfssd.utils.logging import show_progress
from tfssd.utils.prefetch import prefetch_map
from tfssd.utils.types import Array

MIN_MULTI_STREAM_JOBS = 6  # fewer do not amortize a second compilation
FRAGMENT_SCORE_RATIO = 0.7  # of the threshold; a weaker fragment is rarely an object

type Network = Callable[[Array], tuple[Array, Array]]


class Job(NamedTuple):
    """One image or tile at any stage: planned, finished or failed."""

    image: Any  # an ImageSource, or None if the source is unreadable
    state: View | Tiling | Detections | UserError


def predict_jobs(
    runtime: Runtime, preprocessor: Preprocessor, jobs: Iterable[Job], score_threshold: float
) -> Iterator[Job]:
    """Yield `jobs` in order, with each `View` replaced by its detections or its read error."""
    jobs = iter(jobs)
    first_jobs = list(islice(jobs, MIN_MULTI_STREAM_JOBS))
    network: Network = partial(_call_with_lock, runtime, threading.Lock())
    if len(first_jobs) == MIN_MULTI_STREAM_JOBS:
        network = getattr(runtime, "multi_stream_runtime", network)
    run_batch = partial(_run_batch, network, preprocessor, score_threshold)
    job_count = len(first_jobs)
    batches = _batch_jobs(chain(_drain(first_jobs), jobs), runtime.batch_size, preprocessor)
    if job_count == 1:
        return chain.from_iterable(map(run_batch, batches))
    return chain.from_iterable(prefetch_map(run_batch, batches, max(2, STREAM_COUNT)))


def predict_inputs(
    network: Network, inputs: Sequence[NetworkInput], threshold: float, model_config: ModelConfig
) -> Iterator[Detections]:
    """Yield the detections of each input, in source pixels. The inputs must have one shape."""
    pixels = [item.pixels for item in inputs if item.pixels is not None]
    outputs = zip(*network(np.stack(pixels)), strict=True) if pixels else iter(())
    for item in inputs:
        if item.pixels is None:
            yield _make_empty_detections(model_config)
        else:
            xyxy, scores = next(outputs)
            detections = postprocess_outputs(xyxy, scores, item.view.size, threshold, model_config)
            yield _map_to_source(detections, item)


def predict_tiles(
    runtime: Runtime,
    preprocessor: Preprocessor,
    image: ImageSource,
    tiling: Tiling,
    score_threshold: float,
) -> Detections:
    """Return the merged detections of all tiles of `image`."""
    views, cores = zip(*tiling.list_tiles(), strict=True)
    if area := preprocessor.area:
        views = tuple(tiling.shrink_view(view, area.get_bounds(image, view)) for view in views)
    fragment_threshold = max(MIN_REDETECTION_SCORE, FRAGMENT_SCORE_RATIO * score_threshold)
    tile_threshold = min(score_threshold, fragment_threshold)

    def detect_views(views: Sequence[View]) -> Iterator[Detections]:
        jobs = (Job(image, view) for view in views)
        for _, outcome in predict_jobs(runtime, preprocessor, jobs, tile_threshold):
            if isinstance(outcome, UserError):
                raise outcome
            assert isinstance(outcome, Detections)
            yield outcome

    def detect_tiles() -> Iterator[tuple[View, Array, Detections]]:
        for index, result in enumerate(zip(views, cores, detect_views(views), strict=True), 1):
            update_progress(index / len(views))
            yield result

    with show_progress(Path(image.name).name) as update_progress:
        detections = tiling.merge_detections(
            detect_tiles(), detect_views, runtime.model_config.classes
        )
    return detections[detections.scores >= score_threshold]


def _make_empty_detections(model_config: ModelConfig) -> Detections:
    detections = Detections.join([], model_config.classes)
    return replace(detections, polygons=detections.corners) if model_config.rotated else detections


def _drain(jobs: list[Job]) -> Iterator[Job]:
    """Yield and remove each job, because an image retains its decoded pixels."""
    while jobs:
        yield jobs.pop(0)


def _batch_jobs(
    jobs: Iterable[Job], max_batch_size: int, preprocessor: Preprocessor
) -> Iterator[tuple[Job, ...]]:
    def get_input_size(job: Job) -> tuple[int, int] | None:
        return preprocessor.get_padded_size(job.state) if isinstance(job.state, View) else None

    for size, group in groupby(jobs, get_input_size):
        fraction = min(1, BATCH_REFERENCE_PIXELS / math.prod(size)) if size else 0
        yield from batched(group, max(1, math.ceil(max_batch_size * fraction)))


def _run_batch(
    network: Network, preprocessor: Preprocessor, score_threshold: float, jobs: Sequence[Job]
) -> list[Job]:
    results, inputs = list(jobs), {}
    for index, (image, state) in enumerate(jobs):
        if isinstance(state, View):
            try:
                inputs[index] = preprocessor.read(image, state)
            except UserError as error:
                results[index] = Job(None, error)
    outputs = predict_inputs(
        network, list(inputs.values()), score_threshold, preprocessor.model_config
    )
    for index, detections in zip(inputs, outputs, strict=True):
        results[index] = Job(jobs[index].image, detections)
    return results


def _call_with_lock(runtime: Runtime, lock: Any, images: Array) -> tuple[Array, Array]:
    with lock:  # one call already uses every core
        return runtime(images)


def _map_to_source(detections: Detections, network_input: NetworkInput) -> Detections:
    view = network_input.view
    if network_input.valid is not None:
        x, y = boxes.get_box_centers(detections.boxes).astype(int).T
        detections = detections[network_input.valid[y, x]]
    scale = boxes.get_box_sizes(np.array(view.window)) / view.size
    return detections.scale_and_shift(scale, view.window[:2])
