"""The labelled part of an image: named by a vector layer, or inferred from the boxes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from tfssd.data.chips import MAX_UNCUT_SIZE, get_chip_window, mask_objects, split_large_samples
from tfssd.errors import UserError, import_optional
from tfssd.imaging.loader import open_image
from tfssd.imaging.vector_layer import VectorLayer, read_vector_layer
from tfssd.structures import boxes
from tfssd.structures.dataset import AreaMask, Chip, Sample
from tfssd.utils.logging import log

MAX_MASK_SIZE = 4096  # cells per side
MIN_INFERRED_CELL_SIZE = 8
# A gap is a square with no box. This many nearest-neighbor distances per side would hold 8
# uniformly scattered objects on average, so that a labelled image seldom has one.
GAP_TO_SPACING_RATIO = 6
MIN_GAP_FRACTION = 0.2  # of the image's longer side
GAP_SIZE_RANGE = (320, 2048)  # pixels
MARGIN_RANGE = (32, 512)  # pixels of a gap's border that remain background
MIN_UNLABELLED_FRACTION = 0.25  # an image with less than this in gaps is fully labelled


def prepare_training_samples(samples: Sequence[Sample], *, infer_area: bool = True) -> list[Sample]:
    """Return chips in which every box is an object and every other visible pixel is background."""
    if infer_area:
        samples = exclude_unlabelled_ground(samples)
    return split_large_samples([mask_objects(sample, sample.crowd) for sample in samples])


def restrict_to_layer(samples: Sequence[Sample], path: Path) -> list[Sample]:
    """Restrict `samples` to the polygons of a vector layer. Images outside them are omitted."""
    layer = read_vector_layer(path)
    areas = (_rasterize_layer(layer, sample) for sample in samples)
    restricted = [
        _restrict(sample, area) for sample, area in zip(samples, areas, strict=True) if area
    ]
    if not restricted:
        raise UserError(f"The area {path} covers no labelled image: check the CRS of both")
    return restricted


def exclude_unlabelled_ground(
    samples: Sequence[Sample], min_image_size: int = MAX_UNCUT_SIZE + 1
) -> list[Sample]:
    """Restrict each whole image of `min_image_size` or longer to the ground around its boxes."""
    restricted, changed_ids = [], []
    for sample in samples:
        is_eligible = not sample.chip and len(sample.boxes) and max(sample.size) >= min_image_size
        area = _infer_area(sample) if is_eligible else None
        restricted.append(_restrict(sample, area) if area else sample)
        if area:
            changed_ids.append(sample.id)
    if changed_ids:
        log.warning(
            "large regions with no box are left out as unlabelled in %d image(s), such as %s: "
            "name the labelled ground with --area to override this",
            len(changed_ids),
            changed_ids[0],
        )
    return restricted


def _restrict(sample: Sample, area: AreaMask) -> Sample:
    core = area.get_bounds(sample.window)
    assert core
    is_inside = area.contains(*boxes.get_box_centers(sample.boxes).T)
    chip = Chip(core, get_chip_window(core, sample.boxes[is_inside]), np.zeros((0, 4)), area)
    return mask_objects(replace(sample, chip=chip), ~is_inside)


def _rasterize_layer(layer: VectorLayer, sample: Sample) -> AreaMask | None:
    import shapely

    rasterio = import_optional("rasterio", "maps")
    georeference = open_image(sample.path).georeference
    if not georeference:
        raise UserError(f"{sample.path} has no georeferencing, so area={layer.path} cannot apply")
    polygons = shapely.make_valid(layer.project_to_pixels(georeference))
    shape = shapely.union_all(shapely.intersection(polygons, shapely.box(*sample.window)))
    if not shape.area:
        return None
    left, top, right, bottom = map(round, shape.bounds)
    cell_size = max(1, math.ceil(max(right - left, bottom - top) / MAX_MASK_SIZE))
    grid_shape = [max(1, math.ceil(length / cell_size)) for length in (bottom - top, right - left)]
    transform = rasterio.Affine(cell_size, 0, left, 0, cell_size, top)
    features = import_optional("rasterio.features", "maps")
    cells = features.geometry_mask([shape], grid_shape, transform, invert=True)
    if (left, top, right, bottom) == sample.window and cells.all():
        return AreaMask(np.ones((1, 1), bool), max(sample.size))  # one cell, to save memory
    return AreaMask(cells, cell_size, (left, top)) if cells.any() else None


def _infer_area(sample: Sample) -> AreaMask | None:
    """Return the image without its gaps, or None if it counts as fully labelled."""
    centers = np.unique(boxes.get_box_centers(sample.boxes), axis=0)
    spacing = np.median(KDTree(centers).query(centers, k=2)[0][:, 1])  # infinite for one object
    gap_size = max(GAP_TO_SPACING_RATIO * spacing, MIN_GAP_FRACTION * max(sample.size))
    cell_size = max(MIN_INFERRED_CELL_SIZE, math.ceil(max(sample.size) / MAX_MASK_SIZE))
    is_occupied = np.zeros([math.ceil(length / cell_size) for length in sample.size[::-1]], bool)
    for left, top, right, bottom in (sample.boxes // cell_size).astype(int):
        is_occupied[top : bottom + 1, left : right + 1] = True

    # A morphological closing, by a square that must fit inside the image. Odd sizes are centered.
    gap_cells = np.minimum(np.clip(gap_size, *GAP_SIZE_RANGE) // cell_size, is_occupied.shape)
    kernel_size = ((gap_cells.astype(int) - 1) | 1).tolist()
    is_blocked = ndimage.maximum_filter(is_occupied, kernel_size, mode="constant", cval=True)
    is_labelled = ndimage.minimum_filter(is_blocked, kernel_size, mode="constant", cval=True)
    margin_cells = int(np.clip(spacing, *MARGIN_RANGE) // cell_size)
    is_labelled = ndimage.maximum_filter(is_labelled, 2 * margin_cells + 1)
    if 1 - is_labelled.mean() < MIN_UNLABELLED_FRACTION:
        return None
    return AreaMask(is_labelled, cell_size)
