"""The scale of each image in one call: given, from the ground resolution, or searched."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfssd.errors import UserError
from tfssd.imaging.source import ImageSource
from tfssd.inference.preprocessing import Preprocessor
from tfssd.inference.runtimes.interface import Runtime
from tfssd.inference.scale_profile import MIN_PEAK_SCORE
from tfssd.inference.scale_search import SCALE_RANGE, SampledImage, ScaleSearch
from tfssd.inference.tiling import Tiling, View
from tfssd.structures.detections import Detections

MAX_RESOLUTION_RATIO = 1.2  # ground resolutions within this ratio share one search
MAX_SAMPLED_SOURCES = 128


@dataclass(frozen=True)
class ScaleChoice:
    scale: float
    reason: str
    override: float | None = None  # the `scale` argument of Preprocessor.plan_views
    is_final: bool = True  # a search that detected nothing is repeated on new sources


class ScaleSelector:
    def __init__(
        self,
        runtime: Runtime,
        preprocessor: Preprocessor,
        scale: float | Literal["auto"] | None,
        score_threshold: float,
    ) -> None:
        self._runtime, self._preprocessor = runtime, preprocessor
        self._scale, self._score_threshold = scale, score_threshold
        self._choices: dict[float | None, ScaleChoice] = {}  # by ground resolution
        self._sources: Sequence[Any] = ()
        self._detections: dict[int, Detections] = {}  # by source index, computed by a search

    def set_sources(self, sources: Sequence[Any], open_source: Callable[..., ImageSource]) -> None:
        """Set the sources that later searches sample."""
        self._sources, self._open_source = sources, open_source
        self._choices = {key: choice for key, choice in self._choices.items() if choice.is_final}

    def plan_image(self, image: ImageSource, index: int) -> View | Tiling | Detections:
        """Return the views of source `index`, or its detections if a search has computed them."""
        choice = self.select_scale(image, index)
        if index in self._detections:
            return self._detections.pop(index)
        return self._preprocessor.plan_views(image, choice.override)

    def select_scale(self, image: ImageSource, index: int | None = None) -> ScaleChoice:
        """Return the scale of `image`, which is source `index`, or no source if that is None."""
        if self._scale is not None and self._scale != "auto":
            return ScaleChoice(self._scale, "as given", self._scale)
        meters_per_pixel = self._preprocessor.model_config.meters_per_pixel
        if scale := self._preprocessor.get_resolution_scale(image):
            return ScaleChoice(scale[0], f"to match the model's {meters_per_pixel:.3g} m pixels")
        if self._scale is None:
            subject = "image" if meters_per_pixel else "model"
            reason = f"since the {subject} records no ground resolution (--scale changes it)"
            return ScaleChoice(1, reason)
        resolution = self._get_resolution_key(image)
        if resolution not in self._choices:
            self._choices[resolution] = self._search_scale(image, index)
        return self._choices[resolution]

    def _get_resolution_key(self, image: ImageSource, *new_keys: float | None) -> float | None:
        """Return the first known resolution that is similar to the image's, or else its own."""
        if image.resolution is None:
            return None
        resolution = float(np.mean(image.resolution))
        for key in (*self._choices, *new_keys):
            if key and 1 / MAX_RESOLUTION_RATIO <= resolution / key <= MAX_RESOLUTION_RATIO:
                return key
        return resolution

    def _search_scale(self, image: ImageSource, index: int | None) -> ScaleChoice:
        search = ScaleSearch(self._runtime, self._preprocessor, self._score_threshold)
        scale = search.find_scale(self._sample_images(image, index))
        if index is not None and scale in (None, 1):
            self._detections |= search.detections_at_scale_one
        if scale is None:
            low, high = SCALE_RANGE
            reason = (
                f"since the search found nothing at any scale from {low:g} to {high:g} "
                f"with a score of at least {MIN_PEAK_SCORE}"
            )
            return ScaleChoice(1, reason, is_final=False)
        subject = f"the {image.resolution[0]:.3g} m imagery" if image.resolution else "the input"
        reason = f"chosen by a search on a sample of {subject}"
        return ScaleChoice(scale, reason, None if scale == 1 else scale)

    def _sample_images(self, image: ImageSource, index: int | None) -> Iterator[SampledImage]:
        """Yield the remaining sources that share the resolution of `image`, shuffled."""
        if index is None:
            yield SampledImage(0, image, 1)
            return
        key = self._get_resolution_key(image)
        remaining_count, match_count = len(self._sources) - index, 0
        order = index + np.random.default_rng(0).permutation(remaining_count)[:MAX_SAMPLED_SOURCES]
        if index not in order:
            order[-1] = index
        for opened_count, other_index in enumerate(order.tolist(), 1):
            try:
                is_first = other_index == index
                other = image if is_first else self._open_source(self._sources[other_index])
            except UserError:
                continue  # reported when the source is processed
            if self._get_resolution_key(other, key) == key:
                match_count += 1
                yield SampledImage(other_index, other, remaining_count * match_count / opened_count)
