import pytest

from tests.data.label_files import (
    get_diagnostic_kinds,
    write_dataset,
)
from tests.helpers import write_file
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


@pytest.fixture
def root(tmp_path):
    for directory in ("north", "south"):
        write_dataset(tmp_path / directory, "voc")
    return tmp_path


@pytest.mark.parametrize("line", ["North\\A.JPG\r\n", "./north/a", '"/old/north/a.png"'])
def test_path_spellings(root, line):
    write_file(root / "splits/train.txt", line)
    write_file(root / "splits/valid.txt", "")
    dataset = load_dataset(root)
    assert dataset.splits == {"train": ["north/a.jpg"], "val": []}
    assert get_diagnostic_kinds(dataset) == ["in no split"]


@pytest.mark.parametrize(
    ("line", "cause"), [("a", "could be"), ("west/a.jpg", "no labelled image")]
)
def test_ambiguous_or_unknown_path_is_rejected(root, line, cause):
    write_file(root / "splits/train.txt", line)
    with pytest.raises(UserError, match=f"train.txt line 1.*{cause}"):
        load_dataset(root)


def test_trainval_excludes_val_and_must_not_overlap_test(root):
    write_file(root / "ImageSets/Main/trainval.txt", "north/a\nsouth/a")
    write_file(root / "ImageSets/Main/val.txt", "south/a")
    assert load_dataset(root).splits == {"train": ["north/a.jpg"], "val": ["south/a.jpg"]}
    write_file(root / "ImageSets/Main/test.txt", "north/a")
    with pytest.raises(UserError, match="both train and test"):
        load_dataset(root)
