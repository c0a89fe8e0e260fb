import os
import shutil

import numpy as np
import pytest
from typer import Exit

from tests.data.label_files import (
    SHIP,
    write_dataset,
    write_tile,
    write_voc_file,
)
from tests.helpers import write_image, write_raster
from tfssd.cli.data import inspect
from tfssd.data.inspection import inspect_dataset
from tfssd.data.loader import parse_dataset


def get_errors(directory, bands=None):
    report = inspect_dataset(parse_dataset(directory), bands)
    return "\n".join(report["problems"][: report["errors"]])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_truncated_image_is_an_error(tmp_path, name):
    path = (write_tile if name == "a.tif" else write_image)(tmp_path / name)
    write_voc_file(tmp_path, [SHIP])
    assert not get_errors(tmp_path)
    os.truncate(path, path.stat().st_size * 3 // 4)
    assert name in get_errors(tmp_path)


def test_missing_image_gives_exit_status_1(tmp_path, capsys):
    write_voc_file(tmp_path, [SHIP])
    with pytest.raises(Exit) as exit_info:
        inspect(tmp_path)
    assert exit_info.value.exit_code == 1
    assert "has no image" in capsys.readouterr().out


def test_ambiguous_bands_are_an_error_until_selected(tmp_path):
    write_raster(tmp_path / "a.tif", np.ones((5, 60, 80), np.uint16))
    write_voc_file(tmp_path, [SHIP])
    assert "--bands" in get_errors(tmp_path)
    assert not get_errors(tmp_path, (3, 2, 1))


@pytest.mark.parametrize("empty_split", ["train", "val"])
def test_split_without_objects_is_an_error(tmp_path, empty_split):
    for split in ("train", "val"):
        write_dataset(tmp_path / split, "voc", [] if split == empty_split else [SHIP])
    assert f"the {empty_split} split" in get_errors(tmp_path)


def test_dataset_without_objects_is_an_error(tmp_path):
    write_dataset(tmp_path, "voc", [])
    assert "no objects" in get_errors(tmp_path)


def test_counts_and_duplicates_across_splits(tmp_path):
    write_dataset(tmp_path / "train", "voc", [SHIP, ("ship", (0, 0, 40, 10))])
    shutil.copytree(tmp_path / "train", tmp_path / "val")
    report = inspect_dataset(parse_dataset(tmp_path))
    assert (report["classes"], report["object_sizes"]) == ({"ship": 4}, {"ship": [20, 30, 40]})
    assert report["problem_counts"] == {"identical images": 1}
