import json

import pytest

from tests.data.label_files import (
    SHIP,
    get_objects,
    load_objects,
    write_dataset,
)
from tests.helpers import write_file, write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


def test_one_file_for_each_split(tmp_path):
    for left, split in enumerate(("train2017", "val2017")):
        write_image(tmp_path / split / "1.jpg")
        content = {
            "images": [{"id": 1, "file_name": "C:\\old\\1.jpg"}],
            "categories": [{"id": 7, "name": "船"}],
            "annotations": [{"image_id": 1, "category_id": 7, "bbox": [left, 2, 3, 4]}],
        }
        write_file(tmp_path / f"annotations/instances_{split}.json", json.dumps(content))
    dataset = load_dataset(tmp_path)
    assert dataset.splits == {"train": ["train2017/1.jpg"], "val": ["val2017/1.jpg"]}
    assert get_objects(dataset) == [("船", (0, 2, 3, 6)), ("船", (1, 2, 4, 6))]


def test_crowd_implies_difficult(tmp_path):
    fields = {}, {"iscrowd": 1}, {"attributes": {"difficult": True}}, {"ignore": 1}
    write_dataset(tmp_path, "coco", [SHIP] * 4, extra_fields=fields)
    (sample,) = load_dataset(tmp_path).samples
    assert sample.crowd.tolist() == [False, True, False, False]
    assert sample.difficult.tolist() == [False, True, True, True]


def test_segmentation_replaces_a_missing_bbox(tmp_path):
    fields = {"bbox": [], "segmentation": [[10, 25, 20, 20, 30, 40]]}
    write_dataset(tmp_path, "coco", extra_fields=[fields])
    assert load_objects(tmp_path) == [SHIP]


@pytest.mark.parametrize("fields", [{"bbox": "1234"}, {"attributes": {"rotation": 30}}])
def test_invalid_bbox_is_rejected(tmp_path, fields):
    write_dataset(tmp_path, "coco", extra_fields=[fields])
    with pytest.raises(UserError, match="rotated or incomplete bbox"):
        load_dataset(tmp_path)


def test_real_polygon_labels(shared):
    dataset = load_dataset(shared / "ssdd", labels=shared / "polygons/ssdd.json")
    assert (len(get_objects(dataset)), len(dataset.splits["test"])) == (686, 60)
