"""Coordinate transformations. Points are [..., 2], easting or longitude first."""

from functools import lru_cache
from typing import Any

import numpy as np

from tfssd.errors import UserError, import_optional
from tfssd.utils.types import Array

WGS84 = "EPSG:4326"
GEOCENTRIC = "EPSG:4978"
CYLINDRICAL_PROJECTIONS = ("merc", "webmerc", "eqc", "cea")
CRS_MISMATCH_MESSAGE = "its coordinates do not fit its CRS: assign the right CRS"


@lru_cache(256)
def parse_crs(crs: str) -> Any:
    return import_optional("rasterio", "maps").CRS.from_user_input(crs)


@lru_cache(256)
def is_same_crs(first: str, second: str) -> bool:
    return first == second or bool(parse_crs(first) == parse_crs(second))


def reproject_points(points: Array, source_crs: str, target_crs: str) -> Array:
    if not points.size or is_same_crs(source_crs, target_crs):
        return points
    return _transform_axes(points.reshape(-1, 2).T, source_crs, target_crs).reshape(points.shape)


def convert_to_geocentric(lon_lat: Array) -> Array:
    """Convert [N, 2] WGS 84 degrees to [N, 3] meters from the Earth's center."""
    return _transform_axes(np.vstack([lon_lat.T, np.zeros(len(lon_lat))]), WGS84, GEOCENTRIC)


def _transform_axes(axes: Array, source_crs: str, target_crs: str) -> Array:
    warp = import_optional("rasterio.warp", "maps")
    try:
        points = np.transpose(warp.transform(source_crs, target_crs, *axes))
    except Exception as error:  # GDAL's error classes are private
        raise UserError(CRS_MISMATCH_MESSAGE) from error
    if not np.isfinite(points).all():  # GDAL stops raising after repeated failures
        raise UserError(CRS_MISMATCH_MESSAGE)
    return points


@lru_cache(256)
def get_x_period(crs: str) -> float | None:
    """Return the change in x for 360° of longitude, in a CRS where that is constant."""
    if parse_crs(crs).is_geographic:
        return float(round(2 * np.pi / parse_crs(crs).units_factor[1], 6))
    if parse_crs(crs).to_dict().get("proj") not in CYLINDRICAL_PROJECTIONS:
        return None
    try:
        x = reproject_points(np.array([[0.0, 0], [1, 0], [2, 0]]), WGS84, crs)[:, 0]
    except UserError:  # not a CRS of the Earth
        return None
    return float(360 * np.abs(np.diff(x)).min())  # at most one step crosses the antimeridian


def unwrap_points(points: Array, reference_x: Array | float, crs: str) -> Array:
    """Shift `points` by multiples of 360° of longitude to lie closest to `reference_x`."""
    period = get_x_period(crs)
    if period is None:
        return points
    unwrapped = points.astype(float)
    unwrapped[..., 0] -= period * np.round((points[..., 0] - reference_x) / period)
    return unwrapped
