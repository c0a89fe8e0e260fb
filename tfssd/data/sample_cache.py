"""The loading stage of training: samples at their working size, cached in memory."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.data.chips import open_sample
from tfssd.imaging.loader import open_image
from tfssd.structures.dataset import Sample
from tfssd.utils.environment import CPU_COUNT
from tfssd.utils.types import Array


class SampleCache:
    """Gives each sample's pixels and boxes at `oversampling` times its network size."""

    def __init__(
        self,
        samples: Sequence[Sample],
        model_config: ModelConfig,
        *,
        oversampling: float = 1.0,
        capacity_gb: float = 0.0,
    ) -> None:
        self.samples, self.oversampling = samples, oversampling
        self.sizes: list[tuple[int, int]] = []
        self.boxes: list[Array] = []
        for sample in samples:
            width, height = model_config.get_network_size(sample.size, sample.resolution)
            self.sizes.append((round(width * oversampling), round(height * oversampling)))
            zoom = np.tile(np.divide(self.sizes[-1], sample.size), 2)
            self.boxes.append((sample.boxes - sample.window[:2] * 2) * zoom)
        self._images: dict[int, Array] = {}
        self._free_bytes, self._lock = capacity_gb * 2**30, threading.Lock()
        self._open_uncached = lambda path: open_image(
            path, model_config.bands, model_config.value_range
        )
        self._open_shared = lru_cache(2)(self._open_uncached)  # for the chips of one scene

    @property
    def is_complete(self) -> bool:
        return len(self._images) == len(self.samples)

    def load_image(self, index: int) -> Array:
        if index in self._images:
            return self._images[index]
        sample = self.samples[index]
        open_source = self._open_shared if sample.chip else self._open_uncached
        source = open_sample(sample, None, open_source(sample.path))
        image = source.read(source.window, self.sizes[index])
        # There is no eviction: under random access, every full cache has the same hit rate.
        with self._lock:
            if image.nbytes <= self._free_bytes:
                self._free_bytes -= image.nbytes
                self._images[index] = image
        return image

    def preload(self) -> None:
        """Fill the cache, and raise any image's read error before training starts."""
        with ThreadPoolExecutor(CPU_COUNT + 2) as pool:
            list(pool.map(lambda index: self.load_image(index).shape, range(len(self.samples))))
