"""A cache of full-width pixel rows, for rasters that are stored in wide strips.

A strip is decoded whole, however narrow the window. GDAL's block cache holds every band at the
file's bit depth, and thrashes once a row of tiles exceeds it. This cache holds 8-bit RGB.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from tfssd.structures.boxes import Window
from tfssd.utils.types import Array

MIN_CHUNK_HEIGHT = 64
MAX_CACHE_BYTES = 1 << 30
BYTES_PER_PIXEL = 4  # RGB and the validity mask

type MaskedPixels = tuple[Array, Array | None]
type Decoder = Callable[[Window], MaskedPixels]


class RowCache:
    def __init__(self, size: tuple[int, int], strip_height: int) -> None:
        self._width, self._height = size
        self._chunk_height = strip_height * -(-MIN_CHUNK_HEIGHT // strip_height)
        self._max_capacity = MAX_CACHE_BYTES // (BYTES_PER_PIXEL * self._width * self._chunk_height)
        self._capacity = 0
        self._chunks: OrderedDict[int, MaskedPixels] = OrderedDict()
        self._lock = threading.Lock()

    def accepts(self, window: Window) -> bool:
        is_narrow = window[2] - window[0] < self._width
        return is_narrow and len(self._get_chunk_indices(window)) <= self._max_capacity

    def read(self, window: Window, decode: Decoder) -> MaskedPixels:
        """Return the window's pixels and validity mask at full resolution."""
        left, top, right, bottom = window
        chunk_indices = self._get_chunk_indices(window)
        pixel_parts, mask_parts = [], []
        with self._lock:
            # Two rows of tiles, because reader threads pass from one to the next out of order.
            self._capacity = min(max(self._capacity, 2 * len(chunk_indices)), self._max_capacity)
            for index in chunk_indices:
                pixels, mask = self._get_chunk(index, decode)
                offset = index * self._chunk_height
                region = np.s_[max(top - offset, 0) : bottom - offset, left:right]
                pixel_parts.append(pixels[region])
                if mask is not None:
                    mask_parts.append(mask[region])
        return np.concatenate(pixel_parts), np.concatenate(mask_parts) if mask_parts else None

    def _get_chunk_indices(self, window: Window) -> range:
        return range(window[1] // self._chunk_height, -(-window[3] // self._chunk_height))

    def _get_chunk(self, index: int, decode: Decoder) -> MaskedPixels:
        if index not in self._chunks:
            if len(self._chunks) >= self._capacity:
                self._chunks.popitem(last=False)
            top = index * self._chunk_height
            bottom = min(top + self._chunk_height, self._height)
            self._chunks[index] = decode((0, top, self._width, bottom))
        self._chunks.move_to_end(index)
        return self._chunks[index]
