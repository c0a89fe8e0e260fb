"""Any raster that GDAL opens, read in windows and stretched to 8 bits."""

import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tfssd.constants import MAX_RASTER_PIXELS
from tfssd.errors import UserError
from tfssd.imaging.alpha import is_transparency
from tfssd.imaging.gdal_dataset import open_dataset, rasterio, report_gdal_errors
from tfssd.imaging.row_cache import MaskedPixels, RowCache
from tfssd.imaging.source import ImageSource, resize_image
from tfssd.imaging.stretch import (
    FIT_SAMPLE_SIZE,
    STRETCH_SAMPLE_SIZE,
    ValueRange,
    ValueSample,
    apply_stretch,
)
from tfssd.structures.boxes import Window
from tfssd.utils.types import Array

ALPHA_SAMPLE_SIZE = 1024, 32  # few rows, so that few blocks are decoded
MAX_READ_PIXELS = 64_000_000  # GDAL downsamples a larger window as it reads
MIN_CACHED_STRIP_WIDTH = 8192  # GDAL's block cache is large enough for narrower strips
RGB_NAMES = ("red", "green", "blue")


class GdalImageSource(ImageSource):
    def __init__(
        self,
        source: Any,
        bands: tuple[int, ...] | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        self.name = path = str(source) if isinstance(source, str | Path) else source.name
        self._requested_bands, self._requested_range = bands, value_range
        self._lock = threading.RLock()
        self._dataset, self.georeference = open_dataset(source)
        self.width, self.height = self._dataset.width, self._dataset.height
        if self.width * self.height > MAX_RASTER_PIXELS:
            raise UserError(f"{path} has over {MAX_RASTER_PIXELS:,} pixels: cut it into parts")
        if not self._dataset.count or "complex" in self._dataset.dtypes[0]:
            raise UserError(f"{path} has no real-valued bands: extract some with gdal_translate")
        self._color_names = [color.name for color in self._dataset.colorinterp]
        self._row_cache = self._create_row_cache()

    def read(self, window: Window, size: tuple[int, int]) -> Array:
        width, height = window[2] - window[0], window[3] - window[1]
        if width * height > MAX_READ_PIXELS:
            pixels, _ = self._decode(window, (min(size[0], width), min(size[1], height)))
        elif self._row_cache and self._row_cache.accepts(window):
            pixels, _ = self._row_cache.read(window, self._decode)
        else:
            pixels, _ = self._decode(window)
        return resize_image(pixels, size)

    def read_mask(self, window: Window, size: tuple[int, int]) -> Array | None:
        if not self._has_mask and self._dtype.kind != "f":
            return None
        pixel_count = (window[2] - window[0]) * (window[3] - window[1])
        if pixel_count <= MAX_READ_PIXELS and self._row_cache and self._row_cache.accepts(window):
            _, mask = self._row_cache.read(window, self._decode)
            assert mask is not None
            resized = cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
            return resized.view(bool)
        return _merge_masks(*self._read_bands(window, size))

    def sample_values(self, max_size: int) -> ValueSample | None:
        if self._dtype == np.uint8 or self._palette is not None:
            return None
        size = min(self.width, max_size), min(self.height, max_size)
        values, band_masks = self._read_bands(self.window, size)
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
        values[:, ~np.isfinite(values).all(axis=0)] = np.nan
        if band_masks is not None:
            values[~band_masks] = np.nan
        pixel_area = self.width * self.height / values[0].size
        return ValueSample(values, pixel_area, self._dtype.name)

    @cached_property
    def value_range(self) -> ValueRange | None:
        """The stretch of the whole raster, so that tiles match. None for 8-bit data."""
        if self._requested_range:
            sample = self.sample_values(FIT_SAMPLE_SIZE)
            if sample and sample.fits(self._requested_range):
                return self._requested_range
        sample = self.sample_values(STRETCH_SAMPLE_SIZE)
        return sample.value_range if sample else None

    def _decode(self, window: Window, size: tuple[int, int] | None = None) -> MaskedPixels:
        size = size or (window[2] - window[0], window[3] - window[1])
        with self._lock:  # otherwise every reader thread would compute the stretch
            value_range, palette = self.value_range, self._palette
        resampling = "average" if palette is None else "nearest"
        values, band_masks = self._read_bands(window, size, resampling)
        mask = _merge_masks(values, band_masks)
        if palette is not None:
            pixels = palette.take(values[0], axis=0, mode="clip")
        else:
            if value_range:
                values = apply_stretch(values, value_range)
            pixels = cv2.merge(list(values) * (3 // len(values)))
        if mask is not None:
            pixels[~mask] = 0
        return pixels, mask

    def _read_bands(
        self, window: Window, size: tuple[int, int], resampling: str = "nearest"
    ) -> tuple[Array, Array | None]:
        """Return the selected bands and their validity masks, both [bands, height, width]."""
        with self._lock, report_gdal_errors(self.name):
            options = {
                "indexes": list(self._bands),
                "window": (window[1::2], window[0::2]),
                "out_shape": (len(self._bands), size[1], size[0]),
            }
            values = self._dataset.read(**options, resampling=rasterio.enums.Resampling[resampling])
            return values, self._dataset.read_masks(**options) > 0 if self._has_mask else None

    def _create_row_cache(self) -> RowCache | None:
        if self.width < MIN_CACHED_STRIP_WIDTH:
            return None
        stored = self._dataset
        if stored.driver == "VRT" and len(stored.files) > 1:
            try:
                stored, _ = open_dataset(stored.files[1])
            except UserError:  # reading reports a broken source, if a window needs it
                return None
        block_height, block_width = stored.block_shapes[0] if stored.count else (1, 1)
        if block_width < self.width / 2:
            return None
        return RowCache((self.width, self.height), block_height)

    @cached_property
    def _dtype(self) -> np.dtype:
        dtypes = {self._dataset.dtypes[band - 1] for band in self._bands}
        if len(dtypes) > 1:
            raise UserError(
                f"{self.name} has bands of types {', '.join(sorted(dtypes))}: "
                "convert them to one type with gdal_translate -ot"
            )
        return np.dtype(dtypes.pop())

    @cached_property
    def _has_mask(self) -> bool:
        with self._lock, report_gdal_errors(self.name):
            band_flags = self._dataset.mask_flag_enums
            flag_names = {flag.name for band in self._bands for flag in band_flags[band - 1]}
            if "alpha" not in flag_names:
                return flag_names != {"all_valid"}
            alpha_band = self._color_names.index("alpha") + 1
            if alpha_band in self._bands:  # selected by the user, so it is data
                return False
            width, height = map(min, ALPHA_SAMPLE_SIZE, (self.width, self.height))
            alpha, color = (
                self._dataset.read(band, out_shape=(height, width))
                for band in (alpha_band, self._bands[0])
            )
            return is_transparency(alpha, color)

    @cached_property
    def _bands(self) -> tuple[int, ...]:
        band_count = len(self._color_names)
        if bands := self._requested_bands:
            if len(bands) not in (1, 3) or not all(1 <= band <= band_count for band in bands):
                raise UserError(
                    f"{self.name} has {band_count} bands: give --bands one or three of them, "
                    f"not {','.join(map(str, bands))}"
                )
            return bands
        if set(RGB_NAMES) <= set(self._color_names):
            return tuple(self._color_names.index(name) + 1 for name in RGB_NAMES)
        bands = tuple(band for band, name in enumerate(self._color_names, 1) if name != "alpha")
        if len(bands) not in (1, 3):
            raise UserError(
                f"{self.name} has {band_count} bands and does not say which are red, green and "
                "blue: name one or three, as in --bands 3,2,1"
            )
        return bands

    @cached_property
    def _palette(self) -> Array | None:
        """The [entries, 3] color table of a paletted band."""
        band = self._bands[0]
        if self._color_names[band - 1] != "palette":
            return None
        try:
            color_map = self._dataset.colormap(band)
        except ValueError:  # tagged as paletted, without a table
            return None
        return np.array([color_map[index][:3] for index in range(len(color_map))], np.uint8)


def _merge_masks(values: Array, band_masks: Array | None) -> Array | None:
    """A pixel is valid if any band has data and no band is NaN or infinite."""
    mask = None if band_masks is None else band_masks.any(axis=0)
    if values.dtype.kind != "f":
        return mask
    is_finite = np.isfinite(values).all(axis=0)
    return is_finite if mask is None else mask & is_finite
