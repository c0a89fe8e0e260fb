"""A dataset's split as input for `keras.Model.fit`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfssd.data.chips import split_large_samples
from tfssd.data.examples import TrainingExamples
from tfssd.data.loader import load_dataset
from tfssd.data.pipeline import build_evaluation_pipeline, build_training_pipeline
from tfssd.data.sample_cache import SampleCache
from tfssd.data.splits import samples_in
from tfssd.imaging.value_range import estimate_value_range
from tfssd.modeling.layers.detection_decoder import get_model_config, set_model_config
from tfssd.structures.dataset import Dataset
from tfssd.workflows.train_settings import make_run_config
from tfssd.workflows.training_data import prepare_training_data


def build_tf_dataset(
    data: str | Path | Dataset,
    model: keras.Model,
    *,
    split: str = "train",
    batch_size: int = 8,
    preset: str | None = None,
    seed: int = 0,
    **settings: Any,
) -> tf.data.Dataset:
    """Return batches of `(images, {"boxes": boxes, "labels": labels})` for `model`.

    Images are uint8 RGB [B, H, W, 3], boxes are xyxy [B, G, 4] or, for a rotated model, corners
    [B, G, 8], and labels [B, G] are indices into
    the model's classes, with -1 for padding.

    Args:
        data: A dataset, or a path that `load_dataset` takes.
        model: The model, which gives the classes, the input size and the scale. For the train
            split, it records the data in its `ModelConfig`, as a run's model does.
        split: "train" gives an infinite stream of augmented crops, so `fit` needs
            `steps_per_epoch`. "val" and "test" give one pass over whole images.
        batch_size: The number of images in a batch.
        preset: The preset whose augmentation applies. Default: "paper" for SSD, else "gpu".
        seed: The seed of the training examples.
        **settings: Data settings from docs/settings.md, such as `crop` and `mosaic`.
    """
    model_config = get_model_config(model)
    settings = {
        "classes": model_config.classes,
        "bands": model_config.bands,
        "rotated": model_config.rotated,
    } | settings
    settings |= {"batch_size": batch_size, "seed": seed} | ({"preset": preset} if preset else {})
    config = make_run_config(settings, model_config, has_gpu=True)
    training_data = prepare_training_data(load_dataset(data), config, init_config=model_config)
    paths = (sample.path for sample in training_data.train_samples)
    value_range = estimate_value_range(paths, config.bands, model_config.value_range)
    model_config = replace(model_config, bands=config.bands, value_range=value_range)
    if split == "train":
        # The model is about to see these images, so `evaluate` must never score them as test.
        model_config = replace(model_config, split_record=training_data.split_record)
        set_model_config(model, model_config)
        examples = TrainingExamples(training_data.train_samples, config, model_config)
        return build_training_pipeline(examples, batch_size)
    samples = split_large_samples(samples_in(training_data.dataset, split))
    cache = SampleCache(samples, model_config)
    return build_evaluation_pipeline(cache, batch_size, model_config)
