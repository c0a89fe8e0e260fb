import csv
import json
import os
import zipfile

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image

from tests.helpers import build_voc_object, build_voc_xml, write_file, write_raster
from tests.imaging.rasters import make_ground, make_sea, run_gdal, write_geojson
from tests.inference.painted import RectangleFinder, paint
from tfssd.data.loader import load_dataset
from tfssd.data.splits import samples_in
from tfssd.errors import UserError
from tfssd.evaluation.voc_metrics import compute_voc_metrics
from tfssd.storage.model_paths import PRETRAINED_MODEL_PATH
from tfssd.workflows.detect import detect_files

BOX, CLASS_NAME = (20, 30, 60, 50), '=油罐/../<a>&"b",c'
PIXELS = paint((100, 80), [BOX])


def run_detection(*sources, value_range=None, **options):
    model = RectangleFinder(classes=(CLASS_NAME,), value_range=value_range)
    return detect_files(sources, model, **options)


def write_photo(path):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(PIXELS).save(path, "PNG")
    return path


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def raster(tmp_path):
    return write_raster(tmp_path / "a.tif", PIXELS.transpose(2, 0, 1))


def test_map_output_requires_georeferencing(tmp_path, raster):
    photo = write_photo(tmp_path / "b.png")
    with pytest.raises(UserError, match="no georeferencing"):
        run_detection(photo, out=tmp_path / "out.gpkg")
    results, errors = run_detection(photo, raster, out=tmp_path / "out.gpkg")
    assert [result.image for result in results] == [raster] and "b.png" in str(errors[0])


def test_names_stay_text_and_every_image_gets_its_own_files(tmp_path):
    images = [write_photo(tmp_path / name) for name in ("x/1.png", "y/1.jpg", "y/1.png")]
    run_detection(*images, out=tmp_path / "out.csv", draw=tmp_path / "drawn", voc=tmp_path / "voc")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert [(row["label"], row["x2"]) for row in rows] == [(f"'{CLASS_NAME}", "60.0")] * 3
    assert len(list((tmp_path / "drawn").rglob("*.jpg"))) == 3
    dataset = load_dataset(tmp_path / "x", labels=tmp_path / "voc/x")
    assert (dataset.classes, dataset.samples[0].boxes.tolist()) == ((CLASS_NAME,), [list(BOX)])


@pytest.mark.parametrize("name", ["out.json", "out.csv", "out.geojson", "out.gpkg"])
def test_rerun_replaces_own_outputs(tmp_path, raster, name):
    options = {"out": tmp_path / name, "draw": tmp_path}
    run_detection(tmp_path, **options, voc=tmp_path)
    with pytest.raises(UserError, match="--overwrite"):
        run_detection(tmp_path, voc=tmp_path)
    if name.startswith("out.g"):
        with pytest.raises(UserError, match="--overwrite"):
            run_detection(tmp_path, **options)
    else:
        run_detection(tmp_path, **options)
    results, errors = run_detection(tmp_path, **options, voc=tmp_path, overwrite=True)
    assert ([result.image for result in results], errors) == ([raster], [])


def test_overwrite_never_replaces_other_files(tmp_path, raster):
    labels = write_geojson(tmp_path / "labels.geojson", [shapely.box(1, 2, 3, 4)])
    run_gdal("ogr2ogr", tmp_path / "labels.gpkg", labels)
    run_detection(raster, out=tmp_path / "area.geojson")
    cases = [
        {"out": labels},
        {"out": tmp_path / "labels.gpkg"},
        {"out": write_file(tmp_path / "text.gpkg", "text")},
        {"out": write_file(tmp_path / "coco.json", '{"images": []}')},
        {"out": write_file(tmp_path / "notes.csv", "image,label,score,x1,y1,x2,y2,note\r\n")},
        {"out": tmp_path / "area.geojson", "area": tmp_path / "area.geojson"},
        {"out": write_file(tmp_path / "file", "text") / "out.csv"},
        {"draw": write_photo(tmp_path / "a.jpg").parent},
        {"voc": write_file(tmp_path / "a.xml", build_voc_xml(build_voc_object())).parent},
    ]
    expected, model = read_files(tmp_path), RectangleFinder()
    for options in cases:
        with pytest.raises(UserError, match="choose another"):
            detect_files([raster], model, overwrite=True, **options)
    assert read_files(tmp_path) == expected and not model.shapes


def test_unreadable_images_do_not_lose_other_results(tmp_path):
    images = [write_photo(tmp_path / name) for name in ("a.png", "e.png")]
    write_file(tmp_path / "b.png", images[0].read_bytes()[:120])
    write_file(tmp_path / "c.tif", "text")
    os.mkfifo(tmp_path / "d.jpg")
    _, errors = run_detection(tmp_path, out=tmp_path / "out.json")
    rows = json.loads((tmp_path / "out.json").read_text("utf-8"))
    assert [row["image"] for row in rows] == list(map(str, images))
    for name, error in zip(("b.png", "c.tif", "d.jpg"), errors, strict=True):
        assert name in str(error)


@pytest.mark.parametrize("suffix", [".csv", ".gpkg", ".geojson"])
def test_non_utf8_input_and_output_names(tmp_path, raster, suffix):
    directory = tmp_path / os.fsdecode(b"\xe4")
    directory.mkdir()
    raster.rename(directory / os.fsdecode(b"h\xf6he.tif"))
    options = {"out": directory / f"out{suffix}", "draw": directory, "voc": directory}
    for overwrite in (False, True):
        assert not run_detection(directory, **options, overwrite=overwrite)[1]
    metadata, _, _, columns = pyogrio.raw.read(options["out"].rename(tmp_path / f"out{suffix}"))
    assert columns[list(metadata["fields"]).index("image")][0].endswith(r"h\udcf6he.tif")


def test_virtual_path_is_reported_as_given(tmp_path, raster):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(raster, "a.tif")
    name = f"/vsizip/{tmp_path}/a.zip/a.tif"
    run_detection(name, out=tmp_path / "out.json", draw=tmp_path / "drawn")
    (row,) = json.loads((tmp_path / "out.json").read_text("utf-8"))
    assert (row["image"], row["box"]) == (name, list(BOX))


def test_sea_chip_uses_stretch_of_directory_or_model(tmp_path):
    sea = write_raster(tmp_path / "a.tif", np.uint16(make_sea()))
    write_raster(tmp_path / "b.tif", np.uint16(make_ground()))
    assert len(run_detection(sea)[0][0].detections) > 0  # noise, stretched to the full range
    assert len(run_detection(tmp_path)[0][0].detections) == 0
    assert len(run_detection(sea, value_range=(200, 1800))[0][0].detections) == 0


@pytest.mark.slow
def test_shipped_model_detects_real_objects(shared):
    dataset = load_dataset(shared / "nwpu-vhr10")
    sample = max(samples_in(dataset, "val"), key=lambda sample: (sample.labels == 0).sum())
    (result,), _ = detect_files([sample.path])
    metrics = compute_voc_metrics([sample], [result.detections], dataset.classes)
    assert metrics.curves["airplane"].ap > 0.9
    assert PRETRAINED_MODEL_PATH.stat().st_size < 10e6
