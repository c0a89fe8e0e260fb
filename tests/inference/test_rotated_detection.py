import csv
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import shapely
from rasterio.warp import transform

import tfssd
from tests.helpers import UTM, make_sample, write_raster
from tests.rotated_helpers import (
    RotatedRectangleRuntime,
    draw_polygons,
    make_rectangle,
    make_rotated_detections,
)
from tfssd.evaluation.voc_metrics import compute_voc_metrics
from tfssd.inference.postprocessing import apply_nms
from tfssd.structures.boxes import normalize_points
from tfssd.structures.polygons import compute_geometry_iou, get_hulls
from tfssd.workflows.detect import detect_files


def make_moored_ships(x, y, count):
    """Neighbors' upright hulls have an IoU above the NMS threshold."""
    return np.array([make_rectangle(x + 11 * i, y - 11 * i, 150, 11, 45) for i in range(count)])


def test_nms_equals_the_greedy_rule_on_shapely():
    rng = np.random.default_rng(0)
    polygons = [
        make_rectangle(*rng.uniform(0, 40, 2), *rng.uniform(10, 30, 2), rng.uniform(0, 180))
        for _ in range(200)
    ]
    scores, shapes, expected = np.linspace(0.9, 0.1, 200), shapely.polygons(polygons), []
    for index, shape in enumerate(shapes):
        if all((shape & kept).area <= 0.45 * (shape | kept).area for kept in shapes[expected]):
            expected.append(index)
    detections = make_rotated_detections(polygons, scores)[rng.permutation(200)]
    assert 20 < len(expected) < 100
    assert apply_nms(detections).scores.tolist() == scores[expected].tolist()


def test_nms_keeps_moored_ships_and_drops_duplicates():
    ships = make_moored_ships(100, 100, 3)
    contained = make_rectangle(100, 100, 20, 8, 45)
    detections = make_rotated_detections(
        [*ships, ships[1] + 1, contained], [0.9, 0.8, 0.7, 0.6, 0.5]
    )
    assert apply_nms(detections).scores.tolist() == [0.9, 0.8, 0.7, 0.5]
    assert len(apply_nms(replace(detections[:3], polygons=None))) < 3


@pytest.mark.parametrize("offset", [0, 25, 50, 75])
def test_moored_ships_across_a_tile_seam_are_reported_once(offset):
    ships = make_moored_ships(200 + offset, 330, 9)
    detections = tfssd.Detector(RotatedRectangleRuntime())(draw_polygons((560, 560), ships))
    assert len(detections) == len(ships)
    for ship in ships:
        assert compute_geometry_iou(detections.polygons, ship[None]).max() > 0.85


def test_ap_follows_dotas_rule():
    """By score: a hit, a crossed box with the same hull, a duplicate, a difficult hit, a hit."""
    ships = np.array([make_rectangle(x, 100, 60, 10, 45) for x in (100, 200, 300, 400)])
    sample = make_sample(get_hulls(ships), difficult=[False, False, False, True])
    sample = replace(sample, outlines=normalize_points(ships, sample.boxes))
    polygons = [ships[0], make_rectangle(200, 100, 60, 10, -45), ships[0] + 1, ships[3], ships[2]]
    detections = make_rotated_detections(polygons, [0.9, 0.8, 0.7, 0.6, 0.5])
    metrics = compute_voc_metrics([sample], [detections], ("ship",))
    assert metrics.map50 == pytest.approx((1 + 2 / 4) / 3)
    assert metrics.map50_voc07 == pytest.approx((4 * 1 + 3 * 2 / 4) / 11)


@pytest.fixture
def rotated_scene(tmp_path):
    """A ship at 20° to the x axis of a raster whose x axis has a grid azimuth of 60°."""
    pixels = draw_polygons((200, 200), [make_rectangle(100, 100, 80, 20, 20)]).transpose(2, 0, 1)
    cos, sin = 0.5 * np.cos(np.radians(30)), 0.5 * np.sin(np.radians(30))
    return write_raster(tmp_path / "scene.tif", pixels, (cos, sin, 250_000, sin, -cos, 6_500_000))


def test_ground_length_width_and_heading(rotated_scene, tmp_path):
    for _ in range(2):  # the second run recognizes its own output
        detect_files([rotated_scene], RotatedRectangleRuntime(), out=tmp_path / "a.csv")
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    lon, lat = float(row["lon"]), float(row["lat"])
    eastings, northings = transform("EPSG:4326", UTM, [lon, lon], [lat, lat + 0.001])
    true_north = np.degrees(np.arctan2(np.diff(eastings), np.diff(northings)))[0]
    assert abs(true_north) > 3
    assert float(row["heading"]) == pytest.approx(60 + 20 - true_north, abs=0.5)
    assert (float(row["length_m"]), float(row["width_m"])) == pytest.approx((40, 10), abs=0.75)
    assert row["polygon"].startswith("POLYGON ((")


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_layer_is_training_data_and_scores_its_own_json(rotated_scene, tmp_path, suffix):
    layer, results = tmp_path / "out" / f"a{suffix}", tmp_path / "out/a.json"
    for path in (layer, results):
        detect_files([rotated_scene], RotatedRectangleRuntime(), out=path)
    (row,) = json.loads(results.read_text())
    assert row["box"] == get_hulls(np.array([row["polygon"]]))[0].tolist()
    dataset = tfssd.load_dataset(rotated_scene, labels=layer)
    assert dataset.samples[0].has_rotated_boxes
    metrics = tfssd.evaluate(dataset, detections=results, split="all", iou=0.99)
    assert (metrics["map50"], metrics["rotated"]) == (1, True)
    if shutil.which("ogrinfo"):
        info = subprocess.check_output(["ogrinfo", "-al", layer], text=True)
        assert all(text in info for text in ("POLYGON ((", "heading (Real)", "length_m (Real)"))
