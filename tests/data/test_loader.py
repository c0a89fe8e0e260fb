import cProfile
import pstats

import pytest

from tests.data.label_files import (
    SHIP,
    WRITERS,
    get_objects,
    write_dataset,
    write_voc_file,
)
from tests.helpers import write_file, write_image
from tfssd.data.loader import load_dataset


def count_calls(directory):
    with cProfile.Profile() as profile:
        dataset = load_dataset(directory)
    return pstats.Stats(profile).total_calls, dataset


@pytest.mark.parametrize("label_directory", ["images", "labels"])
def test_call_count_is_linear_in_directories_with_equal_file_names(tmp_path, label_directory):
    image = write_image(tmp_path / "image.png").read_bytes()
    call_counts = []
    for count in (40, 40, 160):  # the first load includes imports
        root = tmp_path / str(count)
        for index in range(count):
            write_file(root / f"images/{index}/image.png", image)
            write_voc_file(root / f"{label_directory}/{index}", [(index, SHIP[1])], stem="image")
        write_file(root / "splits/train.txt", "".join(f"{i}\\image\n" for i in range(count)))
        call_count, dataset = count_calls(root)
        call_counts.append(call_count)
        assert [name for name, _ in get_objects(dataset)] == [
            s.path.parent.name for s in dataset.samples
        ]
    assert call_counts[2] < 4.2 * call_counts[1]


@pytest.mark.parametrize("format_name", WRITERS)
def test_call_count_is_linear_in_boxes(tmp_path, format_name):
    call_counts = []
    for count in (100, 100, 400):  # the first load includes imports
        write_dataset(tmp_path, format_name, [SHIP] * count)
        call_count, dataset = count_calls(tmp_path)
        call_counts.append(call_count)
        assert len(get_objects(dataset)) == count
    assert call_counts[2] < 4.2 * call_counts[1]
