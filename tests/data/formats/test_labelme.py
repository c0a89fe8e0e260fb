import pytest

from tests.data.label_files import (
    SHIP,
    load_objects,
    write_dataset,
    write_labelme_shapes,
)
from tests.helpers import write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


def make_shape(shape_type, *points, **fields):
    return {"label": "ship", "shape_type": shape_type, "points": points} | fields


@pytest.mark.parametrize(
    "shapes",
    [
        [make_shape("rectangle", (30, 20), (10, 40))],
        [make_shape("rectangle", (10, 20), (30, 20), (30, 40), (10, 40))],
        [make_shape("circle", (20, 30), (26, 38))],
        [make_shape(None, (10, 25), (20, 20), (30, 40))],
        [
            make_shape("polygon", (10, 20), (15, 20), (15, 25), group_id=0),
            make_shape("polygon", (25, 35), (30, 40), (25, 40), group_id=0),
            make_shape("point", (70, 50), group_id=0, label="bow"),
        ],
    ],
)
def test_shape_types(tmp_path, shapes):
    write_image(tmp_path / "images/a.png")
    write_labelme_shapes(tmp_path / "json", shapes)
    assert load_objects(tmp_path) == [SHIP]


def test_image_path_is_used_if_the_stems_differ(tmp_path):
    write_dataset(tmp_path, "labelme").rename(tmp_path / "renamed.json")
    assert [sample.id for sample in load_dataset(tmp_path).samples] == ["a.jpg"]


def test_shape_without_area_is_rejected(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_labelme_shapes(tmp_path, [make_shape("point", (5, 5))])
    with pytest.raises(UserError, match="shape 1 is a labelme 'point'"):
        load_dataset(tmp_path)
