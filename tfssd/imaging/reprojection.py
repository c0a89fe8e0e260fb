"""Reprojection of polygons between a raster's pixels and a layer's CRS.

An edge is straight in the CRS in which it was drawn, so long edges are densified first.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import shapely

from tfssd.errors import UserError
from tfssd.imaging.crs import get_x_period, is_same_crs, unwrap_points
from tfssd.imaging.georeference import Georeference
from tfssd.structures.boxes import get_bounding_boxes
from tfssd.utils.types import Array

FOOTPRINT_GRID_SIZE = 17
FOOTPRINT_MARGIN = 0.25  # relative to the footprint's size
SEGMENTS_PER_FOOTPRINT = 256
SEGMENTS_PER_POLYGON = 1024
MAX_OUTPUT_SEGMENT_PIXELS = 256
MIN_CROSSING_DEGREES = 300  # a longer edge is taken to cross the antimeridian


def project_to_pixels(polygons: Array, crs: str, georeference: Georeference) -> Array:
    """Convert polygons in `crs` to pixels. Those far from the raster become empty.

    Distant parts are clipped first, because they can be outside the domain of the raster's CRS.
    """
    footprint = _compute_footprint(georeference, crs)
    if footprint is None:
        segment_lengths = shapely.length(polygons) / SEGMENTS_PER_POLYGON
    else:
        polygons = _clip_polygons(polygons, footprint, get_x_period(crs))
        segment_lengths = (footprint[2:] - footprint[:2]).max() / SEGMENTS_PER_FOOTPRINT
    if not _is_affine(georeference, crs):
        polygons = shapely.segmentize(polygons, np.maximum(segment_lengths, 1e-9))
    return shapely.transform(polygons, lambda points: georeference.to_pixels(points, crs))


def project_to_map(polygons: Array, georeference: Georeference, crs: str) -> Array:
    """Convert polygons in pixels to `crs`. One that crosses the antimeridian extends past it."""
    if not _is_affine(georeference, crs):
        polygons = shapely.segmentize(polygons, MAX_OUTPUT_SEGMENT_PIXELS)
    pixels, polygon_indices = shapely.get_coordinates(polygons, return_index=True)
    points = georeference.to_map(pixels, crs)
    first_x = points[np.searchsorted(polygon_indices, polygon_indices), 0]
    return shapely.set_coordinates(polygons.copy(), unwrap_points(points, first_x, crs))


def unwrap_polygons(polygons: Array) -> Array:
    """Make longitudes continuous in polygons that are drawn from, say, 179° to -179°."""
    west, south, east, north = shapely.bounds(polygons).T
    polygons = polygons.copy()
    # The latitude limit excludes a polygon that covers the globe, which has such edges too.
    for index in np.flatnonzero((east - west > MIN_CROSSING_DEGREES) & (north - south < 90)):
        rings = shapely.get_rings(shapely.get_parts(polygons[index]))
        steps = np.concatenate([np.diff(shapely.get_coordinates(ring)[:, 0]) for ring in rings])
        if ((abs(steps) > MIN_CROSSING_DEGREES) & (abs(steps) < 360)).any():
            points = shapely.get_coordinates(polygons[index])
            points[points[:, 0] < (west[index] + east[index]) / 2, 0] += 360
            polygons[index] = shapely.set_coordinates(polygons[index], points)
    return polygons


def split_at_antimeridian(polygons: Array) -> Array:
    """Bring longitudes into -180 to 180, cutting the polygons that cross, as RFC 7946 asks."""
    return _clip_polygons(polygons, np.array([-180, -90, 180, 90]), 360)


def _is_affine(georeference: Georeference, crs: str) -> bool:
    return georeference.control_points is None and is_same_crs(crs, georeference.crs)


def _compute_footprint(georeference: Georeference, crs: str) -> Array | None:
    """Return the raster's padded bounds in `crs`, or None if it exceeds that CRS's domain."""
    size = georeference.width, georeference.height
    grid = np.meshgrid(*(np.linspace(0, length, FOOTPRINT_GRID_SIZE) for length in size))
    try:
        points = georeference.to_map(np.stack(grid, axis=-1).reshape(-1, 2), crs)
    except UserError:
        return None
    if not is_same_crs(crs, georeference.crs):
        points = unwrap_points(points, points[len(points) // 2, 0], crs)
    bounds = get_bounding_boxes(points)
    margin = FOOTPRINT_MARGIN * (bounds[2:] - bounds[:2])
    if (x_period := get_x_period(crs)) and not is_same_crs(crs, georeference.crs):
        # Around a pole, more than one full turn would make a polygon overlap itself.
        margin[0] = min(margin[0], (x_period - (bounds[2] - bounds[0])) / 2)
    return bounds + np.concatenate([-margin, margin])


def _clip_polygons(polygons: Array, bounds: Array, x_period: float | None) -> Array:
    """Intersect `polygons` with `bounds`, on a plane that repeats every `x_period`."""
    clipped = np.full(len(polygons), shapely.Polygon())
    polygon_bounds, box = shapely.bounds(polygons), shapely.box(*bounds)
    pieces = defaultdict(list)
    for x_offset in (0, -x_period, x_period) if x_period else (0,):
        lower, upper = np.split(polygon_bounds + (x_offset, 0) * 2, 2, axis=1)
        is_inside = ((lower >= bounds[:2]) & (upper <= bounds[2:])).all(axis=1)
        indices = np.flatnonzero(((upper > bounds[:2]) & (lower < bounds[2:])).all(axis=1))
        shifted = shapely.transform(polygons[indices], lambda xy, dx=x_offset: np.add(xy, (dx, 0)))
        for index, polygon in zip(indices, shifted, strict=True):
            if not is_inside[index]:
                polygon = _repair_polygon(_repair_polygon(polygon).intersection(box))
            pieces[index].append(polygon)
    for index, parts in pieces.items():
        # The union rejoins a polygon that was cut at the antimeridian.
        is_split = len(parts) > 1
        clipped[index] = shapely.union_all(_repair_polygon(parts)) if is_split else parts[0]
    return clipped


def _repair_polygon(geometry: Any) -> Any:
    """Return a valid geometry, without the lines and points that an intersection can leave."""
    return shapely.buffer(shapely.make_valid(geometry), 0)
