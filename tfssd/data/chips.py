"""Cutting an image into chips, each object whole in exactly one, and reading a chip's pixels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from tfssd.imaging.loader import open_image
from tfssd.imaging.source import ImageSource
from tfssd.structures import boxes
from tfssd.structures.box_pairs import find_intersecting_pairs, group_pairs
from tfssd.structures.boxes import Window
from tfssd.structures.dataset import Chip, Sample
from tfssd.utils.types import Array

MAX_CHIP_SIZE = 1024  # pixels per side, unless the objects are very large
MAX_UNCUT_SIZE = 2048  # a longer image is trained on in chips
MIN_CHIP_TO_OBJECT_RATIO = 3


def split_into_chips(sample: Sample, chip_size: int) -> list[Sample]:
    """Cut `sample` into equal chips whose cores are at most `chip_size` pixels per side."""
    return cut_at_edges(sample, *compute_even_edges(sample.core, chip_size))


def compute_even_edges(window: Window, chip_size: float) -> list[list[int]]:
    """Return the x edges and y edges that divide `window` into equal cells up to `chip_size`."""
    edges = []
    for start, stop in (window[0::2], window[1::2]):
        count = math.ceil((stop - start) / chip_size)
        edges.append([start + (stop - start) * index // count for index in range(count + 1)])
    return edges


def cut_at_edges(sample: Sample, x_edges: Sequence[int], y_edges: Sequence[int]) -> list[Sample]:
    """Cut `sample` along a grid. Cells outside its labelled area are omitted."""
    area = sample.chip.area if sample.chip else None
    cells = [
        (left, top, right, bottom)
        for (top, bottom), (left, right) in product(pairwise(y_edges), pairwise(x_edges))
    ]
    centers = boxes.get_box_centers(sample.boxes)
    columns = np.searchsorted(x_edges[1:-1], centers[:, 0], "right")
    owners = np.searchsorted(y_edges[1:-1], centers[:, 1], "right") * (len(x_edges) - 1) + columns
    objects_by_cell = group_pairs(np.column_stack([owners, np.arange(len(owners))]), len(cells))
    chips, cell_indices = [], []
    for index, (cell, object_indices) in enumerate(zip(cells, objects_by_cell, strict=True)):
        if core := area.get_bounds(cell) if area else cell:
            chip = sample.select_objects(object_indices)
            geometry = Chip(core, get_chip_window(core, chip.boxes), np.zeros((0, 4)), area)
            chips.append(replace(chip, id=f"{sample.id}#{cell[0]},{cell[1]}", chip=geometry))
            cell_indices.append(index)

    obstacles = np.vstack([sample.boxes, sample.chip.masked_boxes]) if sample.chip else sample.boxes
    owners = np.pad(owners, (0, len(obstacles) - len(owners)), constant_values=-1)
    pairs = find_intersecting_pairs(np.array([chip.window for chip in chips]), obstacles)
    pairs = pairs[np.array(cell_indices, int)[pairs[:, 0]] != owners[pairs[:, 1]]]
    return [
        mask_boxes(chip, obstacles[indices])
        for chip, indices in zip(chips, group_pairs(pairs, len(chips)), strict=True)
    ]


def get_chip_window(core: Window, object_boxes: Array) -> Window:
    """Return the smallest window that contains `core` and `object_boxes`."""
    bounds = boxes.get_bounding_boxes(np.vstack([core, object_boxes]).reshape(-1, 2))
    left, top, right, bottom = bounds.tolist()
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def mask_boxes(sample: Sample, xyxy: Array) -> Sample:
    """Return `sample` with the [N, 4] boxes `xyxy` blacked out, except in its own objects."""
    chip = sample.chip or Chip(sample.window, sample.window, np.zeros((0, 4)))
    return replace(sample, chip=replace(chip, masked_boxes=np.vstack([chip.masked_boxes, xyxy])))


def mask_outside_core(sample: Sample) -> Sample:
    """Black out the margin between a chip's core and its window, which its neighbors own."""
    strips = np.tile(sample.window, (4, 1))  # left, top, right and bottom
    strips[range(4), [2, 3, 0, 1]] = sample.core
    return mask_boxes(sample, strips[boxes.compute_areas(strips) > 0])


def mask_objects(sample: Sample, is_masked: Array) -> Sample:
    """Remove the objects that `is_masked` selects, and black them out."""
    if not is_masked.any():
        return sample
    return mask_boxes(sample.select_objects(~is_masked), sample.boxes[is_masked])


def split_large_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Cut large images into chips, which are quick to read and keep their objects' size."""
    chips = []
    for sample in samples:
        if boxes.get_box_sizes(np.array(sample.core)).max() <= MAX_UNCUT_SIZE:
            chips.append(sample)
            continue
        longest_side = boxes.get_box_sizes(sample.boxes).max(initial=0)
        chip_size = max(MAX_CHIP_SIZE, round(MIN_CHIP_TO_OBJECT_RATIO * longest_side))
        chips += split_into_chips(sample, chip_size)
    return chips


class ChipImageSource(ImageSource):
    """A chip's window of an image, with the pixels that it does not own blacked out."""

    def __init__(self, source: ImageSource, sample: Sample) -> None:
        assert sample.chip
        self.name, (self.width, self.height) = source.name, sample.size
        self._source, self._chip, self._own_boxes = source, sample.chip, sample.boxes
        self._origin = np.array(sample.window[:2] * 2)

    @property
    def resolution(self) -> tuple[float, float] | None:
        return self._source.resolution

    def read(self, window: Window, size: tuple[int, int]) -> Array:
        source_window = self._origin + window
        pixels = self._source.read(tuple(source_window.tolist()), size).copy()
        zoom = np.divide(size, boxes.get_box_sizes(source_window))
        is_masked = np.zeros(pixels.shape[:2], bool)
        if self._chip.area:
            x, y = (source_window[i] + (np.arange(size[i]) + 0.5) / zoom[i] for i in (0, 1))
            is_masked = ~self._chip.area.contains(x, y[:, None])
        for xyxy, value in ((self._chip.masked_boxes, True), (self._own_boxes, False)):
            xyxy = xyxy[boxes.compute_intersection(xyxy, source_window) > 0]
            scaled = (xyxy - np.tile(source_window[:2], 2)) * np.tile(zoom, 2)
            for left, top, right, bottom in scaled.round().clip(0).astype(int):
                is_masked[top:bottom, left:right] = value
        pixels[is_masked] = 0
        return pixels


def open_sample(
    sample: Sample, bands: tuple[int, ...] | None = None, source: ImageSource | None = None
) -> ImageSource:
    """Return the sample's window as an image. Pass `source` if its file is already open."""
    source = source or open_image(sample.path, bands)
    return ChipImageSource(source, sample) if sample.chip else source
