"""The working scale, anchor sizes and run length that suit a training set."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.config.train_config import TrainConfig
from tfssd.structures.boxes import compute_areas, get_box_sizes
from tfssd.structures.dataset import Sample
from tfssd.utils.types import Array

# In network pixels, for the 10th percentile of the object sizes.
TARGET_SMALL_OBJECT_SIZE = 28  # images are shrunk no further, which would lose detail
ENLARGED_SMALL_OBJECT_SIZE = 20  # enlarging adds no detail, so its target is lower
MIN_SMALL_OBJECT_SIZE = 12  # accepted so that the largest objects fit into a crop
MAX_SCALE = 2.0
FIRST_ANCHOR_SIZE_RANGE = (10, 30)
REFERENCE_BATCH_SIZE = 8  # a smaller batch gets proportionally more steps
STEPS_PER_OBJECT = 1.5
STEPS_PER_CUBE_ROOT_OBJECT = 115  # applies below about 670 objects: 200 steps for 5, 500 for 100
MAX_STEP_COUNT = 20_000
# So few objects cover too few sizes, so zoom widens; and more updates beat larger batches.
MAX_FEW_OBJECT_COUNT = 200
FEW_OBJECT_SETTINGS: dict[str, Any] = {
    "min_zoom": 0.7,
    "max_zoom": 1.8,
    "batch_size": 4,
    "learning_rate": 0.003,
    "backbone_rate": 0.1,
    "balance_images": True,
    "frozen_norms": True,
    "max_stride": 16,  # with so few large objects, a coarser head fires on empty ground
}
MAX_FEW_OBJECT_LENGTH = 144  # longer objects take more steps to localize
MIN_FEW_OBJECT_SIZE = 6  # for the 10th percentile, which can be small by chance
MIN_FINE_TUNING_FACTOR, FULL_RATE_OBJECT_COUNT = 0.05, 2_000


def calibrate_model_config(
    model_config: ModelConfig, samples: Sequence[Sample], config: TrainConfig
) -> ModelConfig:
    resolutions = [sample.resolution for sample in samples if sample.resolution]
    meters_per_pixel = float(np.median(resolutions)) if len(resolutions) == len(samples) else None
    # Only a calibrated model has object_sizes. Its weights suit the scale that it was trained at.
    trained_scale = model_config.scale if model_config.object_sizes else 0
    if meters_per_pixel and model_config.meters_per_pixel:
        trained_scale *= meters_per_pixel / model_config.meters_per_pixel
    model_config = replace(model_config, meters_per_pixel=meters_per_pixel)
    zooms = [model_config.get_resolution_scale(sample.resolution) or (1, 1) for sample in samples]
    box_sizes = np.vstack(
        [get_box_sizes(sample.boxes) * zoom for sample, zoom in zip(samples, zooms, strict=True)]
    )
    image_sizes = np.array([sample.size for sample in samples]) * zooms
    if model_config.input_size:
        scale = model_config.input_size / np.median(np.sqrt(image_sizes.prod(axis=1)))
        if config.priors == "data" and model_config.anchor_sizes:
            first_size = _choose_first_anchor_size(samples, model_config.input_size)
            anchor_sizes = first_size, *model_config.anchor_sizes[1:]
            model_config = replace(model_config, anchor_sizes=anchor_sizes)
    else:
        scale = config.scale or _choose_working_scale(box_sizes, config.crop, trained_scale)
    return replace(
        model_config,
        scale=float(scale),
        profile_origin=0.0,  # an earlier model's belongs to its own data and zoom range
        max_image_size=round(image_sizes.max()),
        object_sizes=tuple(np.percentile(box_sizes.max(axis=1), (1, 99)).round(1).tolist()),
    )


def calibrate_for_few_objects(
    config: TrainConfig, samples: Sequence[Sample], given_names: Collection[str]
) -> TrainConfig:
    """Adapt `fast`'s `cpu` preset to few objects, except for the settings in `given_names`."""
    count = sum(len(sample.labels) for sample in samples)
    applies = (config.architecture, config.preset) == ("fast", "cpu") and config.weights != "random"
    if not applies or count > MAX_FEW_OBJECT_COUNT:
        return config
    settings = {key: value for key, value in FEW_OBJECT_SETTINGS.items() if key not in given_names}
    if "min_zoom" in given_names or "max_zoom" in given_names:
        settings |= {"min_zoom": config.min_zoom, "max_zoom": config.max_zoom}
    return replace(config, **settings)


def calibrate_step_count(config: TrainConfig, samples: Sequence[Sample]) -> TrainConfig:
    """Fill in `steps`, unless `config` has `steps` or `minutes`."""
    if config.steps or config.minutes:
        return config
    count = sum(len(sample.labels) for sample in samples)
    step_count = max(STEPS_PER_OBJECT * count, STEPS_PER_CUBE_ROOT_OBJECT * count ** (1 / 3))
    step_count = round(step_count, -2) * max(1, REFERENCE_BATCH_SIZE / config.batch_size)
    return replace(config, steps=int(min(step_count, MAX_STEP_COUNT)))


def calibrate_fine_tuning_rate(
    config: TrainConfig, samples: Sequence[Sample], trained_labels: Collection[int]
) -> TrainConfig:
    """Lower the learning rate for few objects of trained classes, which it would overwrite."""
    labels = np.concatenate([sample.labels for sample in samples])
    untrained_fraction = 1 - np.isin(labels, list(trained_labels)).mean()
    factor = max(MIN_FINE_TUNING_FACTOR, len(labels) / FULL_RATE_OBJECT_COUNT, untrained_fraction)
    return replace(config, learning_rate=float(f"{min(1, factor) * config.learning_rate:.3g}"))


def _choose_working_scale(box_sizes: Array, crop_size: int, trained_scale: float) -> float:
    small_size, median_size = np.percentile(np.sqrt(box_sizes.prod(axis=1)), (10, 50))
    large_length = np.percentile(box_sizes.max(axis=1), 98)
    scale = min(1, TARGET_SMALL_OBJECT_SIZE / small_size)
    if len(box_sizes) > MAX_FEW_OBJECT_COUNT:
        scale = max(scale, ENLARGED_SMALL_OBJECT_SIZE / small_size)
    scale = min(max(scale, trained_scale), crop_size / large_length)
    min_scale = MIN_SMALL_OBJECT_SIZE / small_size
    if len(box_sizes) <= MAX_FEW_OBJECT_COUNT and not trained_scale:
        scale = min(scale, MAX_FEW_OBJECT_LENGTH / large_length)
        min_scale = max(MIN_FEW_OBJECT_SIZE / small_size, MIN_SMALL_OBJECT_SIZE / median_size)
    return round(min(max(scale, min_scale), MAX_SCALE), 3)


def _choose_first_anchor_size(samples: Sequence[Sample], input_size: int) -> float:
    """Return the size at which small objects match anchors of the finest feature map."""
    area_fractions = [compute_areas(sample.boxes) / np.prod(sample.size) for sample in samples]
    size = input_size * np.sqrt(np.percentile(np.concatenate(area_fractions), 25))
    return round(float(np.clip(size, *FIRST_ANCHOR_SIZE_RANGE)), 1)
