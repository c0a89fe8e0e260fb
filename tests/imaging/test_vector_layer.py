import json

import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely

from tests.helpers import UTM, write_file, write_raster
from tests.imaging.rasters import RAMP, run_gdaltransform, write_geojson
from tfssd.data.chips import open_sample
from tfssd.data.loader import load_dataset
from tfssd.data.splits import samples_in, with_splits
from tfssd.errors import UserError
from tfssd.imaging.loader import open_image
from tfssd.imaging.vector_layer import read_vector_layer
from tfssd.structures.boxes import get_box_corners


def write_box_layer(path, raster, boxes, properties=None, kind="Polygon"):
    """Write pixel boxes in WGS 84, using rasterio's transforms instead of tfssd's."""
    geometries = []
    with rasterio.open(raster) as dataset:
        for ring in get_box_corners(np.array(boxes, float)).tolist():
            points = [dataset.xy(y, x, offset="ul") for x, y in [*ring, ring[0]]]
            geometry = {"type": kind, "coordinates": [points] if kind == "Polygon" else points[0]}
            geometries.append(rasterio.warp.transform_geom(dataset.crs, "EPSG:4326", geometry))
    return write_geojson(path, geometries, properties)


def write_centered_raster(path, lon, lat, crs):
    """200×100 pixels of about 10 m."""
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", crs, [lon], [lat])
    step = 1e-4 if crs == "EPSG:4326" else 10
    transform = step, 0, x - 100 * step, 0, -step, y + 50 * step
    return write_raster(path, np.uint8(RAMP), transform, crs)


def project_layer(layer_path, raster):
    return read_vector_layer(layer_path).project_to_pixels(open_image(raster).georeference)


def test_long_edge_follows_its_parallel_and_distant_polygons_are_dropped(tmp_path):
    raster = write_centered_raster(tmp_path / "a.tif", -81, 45, UTM)
    polygons = [shapely.box(-170, 45, 20, 80), shapely.box(8, 0, 10, 1)]
    area, distant = project_layer(write_geojson(tmp_path / "a.geojson", polygons), raster)
    assert area.intersection(shapely.box(0, 0, 200, 100)).area == pytest.approx(200 * 50, rel=1e-3)
    assert distant.is_empty


@pytest.mark.parametrize("crs", ["EPSG:32660", "EPSG:32601", "EPSG:4326", "EPSG:3857"])
@pytest.mark.parametrize(
    "spans", [[(179.997, -179.998)], [(179.997, 180.002)], [(179.997, 180), (-180, -179.998)]]
)
def test_polygon_across_antimeridian_is_one_polygon(tmp_path, crs, spans):
    raster = write_centered_raster(tmp_path / "a.tif", 180, 10, crs)
    parts = [shapely.box(west, 9.999, east, 10.002) for west, east in spans]
    layer_path = write_geojson(tmp_path / "a.geojson", [shapely.MultiPolygon(parts)])
    (polygon,) = shapely.get_parts(project_layer(layer_path, raster))
    corners = shapely.get_coordinates(shapely.box(179.997, 9.999, 180.002, 10.002))
    expected = run_gdaltransform(raster, corners, "-i", "-t_srs", "EPSG:4326")
    if crs == "EPSG:3857":  # gdaltransform wraps the eastern corners to the other edge of the map
        expected[:, 0] %= 2 * np.pi * 6_378_137 / 10
    np.testing.assert_allclose(polygon.bounds, shapely.MultiPoint(expected).bounds, atol=0.01)


@pytest.mark.parametrize(("lat", "crs"), [(10, "EPSG:32660"), (-90, "EPSG:3031")])
def test_global_polygon_covers_antimeridian_and_pole(tmp_path, lat, crs):
    raster = write_centered_raster(tmp_path / "a.tif", 180, lat, crs)
    layer_path = write_geojson(tmp_path / "a.geojson", [shapely.box(-180, -90, 180, 90)])
    area = shapely.union_all(shapely.make_valid(project_layer(layer_path, raster)))
    assert area.intersection(shapely.box(0, 0, 200, 100)).area == pytest.approx(20_000, rel=1e-3)


def test_projected_coordinates_without_crs_are_refused(tmp_path):
    path = write_geojson(tmp_path / "a.geojson", [shapely.box(5e5, 3e6, 6e5, 4e6)])
    with pytest.raises(UserError, match="do not fit its CRS"):
        read_vector_layer(path)


def test_chips_show_each_object_once_and_whole(tmp_path):
    pixels = np.zeros((1, 500, 500), np.uint8)
    boxes = [(x, y, x + 30, y + 30) for y in range(5, 470, 44) for x in range(5, 470, 44)]
    for value, (left, top, right, bottom) in enumerate(boxes, 1):
        pixels[0, top:bottom, left:right] = value
    raster = write_raster(tmp_path / "scene.tif", pixels, (0.4, 0.3, 4e5, 0.3, -0.4, 3e6), UTM)
    write_box_layer(tmp_path / "drawn.geojson", raster, boxes)
    dataset = load_dataset(tmp_path)
    np.testing.assert_allclose(dataset.samples[0].boxes, boxes, atol=0.01)
    dataset, visible_values = with_splits(dataset), []
    for split in ("train", "val", "test"):
        for sample in samples_in(dataset, split):
            chip = open_sample(sample).read_overview(500)[..., 0]
            values, counts = np.unique(chip, return_counts=True)
            assert counts[1:].tolist() == [900] * len(sample.boxes)
            visible_values += values[1:].tolist()
    assert sorted(visible_values) == list(range(1, len(boxes) + 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "Point"}, "is a Point"),
        ({"properties": [{"label": None}]}, "has no label"),
        ({"properties": [{"species": "oak"}]}, "no class field among species"),
    ],
)
def test_invalid_label_layers_are_refused(tmp_path, options, message):
    raster = write_raster(tmp_path / "a.tif", np.uint8(RAMP))
    layer_path = write_box_layer(tmp_path / "b.geojson", raster, [(1, 2, 8, 9)], **options)
    with pytest.raises(UserError, match=message):
        load_dataset(raster, labels=layer_path)


@pytest.mark.parametrize("values", [(1, 0), (True, False), ("Yes", "no"), (1.0, None), ("1", "")])
def test_difficult_field_accepts_boolean_spellings(tmp_path, values):
    raster = write_raster(tmp_path / "a.tif", np.uint8(RAMP))
    fields = [{"label": "tree", "Difficult": value} for value in values]
    path = write_box_layer(tmp_path / "b.geojson", raster, [(1, 2, 8, 9), (11, 2, 18, 9)], fields)
    assert load_dataset(raster, labels=path).samples[0].difficult.tolist() == [True, False]


def test_malformed_features_are_refused(tmp_path):
    path = write_geojson(tmp_path / "a.geojson", [shapely.box(1, 2, 8, 9)])
    layer = json.loads(path.read_text())
    layer["features"][0]["geometry"]["coordinates"][0][0][0] = float("nan")
    with pytest.raises(UserError, match="feature 1 is empty or broken"):
        read_vector_layer(write_file(path, json.dumps(layer)))
    layer["features"][0]["type"] = "feature"
    with pytest.raises(UserError, match='not "Feature"'):
        read_vector_layer(write_file(path, json.dumps(layer)))


def test_real_labels_survive_round_trip_through_layer(shared, tmp_path):
    (expected,) = load_dataset(shared / "geotiff/OSBS_029.tif").samples
    layer_path = write_box_layer(tmp_path / "trees.geojson", expected.path, expected.boxes)
    (actual,) = load_dataset(expected.path, labels=layer_path).samples
    assert len(expected.boxes) == 61
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01)
