"""The linear map from raster values to 8 bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tfssd.imaging.outliers import (
    get_brightness,
    has_structure,
    remove_bright_outliers,
    remove_fill_values,
)
from tfssd.utils.types import Array

type ValueRange = tuple[float, float]  # the raster values that map to 0 and 255

STRETCH_PERCENTILES = (0.5, 99.5)
STRETCH_SAMPLE_SIZE = 2048  # pixels per side
MIN_RELATIVE_SPAN = 1 / 3  # of the low value, so that clipped objects stand out from flat ground
MAX_OUTLIER_SEARCH_SIZE = 512  # pixels on the shorter side
FIT_SAMPLE_SIZE = 256  # pixels per side, to compare a file with a shared range
MOSAIC_CELL_SIZE = 192

# A sample does not fit a value range if any of these limits is exceeded.
MAX_UNIT_RATIO = 20
MAX_CLIPPED_FRACTION = 0.5
MAX_CONTRAST_LOSS = 6


@dataclass(frozen=True, eq=False)
class ValueSample:
    """A regular subsample of a raster."""

    values: Array  # [bands, height, width] float32, NaN for nodata
    pixel_area: float = 1.0  # source pixels per sample pixel
    source_dtype: str = "float32"

    @classmethod
    def concatenate(cls, samples: Sequence["ValueSample"]) -> "ValueSample":
        """Join samples with equal band counts into a mosaic in which each has equal weight."""
        if len(samples) == 1:
            return samples[0]
        height, width = (
            min(MOSAIC_CELL_SIZE, max(sample.values.shape[axis] for sample in samples))
            for axis in (1, 2)
        )
        cells = [
            [
                cv2.resize(band, (width, height), interpolation=cv2.INTER_NEAREST)
                for band in sample.values
            ]
            for sample in samples
        ]
        source_area = np.median([sample.values[0].size * sample.pixel_area for sample in samples])
        return cls(np.concatenate(cells, axis=1), float(source_area) / (width * height))

    @property
    def _search_values(self) -> Array:
        """A coarser subsample, because the search for outliers costs more than a percentile."""
        stride = -(-min(self.values.shape[1:]) // MAX_OUTLIER_SEARCH_SIZE)
        return self.values[:, ::stride, ::stride]

    @cached_property
    def _inliers(self) -> tuple[Array, bool]:
        """The values without outliers, and whether the outliers could be objects."""
        values = self._search_values.copy()
        pixel_area = self.pixel_area * self.values.size / values.size
        remove_fill_values(values, pixel_area)
        return values, remove_bright_outliers(values, pixel_area)

    @cached_property
    def value_range(self) -> ValueRange:
        """One range for all bands, which preserves the color balance."""
        values, has_clipped_objects = self._inliers
        if np.array_equal(np.isnan(values), np.isnan(self._search_values)):  # no outliers
            values = self.values
        values = values[~np.isnan(values)]
        if not values.size:
            return 0.0, 1.0
        low, high = np.percentile(values, STRETCH_PERCENTILES).tolist()
        if low == high:
            low, high = float(values.min()), float(values.max())
        if low == high:
            margin = max(1.0, abs(low) / 1000)
            return low - margin, high + margin  # gray, because black means nodata
        if has_clipped_objects:
            high = max(high, low + MIN_RELATIVE_SPAN * low)
        return low, high

    @cached_property
    def is_featureless(self) -> bool:
        return not has_structure(get_brightness(self._inliers[0]))

    def fits(self, value_range: ValueRange) -> bool:
        """False if `value_range` would ruin the image, as for data from another sensor.

        Open water and solid cloud fit, although they have little contrast under `value_range`.
        """
        (low, high), (own_low, own_high) = value_range, self.value_range
        magnitude, own_magnitude = max(-low, high), max(-own_low, own_high)
        if own_low > MAX_UNIT_RATIO * magnitude or own_magnitude < low / MAX_UNIT_RATIO:
            return False
        values = self._inliers[0]
        values = values[~np.isnan(values)]
        if self.is_featureless:
            # Coarsely sampled ground can be featureless too, but is less uniform than cloud.
            is_uniform = own_high < 2 * own_low or not values.size
            return is_uniform or bool((values > high).mean() <= MAX_CLIPPED_FRACTION)
        is_clipped = (values > high) | (values < low - (high - low) / 10)
        # Water spans a small fraction of its own level; ground spans most of it, in any unit.
        own_span = own_high - own_low
        loses_contrast = own_span > 2 * abs(own_low) and MAX_CONTRAST_LOSS * own_span < high - low
        return not (is_clipped.mean() > MAX_CLIPPED_FRACTION or loses_contrast)


def apply_stretch(values: Array, value_range: ValueRange) -> Array:
    low, high = value_range
    with np.errstate(over="ignore"):  # fill values near the float32 limit
        scaled = (values.astype(np.float32) - low) * (255 / (high - low))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
