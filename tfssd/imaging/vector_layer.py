"""Polygon layers drawn in a GIS."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfssd.errors import UserError, format_error, import_optional
from tfssd.imaging.crs import CRS_MISMATCH_MESSAGE, get_x_period
from tfssd.imaging.georeference import Georeference
from tfssd.imaging.paths import get_gdal_name, is_virtual_path
from tfssd.utils.file_io import read_json
from tfssd.utils.types import Array

MAX_LATITUDE = 91  # global layers overshoot the poles slightly


@dataclass(frozen=True)
class VectorLayer:
    path: Path
    crs: str
    shapes: Array  # of shapely polygons
    fields: dict[str, Array]  # by lower-case name

    def project_to_pixels(self, georeference: Georeference) -> Array:
        """Return each polygon in the raster's pixels, clipped to a margin around the raster."""
        from tfssd.imaging.reprojection import project_to_pixels

        try:
            return project_to_pixels(self.shapes, self.crs, georeference)
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from error


def read_vector_layer(path: Path, layer_name: str | None = None) -> VectorLayer:
    import shapely

    pyogrio = import_optional("pyogrio", "maps")
    if not (is_virtual_path(path) or path.is_file()):
        raise UserError(f"{path} does not exist")
    gdal_name = get_gdal_name(path)
    try:
        # QGIS keeps styles in a table with no geometry.
        layer_names = [name for name, geometry in pyogrio.list_layers(gdal_name) if geometry]
        if layer_name is not None:
            if layer_name not in layer_names:
                raise UserError(
                    f"{path} has no layer {layer_name!r}: choose from {', '.join(layer_names)}"
                )
            layer_names = [layer_name]
        if len(layer_names) != 1:
            raise UserError(
                f"{path} holds {len(layer_names)} layers ({', '.join(layer_names)}): export one "
                "to a file of its own, or select the labels' layer with --layer"
            )
        metadata, _, geometries, columns = pyogrio.raw.read(
            gdal_name, layer=layer_names[0], force_2d=True
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"{path} is not a readable map layer: {format_error(error)}") from error
    if not metadata["crs"]:
        raise UserError(f"{path} has no CRS: assign one")
    # GDAL silently skips a malformed GeoJSON feature.
    is_geojson = pyogrio.read_info(gdal_name, layer=layer_names[0])["driver"] == "GeoJSON"
    features = read_json(path).get("features", ()) if is_geojson and path.is_file() else ()
    if len(features) > len(geometries):
        raise UserError(f'{path} has features whose "type" is not "Feature": correct them')
    shapes = shapely.from_wkb(geometries, on_invalid="ignore")
    for index, shape in enumerate(shapes, 1):
        if shape is None or shape.is_empty or not shape.geom_type.endswith("Polygon"):
            problem = (
                "empty or broken" if shape is None or shape.is_empty else f"a {shape.geom_type}"
            )
            raise UserError(f"{path} feature {index} is {problem}: draw polygons")
    if len(shapes) and get_x_period(metadata["crs"]) == 360:
        from tfssd.imaging.reprojection import unwrap_polygons

        if np.abs(shapely.total_bounds(shapes)[1::2]).max() > MAX_LATITUDE:
            raise UserError(f"{path}: {CRS_MISMATCH_MESSAGE}")
        shapes = unwrap_polygons(shapes)
    fields = dict(zip(map(str.lower, metadata["fields"]), columns, strict=True))
    return VectorLayer(path, metadata["crs"], shapes, fields)
