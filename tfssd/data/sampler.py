"""The sampling stage of training, which draws every random value of an example.

An example depends only on the seed and its index, so that a run resumes exactly.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tfssd.config.train_config import TrainConfig
from tfssd.data.augmentation import (
    add_random_rotation,
    sample_blur_factor,
    sample_color_matrix,
    sample_crop_transform,
    sample_log_uniform,
)
from tfssd.data.sample_cache import SampleCache
from tfssd.structures.boxes import get_box_centers, get_box_sizes
from tfssd.utils.types import Array

MOSAIC_CROP_COUNT = 4
ORDER_STREAM, EXAMPLE_STREAM = 0, 1


class ExamplePlan(NamedTuple):
    """The parameters of an example's C crops: one, or the four quarters of a mosaic."""

    sample_indices: Array  # [C]
    transforms: Array  # [C, 2, 3], from the cached image to the crop
    color_matrices: Array  # [C, 3, 3]
    blur_factors: Array  # [C]


class CropTarget(NamedTuple):
    sample_index: int
    object_index: int | None  # the object that the crop must contain


class ExampleSampler:
    def __init__(self, cache: SampleCache, config: TrainConfig) -> None:
        self._cache, self._config = cache, config
        self._get_epoch_order = lru_cache(2)(self._shuffle_samples)
        objects = np.array(
            [
                (sample_index, object_index, label)
                for sample_index, sample in enumerate(cache.samples)
                for object_index, label in enumerate(sample.labels)
            ]
        ).reshape(-1, 3)
        labels = objects[:, 2]
        self._objects_by_class = [objects[labels == label, :2] for label in np.unique(labels)]

    def sample_plan(self, example_index: int) -> ExamplePlan:
        config, sample_count = self._config, len(self._cache.samples)
        rng = np.random.default_rng([config.seed, EXAMPLE_STREAM, example_index])
        epoch, position = divmod(example_index, sample_count)
        targets = [self._sample_target(rng, int(self._get_epoch_order(epoch)[position]))]
        crop_size = config.crop
        if config.mosaic and rng.random() < config.mosaic and self._fits_quarter(targets[0]):
            # A mosaic has up to four times the objects for the same computation.
            crop_size //= 2
            while len(targets) < MOSAIC_CROP_COUNT:
                target = self._sample_target(rng, int(rng.integers(sample_count)))
                if self._fits_quarter(target):
                    targets.append(target)
        crops = [self._sample_crop(rng, target, crop_size) for target in targets]
        return ExamplePlan(*map(np.array, zip(*crops, strict=True)))

    def _shuffle_samples(self, epoch: int) -> Array:
        rng = np.random.default_rng([self._config.seed, ORDER_STREAM, epoch])
        return rng.permutation(len(self._cache.samples))

    def _sample_target(self, rng: np.random.Generator, default_sample_index: int) -> CropTarget:
        if rng.random() < self._config.balance:
            objects = self._objects_by_class[rng.integers(len(self._objects_by_class))]
            if self._config.balance_images:
                objects = objects[objects[:, 0] == rng.choice(np.unique(objects[:, 0]))]
            return CropTarget(*rng.choice(objects).tolist())
        return CropTarget(default_sample_index, None)

    def _get_box(self, target: CropTarget) -> Array | None:
        if target.object_index is None:
            return None
        return self._cache.boxes[target.sample_index][target.object_index]

    def _fits_quarter(self, target: CropTarget) -> bool:
        box = self._get_box(target)
        return box is None or bool(get_box_sizes(box).max() <= self._config.crop // 2)

    def _sample_crop(
        self, rng: np.random.Generator, target: CropTarget, crop_size: int
    ) -> tuple[int, Array, Array, float]:
        config, image_size = self._config, self._cache.sizes[target.sample_index]
        zoom = sample_log_uniform(rng, config.min_zoom, config.max_zoom) / self._cache.oversampling
        box, center = self._get_box(target), np.full(2, crop_size / 2)
        transform = sample_crop_transform(rng, image_size, zoom, crop_size, box)
        if box is not None:  # so that the rotation keeps the object in the crop
            center = transform @ [*get_box_centers(box), 1]
        return (
            target.sample_index,
            add_random_rotation(rng, transform, config.rotation, center),
            sample_color_matrix(rng, config.color_shift, config.grayscale),
            sample_blur_factor(rng, config.blur),
        )
