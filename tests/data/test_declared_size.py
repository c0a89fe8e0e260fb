import pytest
from PIL import Image

from tests.data.label_files import (
    SHIP,
    load_objects,
    write_dataset,
    write_voc_file,
)
from tests.helpers import write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


@pytest.mark.parametrize("format_name", ["voc", "coco", "labelme", "csv"])
@pytest.mark.parametrize("scale", [0.5, 2, 10])
def test_boxes_follow_a_uniform_resize(tmp_path, format_name, scale):
    objects = [("ship", [scale * edge for edge in SHIP[1]])]
    write_dataset(tmp_path, format_name, objects, size=(80 * scale, 60 * scale))
    assert load_objects(tmp_path) == [SHIP]


@pytest.mark.parametrize("size", [(81, 61), (60, 80), (500, 500), (20, 15)])
def test_wrong_size_leaves_boxes_unchanged(tmp_path, size):
    write_dataset(tmp_path, "voc", size=size)
    assert load_objects(tmp_path) == [SHIP]


def test_non_uniform_resize_is_rejected(tmp_path):
    write_dataset(tmp_path, "voc", [("ship", (100, 20, 300, 40))], size=(400, 60))
    with pytest.raises(UserError, match=r"400×60.*80×60.*stretched"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("size", [(40, 30), (160, 120)])
def test_other_images_show_that_a_size_is_wrong(tmp_path, size):
    objects = [("ship", (0, 0, 6 * index, 4 * index)) for index in range(1, 13)]
    for index, labelled_object in enumerate(objects):
        write_image(tmp_path / f"{index:02}.jpg")
        write_voc_file(tmp_path, [labelled_object], size, f"{index:02}")
    assert load_objects(tmp_path) == objects


def test_resize_combines_with_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # displayed a quarter turn clockwise
    write_image(tmp_path / "a.jpg", exif=exif)
    write_voc_file(tmp_path, [("ship", (20, 0, 60, 20))], (160, 120))
    assert load_objects(tmp_path) == [("ship", (50, 10, 60, 30))]
