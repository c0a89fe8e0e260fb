import numpy as np
import pytest

from tests.helpers import write_file, write_image
from tfssd.errors import UserError
from tfssd.utils.outputs import check_image_output, check_json_output, check_text_output
from tfssd.visualization.drawing import save_image
from tfssd.visualization.figures import create_figure, save_figure


@pytest.mark.parametrize("name", ["a.jpg", "a.PNG"])
def test_image_replaces_only_own_output_of_same_kind(tmp_path, name):
    path, pixels = tmp_path / name, np.zeros((8, 8, 3), np.uint8)
    save_image(pixels, path, "sample sheet")
    save_image(pixels, path, "sample sheet")
    with pytest.raises(UserError, match="not tfssd's drawing output"):
        save_image(pixels, path, "drawing")
    expected = write_image(path).read_bytes()
    with pytest.raises(UserError, match="not tfssd's sample sheet output"):
        save_image(pixels, path, "sample sheet")
    assert path.read_bytes() == expected


def test_figure_is_marked(tmp_path):
    save_figure(create_figure(1, 1), tmp_path / "a.png")
    check_image_output(tmp_path / "a.png", "figure")
    with pytest.raises(UserError, match="not tfssd's drawing output"):
        check_image_output(tmp_path / "a.png", "drawing")


@pytest.mark.parametrize("content", ['{"images": []}', '[{"a": 1}, 2]', "a,b", b"\xff\xfe\xfd"])
def test_text_outputs_are_recognized_by_structure(tmp_path, content):
    check_json_output(write_file(tmp_path / "own.json", '[{"a": 1, "b": 2}]'), "table", ["a"])
    check_text_output(write_file(tmp_path / "own.csv", "x,y\n1,2\n"), "table", "x,y\n")
    check_text_output(write_file(tmp_path / "empty.csv", ""), "table", "x,y\n")
    path = write_file(tmp_path / "other", content)
    with pytest.raises(UserError, match="not tfssd's table output"):
        check_json_output(path, "table", ["a"])
    with pytest.raises(UserError, match="not tfssd's table output"):
        check_text_output(path, "table", "x,y\n")


def test_unwritable_path_is_refused_and_nothing_is_created(tmp_path):
    check_image_output(tmp_path / "new" / "a.jpg", "drawing")
    assert not list(tmp_path.iterdir())
    with pytest.raises(UserError, match="Not a directory"):
        check_image_output(write_file(tmp_path / "file", "") / "a" / "b.jpg", "drawing")
