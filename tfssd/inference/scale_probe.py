"""The network calls of the scale search, and their cost. Sizes are in network pixels."""

import math

import numpy as np

from tfssd.imaging.source import ImageSource
from tfssd.inference.predictor import predict_inputs
from tfssd.inference.preprocessing import Preprocessor
from tfssd.inference.runtimes.interface import Runtime
from tfssd.inference.scale_profile import OCTAVES
from tfssd.inference.tiling import View
from tfssd.structures import boxes
from tfssd.structures.detections import Detections
from tfssd.utils.types import Array

CALL_OVERHEAD = 64**2  # the fixed cost of one call of the runtime
MIN_OBJECT_SIZE, MAX_OBJECT_SIZE = 4, 480  # an object outside this range scores 0 without a call
CROP_CONTEXT = 64  # added to an object's width and height
MIN_MATCH_IOU = 0.4
MIN_PROFILE_SCORE, MAX_TAIL_SCORE = 0.1, 0.45
AREA_MASK_SIZE = 2048
MAX_WINDOW_ATTEMPTS, MIN_VALID_FRACTION = 16, 0.25


class ScaleProbe:
    def __init__(self, runtime: Runtime, preprocessor: Preprocessor) -> None:
        self._runtime, self._preprocessor = runtime, preprocessor
        self._config, self._rng = runtime.model_config, np.random.default_rng(0)
        self._area_cells: tuple[ImageSource, Array, Array] | None = None  # of the latest image
        self.cost = 0.0

    def detect_view(self, image: ImageSource, view: View, score_threshold: float) -> Detections:
        network_input = self._preprocessor.read(image, view)
        if network_input.pixels is not None:
            self.cost += math.prod(network_input.pixels.shape[:2]) + CALL_OVERHEAD
        return next(predict_inputs(self._runtime, [network_input], score_threshold, self._config))

    def count_source_pixels(self, image: ImageSource) -> float:
        """Return the number of pixels of `image`, or of its part inside the area."""
        if self._preprocessor.area is None:
            return image.width * image.height
        centers, cell_size = self._get_area_cells(image)
        return len(centers) * float(cell_size.prod())

    def sample_view(self, image: ImageSource, octave: int, size: int) -> View:
        """Return a random view of at most `size` per side, inside the area and not on nodata."""
        for _ in range(MAX_WINDOW_ATTEMPTS):
            center = self._rng.random(2) * (image.width, image.height)
            if self._preprocessor.area and len(centers := self._get_area_cells(image)[0]):
                center = self._rng.choice(centers)
            view = self._make_view(image, center, np.full(2, size), octave)
            valid = image.read_mask(view.window, view.size)
            if valid is None or valid.mean() >= MIN_VALID_FRACTION:
                break
        return view

    def measure_profile(self, image: ImageSource, box: Array, octave: int, score: float) -> Array:
        """Return the scores over OCTAVES of the object that was detected at `octave`.

        Each direction ends at the first score below MAX_TAIL_SCORE that is not an increase.
        """
        profile, start = np.zeros(len(OCTAVES)), int(octave - OCTAVES[0])
        profile[start] = score
        for step, stop in ((-1, -1), (1, len(OCTAVES))):
            for index in range(start + step, stop, step):
                profile[index] = self.score_object(image, box, OCTAVES[index])
                if profile[index] < MAX_TAIL_SCORE and profile[index] <= profile[index - step]:
                    break
        return profile

    def score_object(self, image: ImageSource, box: Array, octave: int) -> float:
        size = boxes.get_box_sizes(box) * self._config.scale * 2.0**octave
        if not MIN_OBJECT_SIZE <= size.max() <= (self._config.input_size or MAX_OBJECT_SIZE):
            return 0
        divisor = self._config.size_divisor
        crop_size = np.ceil((size + CROP_CONTEXT) / divisor) * divisor
        view = self._make_view(image, boxes.get_box_centers(box), crop_size, octave)
        detections = self.detect_view(image, view, MIN_PROFILE_SCORE)
        # Any class matches: at a wrong scale, an object is often detected as another class.
        is_match = boxes.compute_iou(detections.boxes, box) >= MIN_MATCH_IOU
        return detections.scores[is_match].max(initial=0)

    def _make_view(self, image: ImageSource, center: Array, size: Array, octave: int) -> View:
        zoom, image_size = self._config.scale * 2.0**octave, np.array([image.width, image.height])
        size = np.full(2, self._config.input_size) if self._config.input_size else size
        window_size = (size / zoom).astype(int).clip(1, image_size)
        corner = (center - window_size / 2).astype(int).clip(0, image_size - window_size)
        width, height = (window_size * zoom).round().clip(1, size).astype(int).tolist()
        return View((*corner.tolist(), *(corner + window_size).tolist()), (width, height))

    def _get_area_cells(self, image: ImageSource) -> tuple[Array, Array]:
        """Return the centers of the cells of a coarse grid that are in the area, and their size."""
        assert self._preprocessor.area
        if self._area_cells is None or self._area_cells[0] is not image:
            grid_size = min(image.width, AREA_MASK_SIZE), min(image.height, AREA_MASK_SIZE)
            mask = self._preprocessor.area.compute_mask(image, View(image.window, grid_size))
            cell_size = np.divide((image.width, image.height), grid_size)
            self._area_cells = image, (np.argwhere(mask.T) + 0.5) * cell_size, cell_size
        return self._area_cells[1:]
