"""Searching for the scale at which a model detects the objects of some images.

Each round detects candidate objects in one view, then scores the best of them again in small crops
at other scales. Scales are thus compared on the same objects, whatever their number of pixels.
Sizes and costs are in network pixels.
"""

import contextlib
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from tfssd.errors import UserError
from tfssd.imaging.source import ImageSource
from tfssd.inference.preprocessing import Preprocessor
from tfssd.inference.runtimes.interface import Runtime
from tfssd.inference.scale_probe import MIN_MATCH_IOU, ScaleProbe
from tfssd.inference.scale_profile import (
    MAX_OCTAVE,
    compute_shift_margin,
    estimate_octave,
    select_scale,
)
from tfssd.inference.tiling import View
from tfssd.structures import boxes
from tfssd.structures.detections import Detections
from tfssd.utils.types import Array

SCALE_RANGE = 2.0**-MAX_OCTAVE, 2.0**MAX_OCTAVE

BUDGET_FRACTION = 0.1  # of the cost of detection in all sources
MIN_BUDGET_PASSES = 2  # forward passes on one image, whose cost is clipped to PASS_COST_RANGE
PASS_COST_RANGE = 512**2, 1024**2
MAX_BUDGET = 24 * 1024**2
MAX_BUDGET_OVERRUN = 1.5  # applies while the estimate is not conclusive
MAX_STEPS = 128  # a step runs up to three rounds on one image
MAX_IDLE_STEPS = 8  # consecutive steps without a new image or view, as on nodata
TARGET_STANDARD_ERROR, MAX_STANDARD_ERROR = 0.1, 0.3  # octaves

EXPLORATION_OCTAVES = (-1, 1, -2, 2)
EXPLORATION_PERIOD = 3  # steps, once an object has been found
EXPLORATION_VIEW_SIZE, VIEW_SIZE = 320, 512
MIN_CANDIDATE_SCORE, STRONG_CANDIDATE_SCORE = 0.15, 0.45
CANDIDATES_PER_VIEW, MIN_CANDIDATE_COUNT = 2, 4  # the latter is shared among few sources


class SampledImage(NamedTuple):
    source_index: int
    image: ImageSource
    source_count: float  # an estimate of the number of sources that the sample represents


