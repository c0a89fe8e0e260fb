import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfssd
from tests.helpers import write_file, write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError
from tfssd.evaluation.results import read_results

CLASSES = ["ship", "car", "tank"]
BOX = [20, 15, 60, 45]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """YOLO images 1.jpg and 2.jpg, with a ship and a car at BOX."""
    directory = tmp_path_factory.mktemp("yolo")
    for label in (0, 1):
        write_image(directory / f"images/{label + 1}.jpg")
        write_file(directory / f"labels/{label + 1}.txt", f"{label} .5 .5 .5 .5\n")
    write_file(directory / "data.yaml", f"names: {CLASSES}\n")
    return load_dataset(directory)


def evaluate_rows(dataset, directory, rows, **options):
    path = write_file(directory / "results.json", json.dumps(rows))
    return tfssd.evaluate(dataset, detections=path, split="all", **options)


def make_coco_rows(category_ids):
    """The image ids are swapped, so only `file_name` gives the right images."""
    common = {"bbox": [20, 15, 40, 30], "score": 0.9}
    return [
        common | {"image_id": 3 - number, "file_name": f"{number}.jpg", "category_id": category_id}
        for number, category_id in enumerate(category_ids, 1)
    ]


def make_rows(names):
    return [
        {"image": f"{number}.jpg", "label": name, "score": 0.9, "box": BOX}
        for number, name in enumerate(names, 1)
    ]


@pytest.mark.parametrize("category_ids", [(0, 1), (1, 2), ("1", "2"), (1.0, 2.0), ("ship", "car")])
def test_category_ids_from_0_or_1_give_the_same_score(dataset, tmp_path, category_ids):
    assert evaluate_rows(dataset, tmp_path, make_coco_rows(category_ids))["map50"] == 1


@pytest.mark.parametrize("category_ids", [(3, 1), (7, 1)])
def test_category_ids_that_fit_no_numbering_are_rejected(dataset, tmp_path, category_ids):
    with pytest.raises(UserError, match="category_id"):
        evaluate_rows(dataset, tmp_path, make_coco_rows(category_ids))


def test_whole_coco_file_uses_its_own_tables(dataset, tmp_path):
    content = {
        "images": [{"id": 9, "file_name": "2.jpg"}],
        "categories": [{"id": 0, "name": "car"}],
        "annotations": [{"image_id": 9, "category_id": 0, "bbox": [20, 15, 40, 30], "score": 1}],
    }
    classes = evaluate_rows(dataset, tmp_path, content)["classes"]
    assert (classes["ship"]["ap"], classes["car"]["ap"]) == (0, 1)


def test_detections_of_classes_without_objects_are_reported(dataset, tmp_path):
    rows = make_rows(["ship", "car"]) + make_rows(["ufo", "ufo"]) + make_rows(["tank"])
    metrics = evaluate_rows(dataset, tmp_path, rows, classes=["ship", "tank"])
    assert metrics["unscored_detections"] == {"ufo": 2, "tank": 1}


def test_class_map_renames_and_merges_dataset_classes(dataset, tmp_path):
    class_map = {"Ship": "vehicle", "car": "vehicle"}
    metrics = evaluate_rows(dataset, tmp_path, make_rows(["vehicle"] * 2), class_map=class_map)
    assert metrics["classes"] == {"vehicle": {"ap": 1, "ap_voc07": 1, "objects": 2}}


def test_detection_off_its_image_is_a_false_positive(dataset, tmp_path):
    rows = make_rows(["ship", "car"])
    rows += [rows[0] | {"box": box} for box in ([900, 900, 950, 950], [5, 5, 5, 5])]
    assert evaluate_rows(dataset, tmp_path, rows)["precision"] == 0.5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image": "other.jpg"}, "other.jpg"),
        ({"label": "ufo"}, "none of the classes"),
        ({"box": [50, 50, 10, 10]}, "x1, y1, x2, y2"),
        ({"box": [1, 2, 3]}, "four numbers"),
        ({"score": float("nan")}, "detection 1"),
        ({"image": 3}, "by number"),
    ],
)
def test_invalid_detection_is_rejected(dataset, tmp_path, change, cause):
    with pytest.raises(UserError, match=cause):
        evaluate_rows(dataset, tmp_path, [make_rows(["ship"])[0] | change])


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=5) | st.dictionaries(st.text(max_size=2), values),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.data())
def test_mutated_file_gives_its_boxes_or_a_user_error(dataset, tmp_path_factory, data):
    rows = data.draw(st.sampled_from([make_rows(CLASSES[:2]), make_coco_rows((0, 1))]))
    if data.draw(st.booleans()):
        rows = [rows[0], rows[1] | {data.draw(st.sampled_from([*rows[1]])): data.draw(JSON_VALUES)}]
        content = json.dumps(rows).encode()
    else:
        content = json.dumps(rows).encode()
        start = data.draw(st.integers(content.index(b"}"), len(content)))
        content = content[:start] + data.draw(st.binary(max_size=2)) + content[start + 1 :]
    path = write_file(tmp_path_factory.getbasetemp() / "mutated.json", content)
    try:
        detections = read_results(path, dataset, dataset.samples)
    except UserError:
        return
    assert sum(map(len, detections)) == 2
    np.testing.assert_array_equal(detections[0].boxes[0], BOX)
