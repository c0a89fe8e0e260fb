"""Seeded inputs that both tfssd's tests and the torchvision script compute on."""

import numpy as np

CLASSES = 4


def image():
    return np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)


def objects():
    """Three images with 7, 3 and 1 objects, padded with label -1. Some fit no prior well."""
    rng = np.random.default_rng(1)
    corners, sides = rng.uniform(0, 170, (3, 8, 2)), np.exp(rng.uniform(2, 4.8, (3, 8, 2)))
    labels = np.where(np.arange(8) < [[7], [3], [1]], rng.integers(0, CLASSES, (3, 8)), -1)
    boxes = np.concatenate([corners, corners + sides], axis=-1) * (labels >= 0)[..., None]
    return boxes.astype(np.float32), labels.astype(np.int32)


def predictions():
    rng = np.random.default_rng(2)
    return (rng.standard_normal((3, 8732, depth), np.float32) for depth in (4, CLASSES + 1))


def sample(activations):
    """A spread of 2,000 values from one [height, width, channels] map."""
    return np.random.default_rng(3).choice(np.ravel(activations), 2_000)
