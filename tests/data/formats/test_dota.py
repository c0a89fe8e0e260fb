import pytest

from tests.data.label_files import (
    SHIP,
    get_objects,
    write_dataset,
)
from tests.helpers import write_file, write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError

CORNERS = "10 30 20 20 30.0 30 20 40"


def test_headers_difficulty_background_and_splits(tmp_path):
    lines = "imagesource:GoogleEarth", "gsd:0.1", f"{CORNERS} small-vehicle 0", f"{CORNERS} ship 2"
    write_file(tmp_path / "train/labelTxt/a.txt", "\r\n".join([*lines, f"{CORNERS} oil tank"]))
    write_file(tmp_path / "val/labelTxt/a.txt", "")
    for path in ("train/images/a.png", "val/images/a.png", "test/images/b.png"):
        write_image(tmp_path / path)
    dataset = load_dataset(tmp_path)
    assert get_objects(dataset) == [
        (name, SHIP[1]) for name in ("small-vehicle", "ship", "oil tank")
    ]
    assert [sample.difficult.tolist() for sample in dataset.samples] == [[False, True, False], []]
    assert dataset.splits == {"train": ["train/images/a.png"], "val": ["val/images/a.png"]}


@pytest.mark.parametrize(
    "line", [CORNERS, f"{CORNERS} ship 0.9", f"{CORNERS} 5 6 ship 0", "1 2 3 4 ship 0"]
)
def test_malformed_line_is_rejected(tmp_path, line):
    write_file(write_dataset(tmp_path, "dota"), f"gsd:1\n{line}")
    with pytest.raises(UserError, match=r"a\.txt line 2"):
        load_dataset(tmp_path)
