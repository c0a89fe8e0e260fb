"""An area of interest: polygons, and their mask over the pixels of each view."""

import os
import threading
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import shapely

from tfssd.errors import UserError, import_optional
from tfssd.imaging.crs import get_x_period
from tfssd.imaging.source import ImageSource
from tfssd.imaging.vector_layer import VectorLayer, read_vector_layer
from tfssd.inference.tiling import View
from tfssd.structures.boxes import get_box_centers, get_box_sizes
from tfssd.structures.detections import Detections
from tfssd.utils.logging import log
from tfssd.utils.types import Array


class Area:
    def __init__(self, area: Any) -> None:
        """`area` is a layer's path, a GeoDataFrame or GeoSeries, or Shapely polygons."""
        if isinstance(area, str | os.PathLike):
            self.layer = read_vector_layer(Path(area))
        else:
            crs = getattr(area, "crs", None)
            shapes = np.array(getattr(area, "geometry", area), object).reshape(-1)
            if not len(shapes) or not all(map(_is_polygon, shapes)):
                raise UserError(f"area must be a path or Shapely polygons, not {str(area)[:80]}")
            self.layer = VectorLayer(Path("area"), crs.to_wkt() if crs else "", shapes, {})
        self._lock = threading.Lock()
        self._shapes: WeakKeyDictionary[ImageSource, tuple[Array, Any]] = WeakKeyDictionary()

    def get_shapes(self, source: ImageSource) -> Array:
        """Return each polygon in the pixels of `source`."""
        return self._get_shapes_and_union(source)[0]

    def get_outlines(self, source: ImageSource) -> list[Array]:
        """Return the [N, 2] points of each polygon's rings, in the pixels of `source`."""
        parts = shapely.get_parts(shapely.get_parts(self.get_shapes(source)))
        return list(map(shapely.get_coordinates, shapely.get_rings(parts)))

    def get_bounds(self, source: ImageSource, view: View) -> Array | None:
        """Return the xyxy bounds of the area's part in `view`, or None if it has none."""
        part = self._get_shapes_and_union(source)[1].intersection(shapely.box(*view.window))
        return None if part.is_empty else np.array(part.bounds)

    def select_detections(self, source: ImageSource, detections: Detections) -> Detections:
        """Return the detections whose center is in the area."""
        union = self._get_shapes_and_union(source)[1]
        return detections[shapely.intersects_xy(union, get_box_centers(detections.boxes))]

    def compute_mask(self, source: ImageSource, view: View) -> Array:
        """Return which of the view's pixels touch the area."""
        if self.get_bounds(source, view) is None:
            return np.zeros(view.size[::-1], bool)
        scale_x, scale_y = get_box_sizes(np.array(view.window)) / view.size
        view_to_source = import_optional("rasterio", "maps").Affine(
            scale_x, 0, view.window[0], 0, scale_y, view.window[1]
        )
        union = self._get_shapes_and_union(source)[1]
        with self._lock:  # rasterio suppresses a warning here in a way that is not thread-safe
            return import_optional("rasterio.features", "maps").geometry_mask(
                [union], view.size[::-1], view_to_source, all_touched=True, invert=True
            )

    def _get_shapes_and_union(self, source: ImageSource) -> tuple[Array, Any]:
        if source not in self._shapes:
            shapes = shapely.make_valid(self._project_to_pixels(source))
            union = shapely.union_all(shapes)
            if not union.intersects(shapely.box(*source.window)):
                self._report_no_overlap(source)
            self._shapes[source] = shapes, union
        return self._shapes[source]

    def _project_to_pixels(self, source: ImageSource) -> Array:
        layer, georeference = self.layer, source.georeference
        if georeference:  # polygons without a CRS are in the image's
            crs = layer.crs or georeference.crs
            return VectorLayer(layer.path, crs, layer.shapes, {}).project_to_pixels(georeference)
        if layer.crs:
            raise UserError(f"{source.name} has no georeferencing, so --area cannot apply to it")
        return layer.shapes

    def _report_no_overlap(self, source: ImageSource) -> None:
        is_projected = source.georeference and get_x_period(source.georeference.crs) != 360
        extent = np.abs(shapely.total_bounds(self.layer.shapes)).max()
        if not self.layer.crs and is_projected and extent <= max(360, source.width, source.height):
            raise UserError(
                f"area seems to be in degrees or pixels, but a Shapely geometry must be in the CRS "
                f"of {source.name}: give a GeoSeries that has its own CRS"
            )
        log.warning("%s lies outside %s", source.name, self.layer.path)


def _is_polygon(shape: object) -> bool:
    return isinstance(shape, shapely.Polygon | shapely.MultiPolygon) and not shape.is_empty
