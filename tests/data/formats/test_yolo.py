import pytest

from tests.data.label_files import (
    SHIP,
    YOLO_SHIP,
    get_objects,
    load_objects,
)
from tests.helpers import write_file, write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


def write_yolo(directory, labels, config="names: [ship, no, '007']"):
    write_file(directory / "labels/a.txt", labels)
    write_file(directory / "data.yaml", config)
    write_image(directory / "images/a.jpg")
    return directory


@pytest.mark.parametrize(
    "labels",
    ["0 .25 .5 .25 .5", "\ufeff0.0\t0.25  0.5 0.25 5e-1\r\n", "0 .125 .25 .375 .25 .3 .75"],
)
def test_box_and_polygon_lines(tmp_path, labels):
    write_image(tmp_path / "images/background.jpg")
    dataset = load_dataset(write_yolo(tmp_path, labels))
    assert dataset.classes == ("ship", "no", "007")
    assert [sample.boxes.tolist() for sample in dataset.samples] == [[[10, 15, 30, 45]], []]


@pytest.mark.parametrize(
    ("shape", "keypoints"),
    [([2, 3], ".9 .9 2 0 0 0"), ([2, 2], ".9 .9 .1 .1"), ([1, 3], ".9 .9 1")],
)
def test_pose_line_gives_its_box(tmp_path, shape, keypoints):
    write_yolo(tmp_path, f"{YOLO_SHIP} {keypoints}", f"names: [ship]\nkpt_shape: {shape}")
    assert load_objects(tmp_path) == [SHIP]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("0 20 30 20 30", "pixels"),
        ("3 .5 .5 .1 .1", "class 3"),
        ("0 .5 .5 .1 .1 .9", "6 values"),
        ("0 .5 .5 .1 .1 .9 .9 2 .8 .8 2", r"kpt_shape: \[2, 3\]"),
    ],
)
def test_errors_name_the_line_and_cause(tmp_path, labels, cause):
    with pytest.raises(UserError, match=f"a.txt line 1.*{cause}"):
        load_dataset(write_yolo(tmp_path, labels))


def test_single_image_uses_the_class_list_beside_it(tmp_path):
    write_file(tmp_path / "classes.txt", "ship\n")
    write_file(tmp_path / "a.txt", YOLO_SHIP)
    write_image(tmp_path / "b.jpg")
    dataset = load_dataset(write_image(tmp_path / "a.jpg"))
    assert (len(dataset), get_objects(dataset)) == (1, [SHIP])
