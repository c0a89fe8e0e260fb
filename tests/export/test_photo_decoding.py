import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.helpers import write_image
from tfssd.export.photo_decoding import decode_photo
from tfssd.imaging.loader import open_image


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "byte_order"), [("a.jpg", "<"), ("a.jpg", ">"), ("a.png", ">")])
def test_graph_decodes_as_pillow_does(tmp_path, name, byte_order, orientation):
    exif = Image.Exif()
    exif.endian, exif[ExifTags.Base.Orientation] = byte_order, orientation
    path = write_image(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(decode_photo(path.read_bytes()), open_image(path).get_pixels())
