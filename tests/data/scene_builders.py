"""Datasets whose objects can be traced from the ground to the samples."""

from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from tests.helpers import make_sample, write_raster
from tfssd.data.splits import get_split_samples
from tfssd.structures.dataset import Dataset

SPLITS = ("train", "val", "test")


def make_texture(width, height, seed=0):
    """Return [height, width] uint8 detail at two scales, with no black pixel."""
    rng = np.random.default_rng(seed)
    layers = (rng.uniform(5, 120, (height // step + 1, width // step + 1)) for step in (3, 12))
    return sum(cv2.resize(layer, (width, height)) for layer in layers).astype(np.uint8)


def write_photo(path, pixels, xyxy=((8, 8, 24, 24),), labels=None, **options):
    Image.fromarray(pixels).save(path, **options)
    return replace(make_sample(xyxy, labels, size=pixels.shape[::-1], name=path.name), path=path)


def write_photos(directory, seeds, **options):
    return [write_photo(directory / f"{i}.png", make_texture(64, 64, i), **options) for i in seeds]


def write_tile(path, pixels, xyxy, left=0, top=0, labels=None):
    """Write a raster with 1 m pixels whose corner is (`left`, `top`) on the ground."""
    write_raster(path, pixels[None], (1, 0, 400_000 + left, 0, -1, 3_000_000 - top))
    sample = make_sample(xyxy, labels, size=pixels.shape[::-1], name=path.name)
    return replace(sample, path=path, resolution=(1.0, 1.0))


def make_grid_boxes(width, height, step=40, size=16):
    corners = 10 + step * np.indices((width // step, height // step)).reshape(2, -1).T
    return np.hstack([corners, corners + size])


def make_dataset(samples, classes=("a",), format="voc", **fields):
    root = samples[0].path.parent
    return Dataset(root=root, format=format, classes=classes, samples=tuple(samples), **fields)


def get_split_by_id(dataset):
    return {sample.id: split for split in SPLITS for sample in get_split_samples(dataset, split)}
