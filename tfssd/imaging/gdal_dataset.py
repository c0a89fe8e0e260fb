"""Opening a file with GDAL, and reading its georeferencing."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tfssd.errors import UserError, format_error, import_optional
from tfssd.imaging.georeference import Georeference
from tfssd.imaging.paths import find_sidecar, get_gdal_name, is_virtual_path
from tfssd.utils.file_io import read_text
from tfssd.utils.logging import log

rasterio = import_optional("rasterio", "maps")

GDAL_CACHE_BYTES = 256 << 20  # GDAL's default is proportional to the machine's memory
_WARNINGS_LOCK = threading.Lock()  # warnings.catch_warnings is not thread-safe


@contextmanager
def report_gdal_errors(name: str) -> Iterator[None]:
    """Run GDAL with a bounded block cache, and raise its errors as UserError."""
    try:
        with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
            yield
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError, UnicodeError) as error:
        reason = format_error(error.__cause__ or error)
        raise UserError(f"{name} is a broken image or not an image: {reason}") from error


def open_dataset(path: Any) -> tuple[Any, Georeference | None]:
    """Return the rasterio dataset and its georeferencing, for a path or an open dataset.

    GDAL searches for sidecar files next to the name that it is given. Those of a symbolic link
    can be next to the link or next to its target.
    """
    if not isinstance(path, str | Path):
        if path.closed:
            raise UserError(f"the rasterio dataset {path.name} is closed: detect inside `with`")
        return path, _read_georeference(path, path.name)
    locations = [path]
    if Path(path).is_symlink():
        locations.append(Path(path).resolve())
    datasets, errors = [], []
    for location in locations:
        try:
            with report_gdal_errors(str(path)), _WARNINGS_LOCK, warnings.catch_warnings():
                warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
                datasets.append(rasterio.open(get_gdal_name(location)))
                if georeference := _read_georeference(datasets[-1], path):
                    return datasets[-1], georeference
        except UserError as error:  # an ENVI file, for example, does not open without its header
            errors.append(error)
    if len(errors) == len(locations):
        raise errors[0]
    return max(datasets, key=lambda dataset: len(dataset.files)), None


def _read_georeference(dataset: Any, path: str | Path) -> Georeference | None:
    transform, (control_points, control_point_crs) = dataset.transform, dataset.gcps
    has_transform = not (transform.is_identity or transform.is_degenerate)
    if not (has_transform or control_points):
        return None
    crs = (dataset.crs if has_transform else control_point_crs) or _read_prj_file(path)
    if not crs:
        return None
    if has_transform:
        matrix = np.reshape(transform[:6], (2, 3))
        return Georeference(matrix, crs.to_wkt(), dataset.width, dataset.height)
    points = np.array([(point.col, point.row, point.x, point.y) for point in control_points])
    return Georeference.from_control_points(points, crs.to_wkt(), dataset.width, dataset.height)


def _read_prj_file(path: str | Path) -> Any:
    """GDAL reads an image's world file, but not the .prj file that goes with it."""
    prj_path = None if is_virtual_path(path) else find_sidecar(Path(path), ".prj", ".PRJ")
    if prj_path is None:
        return None
    try:
        return rasterio.CRS.from_wkt(read_text(prj_path).strip())
    except (rasterio.errors.CRSError, UserError):
        rasterio.CRS.from_epsg(4326)  # resets GDAL's last error, which rasterio would raise later
        log.warning("%s is not a CRS in WKT, so %s has no georeferencing", prj_path, path)
        return None
