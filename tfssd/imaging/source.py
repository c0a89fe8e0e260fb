"""The interface through which training and detection read windows of upright 8-bit RGB."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import cv2
import numpy as np

from tfssd.structures.boxes import Window
from tfssd.structures.detections import ImageFile
from tfssd.utils.types import Array

if TYPE_CHECKING:
    from tfssd.imaging.georeference import Georeference
    from tfssd.imaging.stretch import ValueSample

AREA_RESAMPLING_RATIO = 2  # bilinear sampling skips pixels above this downsampling ratio


def resize_image(image: Array, size: tuple[int, int]) -> Array:
    """Resize to `size` (width, height). The SavedModel export repeats this rule in TensorFlow."""
    ratios = image.shape[1] / size[0], image.shape[0] / size[1]
    if ratios == (1, 1):
        return image
    use_area = min(ratios) >= 1 and max(ratios) > AREA_RESAMPLING_RATIO
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if use_area else cv2.INTER_LINEAR)


class ImageSource(ABC):
    name: str
    width: int
    height: int
    georeference: "Georeference | None" = None
    file: ImageFile | None = None
    orientation = 1  # the EXIF orientation that was applied

    @abstractmethod
    def read(self, window: Window, size: tuple[int, int]) -> Array:
        """Return the window as [height, width, 3] uint8, resized to `size`. Nodata is black."""

    def read_mask(self, window: Window, size: tuple[int, int]) -> Array | None:
        """Return the mask of the window's pixels that have data, or None if all do."""
        return None

    def sample_values(self, max_size: int) -> "ValueSample | None":
        """Subsample the unstretched values to `max_size` per side. None for 8-bit data."""
        return None

    @property
    def window(self) -> Window:
        return 0, 0, self.width, self.height

    @property
    def resolution(self) -> tuple[float, float] | None:
        return self.georeference.resolution if self.georeference else None

    def read_overview(self, max_size: int) -> Array:
        scale = min(1, max_size / max(self.width, self.height))
        size = max(1, round(self.width * scale)), max(1, round(self.height * scale))
        return self.read(self.window, size)


class ArrayImageSource(ImageSource):
    def __init__(self, pixels: Array) -> None:
        self.name = "the array"
        self.height, self.width = pixels.shape[:2]
        self._pixels = pixels

    def get_pixels(self) -> Array:
        return self._pixels

    def read(self, window: Window, size: tuple[int, int]) -> Array:
        left, top, right, bottom = window
        return np.ascontiguousarray(resize_image(self.get_pixels()[top:bottom, left:right], size))