class ScaleSearch:
    def __init__(
        self, runtime: Runtime, preprocessor: Preprocessor, score_threshold: float
    ) -> None:
        self._probe, self._preprocessor = ScaleProbe(runtime, preprocessor), preprocessor
        self._score_threshold = score_threshold
        self._exploration_octaves = cycle(EXPLORATION_OCTAVES)
        self._profiles: list[Array] = []
        origin = runtime.model_config.profile_origin
        self._estimate_octave = partial(estimate_octave, self._profiles, origin)
        self._select_scale = partial(select_scale, self._profiles, origin)
        self._profiled_boxes: dict[int, list[Array]] = defaultdict(list)  # by source index
        self._candidates: dict[tuple[int, View], Detections] = {}
        self._pixel_counts: dict[int, float] = {}  # by source index
        self._source_count, self._reusable_cost = 1.0, 0.0
        self.detections_at_scale_one: dict[int, Detections] = {}  # by source index

    def find_scale(self, sample: Iterable[SampledImage]) -> float | None:
        """Return the scale, or None if nothing is detected. `sample` must not be empty."""
        idle_count = 0
        for step, item in enumerate(islice(_repeat_recent(sample), MAX_STEPS)):
            progress = self._probe.cost, len(self._pixel_counts)
            with contextlib.suppress(UserError):  # reported when the image is processed
                self._run_step(step, item)
            standard_error = self._estimate_octave()[1]
            if step + 1 < len(EXPLORATION_OCTAVES) and math.isinf(standard_error):
                continue
            is_idle = progress == (self._probe.cost, len(self._pixel_counts))
            idle_count = idle_count + 1 if is_idle else 0
            is_precise = standard_error <= TARGET_STANDARD_ERROR
            if is_precise or self._is_exhausted() or idle_count == MAX_IDLE_STEPS:
                break
        return self._select_scale()

    def _run_step(self, step: int, item: SampledImage) -> None:
        """Run a round that explores another scale, if one is due, then one at a likely scale."""
        self._source_count = item.source_count
        self._pixel_counts[item.source_index] = self._probe.count_source_pixels(item.image)
        is_due = step % EXPLORATION_PERIOD == 0 or self._select_scale() is None
        if step < len(EXPLORATION_OCTAVES) or (is_due and self._get_budget_usage() < 1):
            self._run_round(item, next(self._exploration_octaves), EXPLORATION_VIEW_SIZE)
        if step and self._is_exhausted():
            return
        octave = 0
        if self._select_scale() not in (None, 1):
            octave = round(np.clip(self._estimate_octave()[0], -MAX_OCTAVE, MAX_OCTAVE))
        if octave >= 0:  # scale 1 is cheap, and its objects can refute an estimate above it
            self._run_round(item, 0, VIEW_SIZE)
        if octave < 0 or (octave > 0 and step % 2):
            self._run_round(item, octave, VIEW_SIZE)

    def _run_round(self, item: SampledImage, octave: int, view_size: int) -> None:
        """Detect candidates in one view at `octave`, and measure the profiles of the best."""
        index, image, _ = item
        plan = self._preprocessor.plan_views(image)
        if octave == 0 and isinstance(plan, View):
            # This view may have no net cost, and objects of different images are independent.
            candidates, quota = self._detect_whole_image(item, plan), 1
        else:
            view = self._probe.sample_view(image, octave, view_size)
            if (index, view) not in self._candidates:
                detections = self._probe.detect_view(image, view, MIN_CANDIDATE_SCORE)
                self._candidates[index, view] = _drop_truncated(detections, view, image)
            candidates, quota = self._candidates[index, view], CANDIDATES_PER_VIEW

        # A weak candidate may be an object at a wrong scale, but is mostly a false positive.
        is_well_sampled = len(self._pixel_counts) >= min(
            len(EXPLORATION_OCTAVES), self._source_count
        )
        accepts_weak = is_well_sampled and self._select_scale() is None
        min_score = MIN_CANDIDATE_SCORE if accepts_weak else STRONG_CANDIDATE_SCORE
        quota = max(quota, math.ceil(MIN_CANDIDATE_COUNT / self._source_count))
        profiled_boxes = self._profiled_boxes[index]
        for rank, (box, score) in enumerate(zip(candidates.boxes, candidates.scores, strict=True)):
            if score < min_score or not quota or (rank and score < STRONG_CANDIDATE_SCORE):
                break
            if not any(boxes.compute_iou(box, other) >= MIN_MATCH_IOU for other in profiled_boxes):
                self._profiles.append(self._probe.measure_profile(image, box, octave, score))
                profiled_boxes.append(box)
                quota = 0 if self._is_exhausted() else quota - 1

    def _detect_whole_image(self, item: SampledImage, view: View) -> Detections:
        """Detect at scale 1, and keep the result, which is final if the search selects 1."""
        index, image, _ = item
        if index not in self.detections_at_scale_one:
            threshold, cost = min(self._score_threshold, MIN_CANDIDATE_SCORE), self._probe.cost
            detections = self._probe.detect_view(image, view, threshold)
            self._reusable_cost += self._probe.cost - cost
            self._candidates[index, view] = detections
            is_reported = detections.scores >= self._score_threshold
            self.detections_at_scale_one[index] = detections[is_reported]
        return self._candidates[index, view]

    def _is_conclusive(self) -> bool:
        octave, standard_error = self._estimate_octave()
        margin = abs(compute_shift_margin(octave, standard_error))
        return standard_error <= min(MAX_STANDARD_ERROR, margin)

    def _is_exhausted(self) -> bool:
        return self._get_budget_usage() >= (1 if self._is_conclusive() else MAX_BUDGET_OVERRUN)

    def _get_budget_usage(self) -> float:
        """Return the spent fraction of the budget, if the current estimate is the final scale."""
        scale = self._select_scale() or 1
        may_reuse = scale == 1 or (scale > 1 and not self._is_conclusive())
        cost = self._probe.cost - self._reusable_cost if may_reuse else self._probe.cost
        if scale > 1:  # a large scale has a large budget, so use a lower confidence bound
            octave, standard_error = self._estimate_octave()
            scale = min(scale, 2 ** (octave - standard_error))
        mean_pixel_count = sum(self._pixel_counts.values()) / max(1, len(self._pixel_counts))
        pass_cost = mean_pixel_count * (scale * self._preprocessor.model_config.scale) ** 2
        min_budget = MIN_BUDGET_PASSES * np.clip(pass_cost, *PASS_COST_RANGE)
        budget = np.clip(BUDGET_FRACTION * self._source_count * pass_cost, min_budget, MAX_BUDGET)
        return float(cost / budget)


def _repeat_recent(sample: Iterable[SampledImage]) -> Iterator[SampledImage]:
    """Yield `sample`, then repeat its last few images, which bounds the decoded images held."""
    recent = deque[SampledImage](maxlen=8)
    for item in sample:
        recent.append(item)
        yield item
    yield from cycle(recent)


def _drop_truncated(detections: Detections, view: View, image: ImageSource) -> Detections:
    """Drop the boxes that touch an edge of `view` that is not an edge of `image`."""
    window = np.array(view.window)
    tolerance = 0.05 * np.tile(boxes.get_box_sizes(detections.boxes), 2)
    touches = (np.abs(detections.boxes - window) <= tolerance) & (window != image.window)
    return detections[~touches.any(axis=1)]
