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

NAMES = "\nnames: [ship]\n"
SPLITS = {"train": ["a/images/1.jpg", "b/images/1.jpg"], "val": ["c/images/1.jpg"]}


def write_directories(root, *names):
    for name in names:
        write_image(root / name / "images/1.jpg")
        write_file(root / name / "labels/1.txt", YOLO_SHIP)


@pytest.mark.parametrize(
    ("config_path", "content"),
    [
        ("data/x.yaml", "train: [a/images, b/images]\nval: c/images\ntest:"),
        ("data/x.yml", "path: ../datasets/data\ntrain:\n - a\n - b\nvalid: c\\images"),
        ("data/x.yaml", "path: C:\\old\ntrain: [a/images, b/images]\nval: /content/x/c/images"),
        ("data/x.yaml", "train: lists/1.txt\nval: lists/2.txt"),
        ("data/configs/x.yaml", "path: ..\ntrain: [a/images, b/images]\nval: c/images"),
        ("configs/x.yaml", "path: {root}\ntrain: lists/1.txt\nval: c/images"),
        ("configs/x.yaml", "path: data\ntrain: [a/images, b/images]\nval: c/images"),
    ],
)
@pytest.mark.parametrize("is_relative", [False, True])
def test_split_entries(tmp_path, monkeypatch, config_path, content, is_relative):
    root = tmp_path / "data"
    write_directories(root, "a", "b", "c", "unlisted")
    write_file(root / "unlisted/labels/1.txt", "7 .5 .5 .1 .1")
    write_file(root / "lists/1.txt", f"./a/images/1.jpg\r\n{root}/b/images/1.jpg\r\n")
    write_file(root / "lists/2.txt", "D:\\old\\c\\images\\1.jpg")
    config = write_file(tmp_path / config_path, content.format(root=root) + NAMES)
    monkeypatch.chdir(config.parent)
    dataset = load_dataset(config.name if is_relative else config)
    assert (dataset.splits, get_objects(dataset)) == (SPLITS, [SHIP] * 3)


@pytest.mark.parametrize("data", ["export", "export/data.yaml"])
def test_roboflow_export(tmp_path, data):
    write_directories(tmp_path / "export", "train", "valid")
    write_image(tmp_path / "export/train/images/background.jpg")
    content = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 1"
    write_file(tmp_path / "export/data.yaml", content + NAMES)
    assert load_dataset(tmp_path / data).splits == {
        "train": ["train/images/1.jpg", "train/images/background.jpg"],
        "val": ["valid/images/1.jpg"],
    }


def test_entries_outside_the_config_directory(tmp_path):
    write_directories(tmp_path, "a", "c")
    write_file(tmp_path / "configs/x.yaml", "train: ../a/images\nval: ../c/images" + NAMES)
    dataset = load_dataset(tmp_path / "configs/x.yaml")
    assert dataset.splits == {"train": ["../a/images/1.jpg"], "val": ["../c/images/1.jpg"]}
    assert get_objects(dataset) == [SHIP] * 2


def test_named_config_is_used_and_unnamed_configs_must_agree(tmp_path):
    write_directories(tmp_path, "a")
    write_file(tmp_path / "cars.yaml", "names: {0: car}")
    config = write_file(tmp_path / "ships.yaml", NAMES)
    assert load_objects(config) == load_objects(tmp_path, labels=config) == [SHIP]
    with pytest.raises(UserError, match=r"cars\.yaml and .*ships\.yaml"):
        load_dataset(tmp_path)


def test_val_that_repeats_train_is_not_a_split(tmp_path):
    write_directories(tmp_path, "a")
    write_file(tmp_path / "data.yaml", "train: a/images\nval: a/images" + NAMES)
    assert load_dataset(tmp_path).splits == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("train: a/images\nval: val/images" + NAMES, "val='val/images'"),
        ("train: [a, b]\nval: b" + NAMES, "both train and val"),
        ("train: list.txt" + NAMES, "list.txt line 1"),
        ("names: {1: ship}", "from 0"),
        ("names: ship", "write a list"),
        ("epochs: 3", "add `names`"),
    ],
)
def test_invalid_config_is_rejected(tmp_path, content, cause):
    write_directories(tmp_path, "a", "b", ".")
    write_file(tmp_path / "list.txt", "./images/missing.jpg")
    with pytest.raises(UserError, match=cause):
        load_dataset(write_file(tmp_path / "data.yaml", content))
