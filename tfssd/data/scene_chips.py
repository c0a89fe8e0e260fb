"""Cutting a few large images into the chips that a split is drawn from."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfssd.data import chips
from tfssd.data.footprints import find_overlaps, get_footprint
from tfssd.data.image_signature import ImageSignature, compute_signatures
from tfssd.data.split_files import SPLITS
from tfssd.structures import boxes
from tfssd.structures.box_pairs import group_pairs
from tfssd.structures.dataset import Sample
from tfssd.utils.types import Array

CHIPS_PER_SIDE = 5  # enough for val and test to get several each
MIN_CHIP_SIZE = 64
MIN_EDGE_CHIP_FRACTION = 0.3  # a thinner chip at an image's edge joins its neighbor


class ChipSize(NamedTuple):
    """Powers of two, so that edited labels and added images seldom change them."""

    pixels: float  # for images without georeferencing
    meters: float  # 0 if no image has georeferencing
    version1_pixels: float = 0.0  # if set, the grid of a version 1 run, which fine-tuning keeps


def choose_chip_size(samples: Sequence[Sample]) -> ChipSize:
    """Return a size that divides the ground, and shows objects in their surroundings."""
    image_size = np.median([np.sqrt(boxes.compute_areas(np.array(s.core))) for s in samples])
    lengths = np.concatenate([boxes.get_box_sizes(sample.boxes).max(axis=1) for sample in samples])
    object_size = np.median(lengths) if len(lengths) else 0
    pixels = np.clip(image_size / CHIPS_PER_SIDE, MIN_CHIP_SIZE, chips.MAX_CHIP_SIZE)
    pixels = max(pixels, chips.MIN_CHIP_TO_OBJECT_RATIO * object_size)
    resolutions = [sample.resolution for sample in samples if sample.resolution]
    meters = _round_to_power_of_two(pixels * np.median(resolutions)) if resolutions else 0.0
    return ChipSize(_round_to_power_of_two(pixels), meters)


def get_grid_spacing(sample: Sample, signature: ImageSignature, chip_size: ChipSize) -> float:
    """Return the chip size in map units, or in pixels for an image without georeferencing."""
    if not (signature.georeference and sample.resolution):
        return chip_size.pixels
    pixels = chip_size.meters / sample.resolution[0] or chip_size.pixels
    pixel_size = float(np.linalg.norm(signature.georeference.matrix[:, 0]))
    return _round_to_power_of_two(max(pixels, MIN_CHIP_SIZE / 2) * pixel_size)


def cut_scene(sample: Sample, signature: ImageSignature, chip_size: ChipSize) -> list[Sample]:
    """Cut along a grid in map coordinates, so that the chips of overlapping rasters coincide."""
    if chip_size.version1_pixels:
        window = 0, 0, sample.width, sample.height
        edges = chips.compute_even_edges(window, chip_size.version1_pixels)
    else:
        edges = _compute_map_edges(sample, signature, chip_size)
    return list(map(chips.mask_outside_core, chips.cut_at_edges(sample, *edges)))


def _compute_map_edges(
    sample: Sample, signature: ImageSignature, chip_size: ChipSize
) -> list[list[int]]:
    spacing = get_grid_spacing(sample, signature, chip_size)
    matrix = signature.georeference.matrix if signature.georeference else np.eye(2, 3)
    edges = []
    for axis in (0, 1):
        pixel_size = math.copysign(np.linalg.norm(matrix[:, axis]), matrix[axis, axis])
        step, offset = abs(spacing / pixel_size), -matrix[axis, 2] / pixel_size
        start, stop = sample.core[axis::2]
        first, last = start + MIN_EDGE_CHIP_FRACTION * step, stop - MIN_EDGE_CHIP_FRACTION * step
        lines = np.arange(first + (offset - first) % step, last, step)
        edges.append([start, *lines.round().astype(int).tolist(), stop])
    return edges


def mask_shared_ground(
    samples: Sequence[Sample], splits: Mapping[str, Sequence[str]]
) -> list[Sample]:
    """Black out, in each chip, the ground that a later split shows in another image.

    Objects that touch that ground are removed from the chip.
    """
    signatures = compute_signatures(samples)
    if len(signatures) < 2:
        return list(samples)
    codes = {image_id: code for code, name in enumerate(SPLITS) for image_id in splits[name]}
    sample_codes = np.array([codes.get(sample.id, -1) for sample in samples])
    paths = np.unique([str(sample.path) for sample in samples], return_inverse=True)[1]
    footprints = [get_footprint(s, signatures[s.path], s.window) for s in samples]
    overlaps = find_overlaps(footprints, min_fraction=0)
    first, second = overlaps.pairs.T
    is_conflict = (sample_codes[first] < sample_codes[second]) & (paths[first] != paths[second])
    conflicts = np.column_stack([first, np.arange(len(first))])[is_conflict]
    masked = []
    for sample, pair_indices in zip(samples, group_pairs(conflicts, len(samples)), strict=True):
        for pair_index in pair_indices:
            other = samples[second[pair_index]]
            visible = _get_visible_boxes(sample, other, signatures, overlaps.is_copy[pair_index])
            for box in visible[boxes.compute_intersection(visible, np.array(sample.window)) > 0]:
                touches = boxes.compute_intersection(sample.boxes, box) > 0
                sample = chips.mask_boxes(chips.mask_objects(sample, touches), box)
        masked.append(sample)
    return masked


def _get_visible_boxes(
    sample: Sample, other: Sample, signatures: Mapping[Path, ImageSignature], is_copy: bool
) -> Array:
    """Return the core of `other` and its objects that leave it, in the pixels of `sample`."""
    leaves_core = (boxes.clip_boxes(other.boxes, other.core) != other.boxes).any(axis=1)
    corners = boxes.get_box_corners(np.vstack([other.core, other.boxes[leaves_core]]))
    source, target = (signatures[chip.path].georeference for chip in (other, sample))
    if source and target and not is_copy:
        corners = target.to_pixels(source.to_map(corners), source.crs)
    else:
        corners = corners * (sample.width / other.width, sample.height / other.height)
    return boxes.get_bounding_boxes(corners).round(2)


def _round_to_power_of_two(value: float) -> float:
    return float(2.0 ** round(math.log2(value)))
