import pytest

from tests.data.label_files import (
    SHIP,
    get_objects,
)
from tests.helpers import write_file, write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


def write_nwpu(directory, labels):
    write_file(directory / "ground truth/001.txt", labels)
    write_image(directory / "positive image set/001.jpg")
    write_image(directory / "negative image set/001.jpg")
    return directory


@pytest.mark.parametrize(
    "labels",
    ["(10,20),(30,40),2", "\ufeff( 10, 20),( 30, 40),2 \r\n\r\n", "\n(10,20) , (30,40), 2\r"],
)
def test_whitespace_and_line_endings(tmp_path, labels):
    dataset = load_dataset(write_nwpu(tmp_path, labels))
    negative, _ = dataset.samples
    assert (negative.id, len(negative.boxes)) == ("negative image set/001.jpg", 0)
    assert get_objects(dataset) == [SHIP]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("1 0.5 0.5 0.1 0.1", "YOLO"),
        ("(1,2),(3,4),11", "class 11"),
        ("(1,2),(3,4),1".encode("utf-16"), "UTF-8"),
    ],
)
def test_errors_name_the_file_and_cause(tmp_path, labels, cause):
    with pytest.raises(UserError, match=f"001.txt.*{cause}"):
        load_dataset(write_nwpu(tmp_path, labels))


def test_real_dataset_has_its_documented_counts(shared):
    dataset = load_dataset(shared / "nwpu-vhr10")
    box_counts = {sample.id: len(sample.boxes) for sample in dataset.samples}
    counts = [(len(ids), sum(map(box_counts.get, ids))) for ids in dataset.splits.values()]
    assert counts == [(492, 2374), (62, 287), (123, 650)]
