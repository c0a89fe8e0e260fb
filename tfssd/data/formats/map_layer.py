"""Polygon layers drawn in a GIS, as labels for georeferenced rasters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.fields import normalize_field_name, select_class_field
from tfssd.data.formats.parsing import (
    ImageRecord,
    make_polygon_annotation,
    parse_bool,
    parse_class_name,
)
from tfssd.errors import UserError
from tfssd.imaging.loader import open_image
from tfssd.imaging.vector_layer import VectorLayer, read_vector_layer
from tfssd.utils.types import Array

LAYER_SUFFIXES = (".gpkg", ".geojson", ".shp")
# In pixels. A feature that ends on the border between two rasters labels only one of them.
BORDER_TOLERANCE = 0.5


def read_layers(files: Sequence[Path], context: ParseContext) -> None:
    if context.layer_name is not None:
        # Only a GeoPackage holds several layers. The other formats name theirs after the file.
        named_files = [file for file in files if file.stem == context.layer_name]
        files = named_files or [file for file in files if file.suffix.lower() == ".gpkg"] or files
    for file in files:
        with context.collect_errors():
            try:
                layer = read_vector_layer(file, context.layer_name)
            except UnicodeDecodeError as error:
                raise UserError(f"{file} has text that is not UTF-8: save it as UTF-8") from error
            _read_layer(layer, context)


def _read_layer(layer: VectorLayer, context: ParseContext) -> None:
    import shapely

    fields = {normalize_field_name(name): values.tolist() for name, values in layer.fields.items()}
    names = _get_class_names(layer, fields, context)
    difficult = [
        parse_bool(value, f"{layer.path} feature {number}: difficult")
        for number, value in enumerate(fields.get("difficult", [0] * len(names)), 1)
    ]
    feature_indices, is_explicit = _assign_features(layer, fields, context)
    is_located = np.zeros(len(names), bool)
    for raster, indices in feature_indices.items():
        source = open_image(raster)
        if not source.georeference:
            if is_explicit or len(feature_indices) == 1:
                raise UserError(
                    f"{raster} has no georeferencing, so {layer.path} cannot label it: assign a CRS"
                )
            continue
        shapes = replace(layer, shapes=layer.shapes[indices]).project_to_pixels(source.georeference)
        # The parts of a multipolygon may be one object or many; one box around all is neither.
        parts, owners = shapely.get_parts(shapes, return_index=True)
        extent = shapely.box(*source.window)
        if len(indices) and not shapely.intersects(parts, extent.buffer(-BORDER_TOLERANCE)).any():
            continue  # the raster is unlabelled, which is not the same as background
        is_inside = shapely.intersects(parts, extent)
        owners = indices[owners[is_inside]]
        is_located[owners] = True
        objects = [
            make_polygon_annotation(
                names[owner], shapely.get_coordinates(part).round(3).tolist(), difficult[owner]
            )
            for owner, part in zip(owners, parts[is_inside], strict=True)
        ]
        if objects or is_explicit:
            context.records.append(ImageRecord(source=layer.path, image=raster, objects=objects))
    if len(is_located) and not is_located.any():
        raise UserError(
            f"no feature of {layer.path} lies on {next(iter(feature_indices))}: "
            "check the CRS of both"
        )
    for index in np.flatnonzero(~is_located):
        context.add_warning(
            "dropped box", f"{layer.path} feature {index + 1} is outside the raster: dropped"
        )
    for index in np.flatnonzero(shapely.get_num_geometries(layer.shapes) > 1):
        context.add_warning(
            "split feature", f"{layer.path} feature {index + 1}: each part became a box"
        )


def _assign_features(
    layer: VectorLayer, fields: dict[str, list[object]], context: ParseContext
) -> tuple[dict[Path, Array], bool]:
    """Return the indices of each raster's candidate features, and whether the layer names it."""
    all_indices = np.arange(len(layer.shapes))
    if any(paths := fields.get("image_path", [])):
        rasters: dict[str, Path] = {}
        indices = defaultdict(list)
        for index, path in enumerate(paths):
            if str(path) not in rasters:
                rasters[str(path)] = context.resolve_image_path(layer.path, path)
            indices[rasters[str(path)]].append(index)
        return {raster: np.array(values) for raster, values in indices.items()}, True
    if raster := context.lookup.find_image(layer.path):
        return {raster: all_indices}, True
    if not context.images:
        raise UserError(f"{layer.path} has no raster beside it: give DATA and --labels LAYER")
    return dict.fromkeys(context.images, all_indices), False


def _get_class_names(
    layer: VectorLayer, fields: dict[str, list[object]], context: ParseContext
) -> list[str]:
    if not len(layer.shapes):
        return []
    field = select_class_field(layer.path, fields, context)
    if field is None:
        return [layer.path.stem] * len(layer.shapes)
    return [
        parse_class_name(value, f"{layer.path} feature {number} has no {field}: the value")
        for number, value in enumerate(fields[field], 1)
    ]
