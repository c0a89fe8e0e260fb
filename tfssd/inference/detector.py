"""The public detection API."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tfssd.errors import UserError
from tfssd.imaging.loader import ImageInput, open_image
from tfssd.imaging.source import ImageSource
from tfssd.inference.predictor import Job, predict_jobs, predict_tiles
from tfssd.inference.preprocessing import MAX_SCALE, MIN_SCALE, Preprocessor
from tfssd.inference.runtimes.interface import Runtime
from tfssd.inference.runtimes.loader import open_runtime
from tfssd.inference.scale_selection import ScaleSelector
from tfssd.inference.tiling import Tiling
from tfssd.structures.dataset import get_labels_by_name, normalize_class_name
from tfssd.structures.detections import Detections

if TYPE_CHECKING:
    import keras

type Source = ImageInput | ImageSource
type Outcome = tuple[ImageSource | None, Detections | UserError]

# A scale search samples this part of an iterator, which is held in memory.
MAX_LOOKAHEAD_SOURCES, MAX_LOOKAHEAD_PIXELS = 128, 400_000_000


class Detector:
    """Detects objects in images of any size, with a model in any supported format.

    Args:
        model: A run directory, a `.keras` file, an export or a Keras model. None loads the
            pretrained model. Create a new detector after a Keras model's weights change.
        score: The minimum score of a detection. None uses the model's stored threshold.
        scale: The factor by which to enlarge images, or "auto" to search for it on a sample of
            each call's input. None is 1. With None or "auto", a georeferenced image is resampled
            to the model's ground resolution if the model records one.
        bands: The raster bands to read, counted from 1. None uses the model's.
        area: Polygons that must contain an object's center: a vector layer's path, a GeoDataFrame,
            or Shapely polygons in the image's CRS, or in pixels if it has none.
        classes: The classes to report. Default: all.
    """

    def __init__(
        self,
        model: "str | Path | keras.Model | Runtime | None" = None,
        *,
        score: float | None = None,
        scale: float | Literal["auto"] | None = None,
        bands: Sequence[int] | None = None,
        area: Any = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        if score is not None and not 0 <= score <= 1:
            raise UserError(f"score must be from 0 to 1, not {score}")
        is_factor = isinstance(scale, Real) and MIN_SCALE <= float(scale) <= MAX_SCALE
        if not (is_factor or scale in (None, "auto")):
            raise UserError(
                f"scale must be 'auto' or from 1/{1 / MIN_SCALE:g} to {MAX_SCALE}, not {scale!r}"
            )
        self.runtime = open_runtime(model)
        self.model_config = self.runtime.model_config
        self.classes = self.model_config.classes
        self.score = self.model_config.score_threshold if score is None else score
        self._scale = scale
        self._preprocessor = Preprocessor(self.model_config, bands, area)
        self.bands, self.area = self._preprocessor.bands, self._preprocessor.area
        self.reported_labels = _find_labels(classes, self.classes)
        self._selector = self._make_selector()  # of the latest call

    def with_score_threshold(self, score: float) -> "Detector":
        """Return a detector that shares this loaded model and has the threshold `score`."""
        detector = copy.copy(self)
        detector.score = score
        return detector

    def __call__(self, source: Source) -> Detections:
        """Detect objects in one image.

        Args:
            source: An image file, a uint8 RGB or grayscale array, a PIL image, or an open rasterio
                dataset.
        """
        return next(self.detect_all([source]))

    def detect_all(self, sources: Iterable[Source]) -> Iterator[Detections]:
        """Yield the detections of each image in order, with batching and prefetching.

        Args:
            sources: Images of the types that `__call__` accepts.

        Raises:
            UserError: When the iteration reaches an unreadable image.
        """
        for _, result in self.try_detect_all(sources):
            if isinstance(result, UserError):
                raise result
            yield result

    def try_detect_all(self, sources: Iterable[Source]) -> Iterator[Outcome]:
        """Yield each opened image with its detections, or with the error that it caused.

        Args:
            sources: Images of the types that `__call__` accepts.
        """
        jobs = predict_jobs(self.runtime, self._preprocessor, self._plan_jobs(sources), self.score)
        yield from map(self._finish_job, jobs)

    def get_scale(self, source: Source) -> float:
        """Return the scale that applies to an image. With "auto", it is that of the latest call.

        Args:
            source: An image of a type that `__call__` accepts.
        """
        return self._selector.select_scale(self._open_source(source)).scale

    def explain_scale(self, source: Source) -> str:
        """Return one line with the value of `get_scale(source)` and the reason for it.

        Args:
            source: An image of a type that `__call__` accepts.
        """
        choice = self._selector.select_scale(self._open_source(source))
        sizes = " to ".join(f"{size / choice.scale:.0f}" for size in self.model_config.object_sizes)
        explanation = f"scale {choice.scale:.3g}, {choice.reason}"
        return f"{explanation}: objects should be {sizes} pixels long" if sizes else explanation

    def _make_selector(self) -> ScaleSelector:
        return ScaleSelector(self.runtime, self._preprocessor, self._scale, self.score)

    def _open_source(self, source: Source) -> ImageSource:
        if isinstance(source, ImageSource):
            return source
        return open_image(source, self.bands, self.model_config.value_range)

    def _plan_jobs(self, sources: Iterable[Source]) -> Iterator[Job]:
        selector = self._selector = self._make_selector()
        for chunk in _split_sources(sources, MAX_LOOKAHEAD_SOURCES if self._scale == "auto" else 1):
            selector.set_sources(chunk, self._open_source)
            for index, source in enumerate(chunk):
                chunk[index] = None  # an ImageSource retains its decoded pixels
                try:
                    image = self._open_source(source)
                    job = Job(image, selector.plan_image(image, index))
                except UserError as error:
                    job = Job(None, error)
                yield job

    def _finish_job(self, job: Job) -> Outcome:
        image, state = job
        if isinstance(state, Tiling):
            try:
                state = predict_tiles(self.runtime, self._preprocessor, image, state, self.score)
            except UserError as error:
                state = error
        if isinstance(state, UserError):
            return image, state
        assert isinstance(state, Detections)
        if len(self.reported_labels) < len(self.classes):
            state = state[np.isin(state.labels, self.reported_labels)]
        if self.area:
            state = self.area.select_detections(image, state)
        return image, replace(state, georeference=image.georeference, image_file=image.file)


def _find_labels(names: Sequence[str] | None, classes: tuple[str, ...]) -> list[int]:
    if names is None:
        return list(range(len(classes)))
    names, labels = [names] if isinstance(names, str) else names, get_labels_by_name(classes)
    for name in names:
        if normalize_class_name(name) not in labels:
            raise UserError(f"The model has no class {name!r}: choose from {', '.join(classes)}")
    return sorted({labels[normalize_class_name(name)] for name in names})


def _split_sources(sources: Iterable[Source], max_count: int) -> Iterator[list[Any]]:
    """Yield a sequence as one list, and an iterator as lists of bounded size."""
    if isinstance(sources, Sequence):
        yield list(sources)
        return
    chunk, pixel_count = [], 0
    for source in sources:
        chunk.append(source)
        if isinstance(source, np.ndarray):
            pixel_count += source.size // 3
        elif isinstance(source, ImageSource):
            pixel_count += source.width * source.height
        if len(chunk) == max_count or pixel_count >= MAX_LOOKAHEAD_PIXELS:
            yield chunk
            chunk, pixel_count = [], 0
    if chunk:
        yield chunk
