import csv
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import shapely

from tests.helpers import UTM, make_detections, write_raster
from tests.imaging.rasters import run_gdal, run_gdaltransform
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError
from tfssd.imaging.loader import open_image
from tfssd.inference import layer_files
from tfssd.inference.writers import ImageResult, check_results_output, get_writer

BOX, CLASS_NAME = (20, 30, 60, 50), '=油罐/../<a>&"b",c'
NORTH_UP, ROTATED = (0.5, 0, 5e5, 0, -0.5, 3e6), (0.4, 0.3, 5e5, 0.3, -0.4, 3e6)


def make_result(path, transform=NORTH_UP, crs=UTM, boxes=(BOX,)):
    write_raster(path, np.ones((1, 80, 100), np.uint8), transform, crs)
    detections = make_detections(boxes, [0.9] * len(boxes), classes=(CLASS_NAME,))
    return ImageResult(path, detections, open_image(path).georeference)


def write_results(path, *results):
    check_results_output(path, overwrite=True)
    get_writer(path)(results, path)
    return path


def read_polygons(path):
    return shapely.from_wkb(pyogrio.raw.read(path)[2])


@pytest.mark.parametrize("transform", [NORTH_UP, ROTATED])
@pytest.mark.parametrize(("suffix", "crs"), [(".gpkg", UTM), (".geojson", "EPSG:4326")])
def test_map_layers_agree_with_gdal_and_load_as_labels(tmp_path, transform, suffix, crs):
    result = make_result(tmp_path / "a.tif", transform)
    path = write_results(tmp_path / f"out{suffix}", result)
    metadata, _, _, columns = pyogrio.raw.read(path)
    fields = {name: column[0] for name, column in zip(metadata["fields"], columns, strict=True)}
    assert (metadata["crs"], fields["label"]) == (crs, CLASS_NAME)
    assert (fields["width_m"], fields["height_m"]) == pytest.approx((20, 10), abs=0.02)
    np.testing.assert_allclose(load_dataset(tmp_path).samples[0].boxes, [BOX], atol=0.01)

    assert "Feature Count: 1" in run_gdal("ogrinfo", "-so", "-al", path)
    ring = shapely.get_coordinates(read_polygons(path))[:-1]
    corners = run_gdaltransform(result.image, ring, "-i", "-t_srs", crs).round(2).tolist()
    assert sorted(corners) == [[20, 30], [20, 50], [60, 30], [60, 50]]


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".csv"])
def test_empty_result_is_written_and_replaceable(tmp_path, suffix):
    path = write_results(tmp_path / f"out{suffix}", make_result(tmp_path / "a.tif", boxes=[]))
    assert pyogrio.read_info(path, force_feature_count=True)["features"] == 0
    write_results(path, make_result(tmp_path / "a.tif"))
    assert pyogrio.read_info(path, force_feature_count=True)["features"] == 1


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        ((10, 0, 833_600, 0, -10, 1000), "EPSG:32660"),
        ((1e-4, 0, 179.997, 0, -1e-4, 0), "EPSG:4326"),
    ],
)
def test_box_across_antimeridian_is_split_and_rejoined(tmp_path, transform, crs):
    result = make_result(tmp_path / "a.tif", transform, crs)
    path = write_results(tmp_path / "out.geojson", result)
    parts = shapely.get_parts(read_polygons(path))
    assert len(parts) == 2 and np.abs(shapely.bounds(parts)[:, ::2]) == pytest.approx(180, abs=0.01)
    np.testing.assert_allclose(load_dataset(tmp_path).samples[0].boxes, [BOX], atol=0.01)
    with write_results(tmp_path / "out.csv", result).open(encoding="utf-8") as file:
        assert -180 < float(next(csv.DictReader(file))["lon"]) < -179.99


def test_long_box_edges_are_densified(tmp_path):
    result = make_result(tmp_path / "a.tif", (100, 0, 4e5, 0, -100, 7e6), boxes=[(0, 0, 2048, 80)])
    (polygon,) = read_polygons(write_results(tmp_path / "out.geojson", result))
    (midpoint,) = run_gdaltransform(result.image, [(1024, 0)], "-t_srs", "EPSG:4326")
    assert polygon.exterior.distance(shapely.Point(midpoint)) < 1e-6


def test_geopackage_uses_wgs84_if_first_crs_does_not_cover_all_rasters(tmp_path):
    distant = make_result(tmp_path / "b.tif", (0.5, 0, 5e5, 0, -0.5, 100), "EPSG:32632")
    path = write_results(tmp_path / "out.gpkg", make_result(tmp_path / "a.tif"), distant)
    assert shapely.bounds(read_polygons(path))[:, 0] == pytest.approx([-81, 9], abs=0.01)


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_open_geopackage_is_updated_and_keeps_other_layers(tmp_path, journal_mode):
    path = write_results(tmp_path / "out.gpkg", make_result(tmp_path / "a.tif", boxes=[BOX] * 300))
    run_gdal("ogr2ogr", "-update", "-nln", "reviewed", path, path, "detections")
    with closing(sqlite3.connect(path, autocommit=True)) as editor:
        editor.execute(f"pragma journal_mode={journal_mode}")
        editor.execute("delete from reviewed where fid > 100")
        write_results(path, make_result(tmp_path / "a.tif"))
        assert editor.execute("select count(*) from detections").fetchone() == (1,)
        editor.execute("delete from reviewed where fid > 99")
    with closing(sqlite3.connect(path)) as reader:
        assert reader.execute("pragma integrity_check").fetchone() == ("ok",)
    assert "Feature Count: 99" in run_gdal("ogrinfo", "-so", path, "reviewed")
    assert "Feature Count: 1\n" in run_gdal("ogrinfo", "-so", path, "detections")


def test_locked_or_deleted_open_geopackage_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(layer_files, "LOCK_TIMEOUT_SECONDS", 0)
    path = write_results(tmp_path / "out.gpkg", make_result(tmp_path / "a.tif"))
    with closing(sqlite3.connect(path, autocommit=True)) as editor:
        editor.executescript("pragma journal_mode=wal; begin; delete from detections")
        with pytest.raises(UserError, match="database is locked"):
            check_results_output(path, overwrite=True)
        path.unlink()
        with pytest.raises(UserError, match="deleted GeoPackage"):
            check_results_output(path, overwrite=True)
