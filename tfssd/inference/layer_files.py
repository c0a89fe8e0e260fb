"""Writing the detections layer to a GeoJSON file, a GeoPackage or a Shapefile."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tfssd.errors import UserError, format_error, import_optional
from tfssd.imaging.paths import get_gdal_name
from tfssd.utils.file_io import atomic_write
from tfssd.utils.outputs import check_output_file
from tfssd.utils.types import Array

LAYER_NAME = "detections"
REQUIRED_FIELDS = {"image", "label", "score"}
LOCK_TIMEOUT_SECONDS = 5
DRIVERS = {".geojson": "GeoJSON", ".gpkg": "GPKG", ".shp": "ESRI Shapefile"}
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
SHAPEFILE_INDEXES = (".qix", ".sbn", ".sbx")  # a GIS adds these, and they go stale


def is_geojson(path: Path) -> bool:
    return path.suffix.lower() == ".geojson"


def _is_shapefile(path: Path) -> bool:
    return path.suffix.lower() == ".shp"


def check_layer_output(path: Path) -> None:
    """Raise UserError unless `path` is new, or has a detections layer that can be replaced."""
    import_optional("pyogrio", "maps")
    check_output_file(path, "map layer", _has_detections_layer)
    if _is_shapefile(path) and not _has_content(path):
        for part in map(path.with_suffix, (*SHAPEFILE_PARTS, *SHAPEFILE_INDEXES)):
            if part.exists():  # such as the .prj of an image with the same stem
                raise UserError(f"{path} would replace {part}: choose another path")
    if is_geojson(path) or _is_shapefile(path):
        return
    if _has_content(path):
        with _connect(path) as connection:
            connection.executescript("begin immediate; rollback")
        return
    for suffix in ("-wal", "-journal"):
        # SQLite would apply a deleted database's journal to the new one.
        if (journal_path := Path(f"{path.resolve()}{suffix}")).exists():
            raise UserError(
                f"{journal_path} belongs to a deleted GeoPackage that may still be open: "
                "close it in the GIS and remove that file, or choose another path"
            )


def write_layer(path: Path, polygons: Array, fields: Mapping[str, Array], crs: str) -> None:
    """Write the detections layer. The other layers of an existing GeoPackage are kept."""
    check_layer_output(path)
    # Not next to `path`, whose name may not be the UTF-8 that pyogrio needs.
    with tempfile.TemporaryDirectory() as directory:
        staged_path = Path(directory, LAYER_NAME + path.suffix.lower())
        if is_geojson(path) or _is_shapefile(path) or not _has_content(path):
            _write_with_gdal(staged_path, polygons, fields, crs)
            _copy_layer(staged_path, path)
            return
        # Renaming over a database that QGIS has open corrupts it. SQLite's backup API replaces
        # the content in one transaction, under the locks and journal that QGIS uses too.
        with _connect(path) as connection:
            data_version = connection.execute("pragma data_version").fetchone()
            with closing(sqlite3.connect(staged_path)) as staged:
                connection.backup(staged, progress=_raise_if_locked)
            _write_with_gdal(staged_path, polygons, fields, crs)
            if connection.execute("pragma data_version").fetchone() != data_version:
                raise UserError(f"{path} was edited during the write: run the command again")
            with closing(sqlite3.connect(staged_path)) as staged:
                staged.backup(connection, progress=_raise_if_locked)


def _copy_layer(staged_path: Path, path: Path) -> None:
    sources = {path: staged_path}
    if _is_shapefile(path):
        sources |= {path.with_suffix(s): staged_path.with_suffix(s) for s in SHAPEFILE_PARTS}
        for suffix in SHAPEFILE_INDEXES:
            path.with_suffix(suffix).unlink(missing_ok=True)
    with ExitStack() as stack:  # no part is replaced until all are written
        for target, source in sources.items():
            shutil.copyfile(source, stack.enter_context(atomic_write(target)))


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _has_detections_layer(path: Path) -> bool:
    if path.suffix.lower() == ".gpkg":
        with _connect(path) as connection:
            rows = connection.execute("select name from pragma_table_info(?)", [LAYER_NAME])
            return {name for (name,) in rows} >= REQUIRED_FIELDS
    pyogrio = import_optional("pyogrio", "maps")
    try:
        layer = LAYER_NAME if is_geojson(path) else None
        layer_info = pyogrio.read_info(get_gdal_name(path), layer=layer)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError):
        return False
    is_empty_geojson = is_geojson(path) and not layer_info["features"]  # it has no fields
    return is_empty_geojson or set(layer_info["fields"]) >= REQUIRED_FIELDS


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise UserError(
            f"{path} cannot be updated ({error}): close it in any GIS, or choose another path"
        ) from error


def _raise_if_locked(status: int, remaining_pages: int, total_pages: int) -> None:
    """Connection.backup would otherwise retry forever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise sqlite3.OperationalError("database is locked")


def _write_with_gdal(path: Path, polygons: Array, fields: Mapping[str, Array], crs: str) -> None:
    import shapely

    pyogrio = import_optional("pyogrio", "maps")
    if is_geojson(path):
        options = {"layer_options": {"RFC7946": "YES", "COORDINATE_PRECISION": "9"}}
    elif _is_shapefile(path):
        options = {"layer_options": {"ENCODING": "UTF-8", "RESIZE": "YES"}}
    else:  # older GDAL, and so older QGIS, warns about GeoPackage 1.4
        options = {"dataset_options": {"VERSION": "1.2"}}
    try:
        pyogrio.raw.write(
            str(path),
            shapely.to_wkb(polygons),
            list(fields.values()),
            list(fields),
            layer=LAYER_NAME,
            driver=DRIVERS[path.suffix],
            geometry_type="Unknown" if is_geojson(path) else "Polygon",
            crs=crs,
            **options,
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"the map layer could not be written: {format_error(error)}") from error
