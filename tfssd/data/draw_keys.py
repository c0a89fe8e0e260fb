"""A pseudo-random sort key for each sample, which depends on its content or location only."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfssd.data.footprints import Overlaps, label_components
from tfssd.data.image_signature import ImageSignature
from tfssd.structures.boxes import get_box_centers, get_box_sizes
from tfssd.structures.dataset import Sample
from tfssd.utils.types import Array

# Images that overlap are drawn in blocks, because those on a block's border are lost.
BLOCK_TO_IMAGE_RATIO = 4  # for georeferenced images
BLOCK_RADIUS = 4  # in overlaps, for the others
MIN_SAME_GROUND_IOU = 0.9


class DrawKey(NamedTuple):
    priority: float  # uniform in [0, 1); selects the split
    position: tuple[float, float] = (0, 0)  # orders a block, so that its parts are contiguous


def compute_chip_key(chip: Sample, signature: ImageSignature, grid_spacing: float) -> DrawKey:
    """Return the key of a chip's grid cell. `grid_spacing` is in map units, or else pixels."""
    center = get_box_centers(np.array(chip.core))
    if signature.georeference:
        cell = signature.georeference.to_map(center) // grid_spacing
        return DrawKey(_hash_to_fraction(cell.tolist()))
    return DrawKey(_hash_to_fraction([signature.image_hash, *(center // grid_spacing).tolist()]))


def compute_image_keys(
    samples: Sequence[Sample],
    signatures: Mapping[Path, ImageSignature],
    overlaps: Overlaps,
    crop_pairs: Array,
) -> list[DrawKey]:
    """Return keys for whole images. Copies of an image get the key of the largest one."""
    groups = label_components(overlaps.pairs[overlaps.is_copy], len(samples))
    is_partial = ~overlaps.is_copy & (overlaps.ious < MIN_SAME_GROUND_IOU)
    in_blocks = set(overlaps.pairs[is_partial, 0].tolist())

    def get_quality(index: int) -> tuple[bool, int, int, bytes]:
        sample, signature = samples[index], signatures[samples[index].path]
        byte_count = sample.path.stat().st_size if sample.path.exists() else 0
        area = sample.width * sample.height
        return bool(signature.georeference), area, byte_count, signature.image_hash

    originals = {groups[index]: index for index in sorted(range(len(samples)), key=get_quality)}
    keys = [
        _compute_image_key(samples[index], signatures[samples[index].path], index in in_blocks)
        for _, index in sorted(originals.items())
    ]
    keys = _join_overlapping_crops(keys, groups[crop_pairs])
    return [keys[group] for group in groups]


def _compute_image_key(sample: Sample, signature: ImageSignature, in_block: bool) -> DrawKey:
    if not signature.georeference:
        return DrawKey(_hash_to_fraction(signature.image_hash))
    window = np.array([0, 0, sample.width, sample.height])
    pixel_size = math.sqrt(abs(np.linalg.det(signature.georeference.matrix[:, :2])))
    image_size = 2.0 ** math.floor(math.log2(get_box_sizes(window).min() * pixel_size) + 0.01)
    # The offset keeps the centers of tiles with round coordinates off the cell borders.
    center = signature.georeference.to_map(get_box_centers(window)) / image_size + 0.23
    if not in_block:
        return DrawKey(_hash_to_fraction((center // 1).tolist()))
    column, row = (center * 8 // 1).tolist()
    return DrawKey(_hash_to_fraction((center // BLOCK_TO_IMAGE_RATIO).tolist()), (row, column))


def _join_overlapping_crops(keys: list[DrawKey], pairs: Array) -> list[DrawKey]:
    """Give each crop the priority of a leader: the lowest key within `BLOCK_RADIUS` overlaps."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    priorities = np.array([key.priority for key in keys])
    leaders, distances = priorities, np.zeros(len(keys))
    for distance in range(1, BLOCK_RADIUS + 1):
        previous, leaders = leaders, leaders.copy()
        np.minimum.at(leaders, pairs[:, 0], previous[pairs[:, 1]])
        distances[leaders < previous] = distance
    keys = list(keys)
    for index in np.unique(pairs):
        # A minimum is biased toward 0, but its low digits are uniform.
        position = float(distances[index]), float(priorities[index])
        keys[index] = DrawKey(float(leaders[index] * 2**20 % 1), position)
    return keys


def _hash_to_fraction(value: object) -> float:
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=6).digest()) / 2**48
