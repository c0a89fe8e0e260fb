"""Detections as JSON, CSV, map layers and VOC files."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfssd.data.formats.parsing import Annotation
from tfssd.data.formats.voc import write_voc
from tfssd.errors import UserError
from tfssd.imaging.crs import WGS84, unwrap_points
from tfssd.imaging.georeference import Georeference
from tfssd.inference.layer_files import check_layer_output, is_geojson, write_layer
from tfssd.structures.boxes import clip_boxes, get_box_centers
from tfssd.structures.detections import Detections
from tfssd.utils.file_io import atomic_write, escape_surrogates, write_csv, write_json
from tfssd.utils.outputs import check_json_output, check_output_file, check_text_output
from tfssd.utils.types import Array

MAP_SUFFIXES = (".geojson", ".gpkg", ".shp")
BOX_COLUMNS = ("x1", "y1", "x2", "y2")
IMAGE_COLUMNS = ("image", "label", "score", *BOX_COLUMNS)
GROUND_COLUMNS = ("lon", "lat", "width_m", "height_m")
ROTATED_GROUND_COLUMNS = ("lon", "lat", "length_m", "width_m", "heading")
# Distinguishes these files from labels, which `tfssd convert` writes with the same structure.
VOC_MARKER = b"<!-- tfssd detect -->\n"


class ImageResult(NamedTuple):
    image: Path | str  # a str for a GDAL virtual path
    detections: Detections
    georeference: Georeference | None = None


def get_writer(path: Path) -> Callable[[Sequence[ImageResult], Path], None]:
    writers = {".json": _write_json, ".csv": _write_csv} | dict.fromkeys(MAP_SUFFIXES, _write_map)
    if path.suffix.lower() not in writers:
        raise UserError(f"{path} must end in {', '.join(writers)}")
    return writers[path.suffix.lower()]


def check_results_output(path: Path, *, overwrite: bool) -> None:
    """Raise UserError unless `path` is writable, and new or an earlier results file."""
    writer = get_writer(path)
    if writer is _write_json:
        check_json_output(path, "detections", ("image", "label", "score", "box"))
    elif writer is _write_csv:
        extras = (), GROUND_COLUMNS, ("polygon",), ("polygon", *ROTATED_GROUND_COLUMNS)
        headers = (",".join(IMAGE_COLUMNS + columns) for columns in extras)
        check_text_output(path, "detections", *(f"{header}\r\n" for header in headers))
    else:
        check_layer_output(path)
        _require_overwrite(path, overwrite)


def check_voc_output(path: Path, *, overwrite: bool) -> None:
    check_output_file(path, "VOC detections", lambda path: VOC_MARKER in path.read_bytes())
    _require_overwrite(path, overwrite)


def _require_overwrite(path: Path, overwrite: bool) -> None:
    """Protect the outputs that users correct by hand."""
    if not overwrite and path.exists() and path.stat().st_size:
        raise UserError(f"{path} exists: choose another path, or add --overwrite")


def require_georeference(georeference: Georeference | None, name: str, map_path: Path) -> None:
    if not georeference:
        raise UserError(
            f"{name} has no georeferencing (a CRS, and a transform or control points), "
            f"which {map_path} needs: write .json or .csv"
        )
    if is_geojson(map_path) and not georeference.resolution:
        raise UserError(
            f"the CRS of {name} does not convert to WGS 84, which {map_path} needs: write .gpkg"
        )


def build_json_rows(results: Sequence[ImageResult]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for image, detections, _ in results:
        for index, (name, score, box) in enumerate(detections):
            box = [round(coordinate, 2) for coordinate in box]
            rows.append({"image": str(image), "label": name, "score": round(score, 5), "box": box})
            if detections.polygons is not None:
                rows[-1]["polygon"] = detections.polygons[index].astype(float).round(2).tolist()
    return rows


def _write_json(results: Sequence[ImageResult], path: Path) -> None:
    write_json(path, build_json_rows(results), indent=None)


def _build_columns(result: ImageResult) -> dict[str, Array]:
    image, detections, georeference = result
    columns = {
        "image": np.full(len(detections), escape_surrogates(str(image)), object),
        "label": np.array(detections.names, object),
        "score": detections.scores.astype(float).round(5),
    } | dict(zip(BOX_COLUMNS, detections.boxes.astype(float).round(2).T, strict=True))
    if detections.polygons is not None:
        columns["polygon"] = np.array(list(map(_format_wkt, detections.polygons)), object)
    if georeference and georeference.resolution:
        with suppress(UserError):  # such as a box beyond the Earth's limb in a geostationary image
            columns |= _measure_on_ground(detections, georeference)
    return columns


def _format_wkt(corners: Array) -> str:
    return f"POLYGON (({', '.join(f'{x:.2f} {y:.2f}' for x, y in (*corners, corners[0]))}))"


def _measure_on_ground(detections: Detections, georeference: Georeference) -> dict[str, Array]:
    lon_lat = georeference.to_map(get_box_centers(detections.boxes), WGS84)
    position = unwrap_points(lon_lat, 0, WGS84).round(8).T
    start, first_end, _, second_end = detections.corners.transpose(1, 0, 2)
    first, second = (georeference.measure_distances(start, end) for end in (first_end, second_end))
    if detections.polygons is None:
        return dict(zip(GROUND_COLUMNS, (*position, second.round(2), first.round(2)), strict=True))
    long_end = np.where((first >= second)[:, None], first_end, second_end)
    heading = georeference.measure_azimuths(start, long_end).round(1) % 180
    sizes = np.maximum(first, second).round(2), np.minimum(first, second).round(2)
    return dict(zip(ROTATED_GROUND_COLUMNS, (*position, *sizes, heading), strict=True))


def _build_table(results: Sequence[ImageResult]) -> dict[str, Array]:
    """The ground columns are NaN for images without georeferencing."""
    tables = [_build_columns(result) for result in results]
    return {
        name: np.concatenate(
            [table.get(name, np.full(len(table["score"]), np.nan)) for table in tables]
        )
        for name in max(tables, key=len)
    }


def _write_csv(results: Sequence[ImageResult], path: Path) -> None:
    table = _build_table(results)
    for name in table.keys() & {*GROUND_COLUMNS, *ROTATED_GROUND_COLUMNS}:
        table[name] = np.where(np.isnan(table[name]), "", table[name].astype(object))
    write_csv(path, list(table), zip(*(column.tolist() for column in table.values()), strict=True))


def _write_map(results: Sequence[ImageResult], path: Path) -> None:
    """GeoJSON is in WGS 84. Others are in the first raster's CRS, if that covers the rest."""
    from tfssd.imaging.reprojection import split_at_antimeridian

    assert results[0].georeference
    crs = WGS84 if is_geojson(path) else results[0].georeference.crs
    try:
        polygons = _project_boxes(results, crs)
    except UserError:
        crs = WGS84
        polygons = _project_boxes(results, crs)
    if is_geojson(path):
        polygons = split_at_antimeridian(polygons)
    # These positions would be stale as soon as a box is moved in a GIS.
    omitted_columns = (*BOX_COLUMNS, "polygon", "lon", "lat")
    table = _build_table(results)
    fields = {name: column for name, column in table.items() if name not in omitted_columns}
    write_layer(path, polygons, fields, crs)


def _project_boxes(results: Sequence[ImageResult], crs: str) -> Array:
    import shapely

    from tfssd.imaging.reprojection import project_to_map

    return np.concatenate(
        [
            project_to_map(shapely.polygons(detections.corners), georeference, crs)
            for _, detections, georeference in results
            if georeference
        ]
    )


def write_voc_detections(result: ImageResult, size: tuple[int, int], path: Path) -> None:
    """Write the boxes in whole pixels, because LabelImg truncates fractions."""
    boxes = clip_boxes(result.detections.boxes, (0, 0, *size)).round()
    boxes[:, :2] = np.minimum(boxes[:, :2], np.subtract(size, 1))
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
    annotations = map(Annotation, result.detections.names, boxes.tolist())
    with atomic_write(path) as temporary_path:
        write_voc(temporary_path, Path(result.image), size, annotations)
        with temporary_path.open("ab") as file:
            file.write(VOC_MARKER)
