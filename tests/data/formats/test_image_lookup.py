from pathlib import Path

import pytest

from tfssd.data.formats.image_lookup import ImageLookup
from tfssd.errors import UserError


@pytest.mark.parametrize(
    ("label_file", "expected"),
    [
        ("labels/north/a.xml", "images/north/a.jpg"),
        ("labels/1/2/a.xml", "images/1/2/a.jpg"),
        ("labels/2/1/a.xml", "images/2/1/a.jpg"),
        ("labels/1/1/a.xml", "images/1/1/a.jpg"),
        ("images/south/a.png.xml", "images/south/a.png"),
        ("labels/E\u0301.xml", "images/\u00e9.jpg"),
    ],
)
def test_directories_select_the_image(label_file, expected):
    images = [Path("images", name, "a.jpg") for name in ("north", "south", "1/2", "2/1", "1/1")]
    lookup = ImageLookup([*images, Path("images/south/a.png"), Path("images/\u00e9.jpg")])
    assert lookup.find_image(Path(label_file)) == Path(expected)


def test_tie_is_an_error():
    lookup = ImageLookup([Path("north/a.jpg"), Path("south/a.jpg")])
    with pytest.raises(UserError, match="could label"):
        lookup.find_image(Path("a.xml"))
