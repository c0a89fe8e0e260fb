import os

import pytest
import rasterio
from pycocotools.coco import COCO

from tests.data.label_files import (
    SHIP,
    get_objects,
    write_dataset,
    write_voc_file,
)
from tests.helpers import UTM, write_file, write_image
from tfssd.data.convert import convert_dataset
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


def get_split_contents(dataset):
    contents = {
        s.id: (s.path.read_bytes(), s.boxes.round(3).tolist(), s.labels.tolist())
        for s in dataset.samples
    }
    return {split: [contents[id_] for id_ in ids] for split, ids in dataset.splits.items()}


def test_round_trip_preserves_boxes_and_splits(tmp_path):
    write_dataset(
        tmp_path / "source/train", "voc", [("ship", (10.25, 20, 80, 60)), ("no", SHIP[1])]
    )
    write_dataset(tmp_path / "source/val", "voc", [])
    original = dataset = load_dataset(tmp_path / "source")
    assert original.splits.keys() == {"train", "val"}
    for name in ("voc", "coco", "yolo"):
        convert_dataset(dataset, name, tmp_path / name)
        dataset = load_dataset(tmp_path / name)
        assert (dataset.format, dataset.classes, dataset.diagnostics) == (
            name,
            original.classes,
            (),
        )
        assert get_split_contents(dataset) == get_split_contents(original)
    assert load_dataset(tmp_path / "yolo/data.yaml").splits == dataset.splits
    assert COCO(tmp_path / "coco/annotations.json").anns[1]["bbox"] == [10.25, 20, 69.75, 40]
    with pytest.raises(UserError, match="already exists"):
        convert_dataset(dataset, "voc", tmp_path / "voc")


@pytest.mark.parametrize(
    ("format_name", "expected"),
    [("voc", [(0, 0), (1, 0), (1, 1)]), ("coco", [(0, 0), (1, 0), (1, 1)]), ("yolo", [(0, 0)] * 2)],
)
def test_crowd_region_never_becomes_an_object(tmp_path, format_name, expected):
    fields = {}, {"difficult": 1}, {"iscrowd": 1}
    write_dataset(tmp_path / "source", "coco", [SHIP] * 3, extra_fields=fields)
    convert_dataset(load_dataset(tmp_path / "source"), format_name, tmp_path / "output")
    (sample,) = load_dataset(tmp_path / "output").samples
    assert list(zip(sample.difficult, sample.crowd, strict=True)) == expected


def test_georeferencing_side_files_are_copied(tmp_path):
    write_dataset(tmp_path / "source", "voc")
    write_file(tmp_path / "source/a.JGW", "1\n0\n0\n-1\n400000.5\n2999999.5\n")
    wkt = rasterio.CRS.from_string(UTM).to_wkt()
    write_file(tmp_path / "source/a.prj", wkt)
    convert_dataset(load_dataset(tmp_path / "source"), "coco", tmp_path / "output")
    with rasterio.open(tmp_path / "output/images/a.jpg") as raster:
        assert (raster.bounds.left, raster.bounds.top) == (400_000, 3_000_000)
    assert (tmp_path / "output/images/a.prj").read_text() == wkt


def test_non_utf8_file_name(tmp_path):
    stem = os.fsdecode(b"h\xf6he")
    write_image(tmp_path / "source/a.jpg").rename(tmp_path / f"source/{stem}.jpg")
    write_voc_file(tmp_path / "source", [SHIP], stem=stem)
    convert_dataset(load_dataset(tmp_path / "source"), "coco", tmp_path / "output")
    dataset = load_dataset(tmp_path / "output")
    assert (get_objects(dataset), dataset.diagnostics) == ([SHIP], ())
