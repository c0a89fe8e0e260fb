"""The mapping between a raster's pixels and map coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfssd.errors import UserError, import_optional
from tfssd.imaging.crs import (
    WGS84,
    convert_to_geocentric,
    is_same_crs,
    reproject_points,
    unwrap_points,
)
from tfssd.utils.types import Array

MAX_AFFINE_RESIDUAL = 0.01  # pixels; control points that fit this well define an affine transform
MIN_POLYNOMIAL_POINTS = 6
INVERSE_ITERATIONS = 8


@dataclass(frozen=True, eq=False)
class Georeference:
    matrix: Array  # 2×3, from pixel corners to map coordinates; approximate with control_points
    crs: str
    width: int
    height: int
    control_points: Array | None = None  # [N, 4]: column, row, x, y

    @classmethod
    def from_control_points(
        cls, points: Array, crs: str, width: int, height: int
    ) -> "Georeference | None":
        """Fit [N, 4] ground control points as gdalwarp does. Return None if they are collinear."""
        pixels, coordinates = points[:, :2], unwrap_points(points[:, 2:], points[0, 2], crs)
        design = np.column_stack([pixels, np.ones(len(points))])
        solution, _, rank, _ = np.linalg.lstsq(design, coordinates)
        if rank < 3 or np.linalg.matrix_rank(coordinates - coordinates[0]) < 2:
            return None
        affine = cls(solution.T, crs, width, height)
        residual = np.abs(affine.to_pixels(coordinates, crs) - pixels).max()
        if len(points) < MIN_POLYNOMIAL_POINTS or residual <= MAX_AFFINE_RESIDUAL:
            return affine
        return replace(affine, control_points=np.hstack([pixels, coordinates]))

    def transform_pixel_grid(self, matrix: Array, size: tuple[int, int]) -> "Georeference":
        """Return the georeferencing of this image after the 2×3 affine map `matrix`."""
        control_points = self.control_points
        if control_points is not None:
            pixels = _apply_affine(matrix, control_points[:, :2])
            control_points = np.hstack([pixels, control_points[:, 2:]])
        inverse = np.linalg.inv(np.vstack([matrix, (0, 0, 1)]))
        return Georeference(self.matrix @ inverse, self.crs, *size, control_points)

    def to_map(self, pixels: Array, crs: str | None = None) -> Array:
        """Convert [..., 2] pixel positions to `crs`, by default the raster's."""
        if self.control_points is None:
            points = _apply_affine(self.matrix, pixels)
        else:
            points = self._apply_polynomial(pixels)
        return reproject_points(points, self.crs, crs or self.crs)

    def to_pixels(self, points: Array, crs: str) -> Array:
        """Convert [..., 2] coordinates in `crs` to pixel positions."""
        if not is_same_crs(crs, self.crs):
            center_x = self.matrix[0] @ (self.width / 2, self.height / 2, 1)
            points = unwrap_points(reproject_points(points, crs, self.crs), center_x, self.crs)
        inverse = np.linalg.inv(self.matrix[:, :2]).T
        pixels = (points - self.matrix[:, 2]) @ inverse
        if self.control_points is not None:
            # GDAL's inverse is a separate fit, so a box would move in a round trip through a layer.
            for _ in range(INVERSE_ITERATIONS):
                pixels += (points - self._apply_polynomial(pixels)) @ inverse
        return pixels

    def _apply_polynomial(self, pixels: Array) -> Array:
        assert self.control_points is not None
        if not pixels.size:
            return pixels
        control = import_optional("rasterio.control", "maps")
        transform = import_optional("rasterio.transform", "maps")
        points = [
            control.GroundControlPoint(row, column, x, y)
            for column, row, x, y in self.control_points.tolist()
        ]
        columns, rows = pixels.reshape(-1, 2).T
        try:
            with transform.GCPTransformer(points) as transformer:
                return np.transpose(transformer.xy(rows, columns, offset="ul")).reshape(
                    pixels.shape
                )
        except Exception as error:  # GDAL's error classes are private
            raise UserError("its ground control points define no transform: add more") from error

    def measure_distances(self, starts: Array, ends: Array) -> Array:
        """Return the ground distances in meters between [N, 2] pixel positions."""
        if not len(starts):
            return np.zeros(0)
        lon_lat = self.to_map(np.concatenate([starts, ends]).astype(float), WGS84)
        start_points, end_points = np.split(convert_to_geocentric(lon_lat), 2)
        return np.linalg.norm(start_points - end_points, axis=1)

    def measure_azimuths(self, starts: Array, ends: Array) -> Array:
        """Return the directions between [N, 2] pixel positions, in degrees from true north."""
        if not len(starts):
            return np.zeros(0)
        lon_lat = self.to_map(np.concatenate([starts, ends]).astype(float), WGS84)
        start_points, end_points = np.split(convert_to_geocentric(lon_lat), 2)
        (x, y, z), (lon, lat) = (end_points - start_points).T, np.radians(lon_lat[: len(starts)]).T
        east = y * np.cos(lon) - x * np.sin(lon)
        north = z * np.cos(lat) - (x * np.cos(lon) + y * np.sin(lon)) * np.sin(lat)
        return np.asarray(np.degrees(np.arctan2(east, north)))

    @cached_property
    def resolution(self) -> tuple[float, float] | None:
        """Meters per pixel in x and y at the center. None if the CRS is not tied to the Earth."""
        center = np.tile((self.width / 2, self.height / 2), (2, 1))
        try:
            x_resolution, y_resolution = self.measure_distances(center, center + np.eye(2))
        except UserError:
            return None
        return float(x_resolution), float(y_resolution)


def _apply_affine(matrix: Array, points: Array) -> Array:
    return points @ matrix[:, :2].T + matrix[:, 2]
