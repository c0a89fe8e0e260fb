"""A large labeled GeoTIFF: a mosaic of a dataset's images at their original size."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio

from tfssd.data.formats.parsing import Annotation
from tfssd.data.formats.voc import write_voc
from tfssd.imaging.loader import open_image
from tfssd.structures.dataset import Sample


def write_mosaic(
    samples: Sequence[Sample], classes: Sequence[str], path: Path, size: int, seed: int = 0
) -> list[Sample]:
    """Write the raster and its VOC labels, and return its samples, including repeats."""
    shuffled = [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]
    # Rows of images of similar height leave few blank pixels.
    queue = itertools.cycle(sorted(shuffled, key=lambda sample: sample.height // 100))
    canvas, mosaic_samples, objects = np.zeros((size, size, 3), np.uint8), [], []
    left = top = bottom = 0
    for sample in queue:
        if left + sample.width > size:
            left, top = 0, bottom
        if top + sample.height > size:
            break
        image = open_image(sample.path)
        canvas[top:, left:][: sample.height, : sample.width] = image.read(image.window, sample.size)
        shifted_boxes = (sample.boxes + (left, top) * 2).tolist()
        objects += map(Annotation, [classes[label] for label in sample.labels], shifted_boxes)
        mosaic_samples.append(sample)
        left, bottom = left + sample.width, max(bottom, top + sample.height)
    path.parent.mkdir(parents=True, exist_ok=True)
    transform = rasterio.Affine(0.5, 0, 400_000, 0, -0.5, 3_300_000)
    with rasterio.open(
        path, "w", "GTiff", size, size, 3, "EPSG:32617", transform, "uint8", tiled=True
    ) as file:
        file.write(canvas.transpose(2, 0, 1))
    write_voc(path.with_suffix(".xml"), path, (size, size), objects)
    return mosaic_samples
