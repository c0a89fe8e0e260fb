"""The stages of the training input, as plain functions that tf.data and `BatchLoader` share."""

from collections.abc import Sequence

import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.config.train_config import TrainConfig
from tfssd.data.augmentation import CropSource, Example, augment_example
from tfssd.data.sample_cache import SampleCache
from tfssd.data.sampler import ExampleSampler
from tfssd.errors import UserError
from tfssd.structures.dataset import Sample
from tfssd.utils.types import Array

OVERSAMPLING = 1.25  # cached images keep this much more resolution, for zooming in
MIN_BOX_SLOTS = 8

type Batch = tuple[Array, dict[str, Array]]  # images, and the targets "boxes" and "labels"


class TrainingExamples:
    """An infinite sequence of augmented examples."""

    def __init__(
        self, samples: Sequence[Sample], config: TrainConfig, model_config: ModelConfig
    ) -> None:
        if model_config.input_size not in (None, config.crop):
            raise UserError(
                f"crop={config.crop} differs from the input size, {model_config.input_size}"
            )
        if config.crop % model_config.size_divisor:
            raise UserError(f"crop={config.crop} is no multiple of {model_config.size_divisor}")
        self.size, self.min_box_slots = config.crop, MIN_BOX_SLOTS
        self.model_config = model_config
        self.cache = SampleCache(
            samples, model_config, oversampling=OVERSAMPLING, capacity_gb=config.cache_gb
        )
        self.sampler = ExampleSampler(self.cache, config)

    def load_images(self, sample_indices: Array) -> list[Array]:
        return [self.cache.load_image(index) for index in sample_indices.tolist()]

    def augment_images(self, images: Sequence[Array], *plan: Array) -> Example:
        """Apply an `ExamplePlan`, given field by field, to the images of its samples."""
        sample_indices, transforms, color_matrices, blur_factors = plan
        sources = []
        for index, image in zip(sample_indices.tolist(), images, strict=False):
            sample = self.cache.samples[index]
            sources.append(
                CropSource(image, self.cache.boxes[index], sample.labels, sample.outlines)
            )
        return augment_example(
            sources,
            transforms,
            color_matrices,
            blur_factors,
            self.size,
            rotated=self.model_config.rotated,
        )

    def make_batch(self, example_indices: range) -> Batch:
        """Run all stages for one batch, without tf.data."""
        plans, batch_size = map(self.sampler.sample_plan, example_indices), len(example_indices)
        examples = [self.augment_images(self.load_images(p.sample_indices), *p) for p in plans]
        slot_count = self.count_box_slots(max(len(example.labels) for example in examples))
        boxes = np.zeros((batch_size, slot_count, self.model_config.box_size), np.float32)
        labels = np.full((batch_size, slot_count), -1, np.int32)
        for row, example in enumerate(examples):
            object_count = len(example.labels)
            boxes[row, :object_count], labels[row, :object_count] = example.boxes, example.labels
        images = np.stack([example.image for example in examples])
        return images, {"boxes": boxes, "labels": labels}

    def count_box_slots(self, object_count: int) -> int:
        """Round up to a power of two, so that XLA compiles few shapes."""
        return max(self.min_box_slots, 1 << (int(object_count) - 1).bit_length())

    def reserve_box_slots(self, batch_size: int) -> None:
        """Pad to twice the slots that the first batches need, for a device that compiles slowly."""
        starts = range(0, max(8 * batch_size, 128), batch_size)
        batches = (self.make_batch(range(start, start + batch_size)) for start in starts)
        self.min_box_slots = 2 * max(targets["labels"].shape[1] for _, targets in batches)
