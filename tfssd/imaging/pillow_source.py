"""Photos, decoded whole and rotated by their EXIF orientation."""

import struct
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tfssd.errors import UserError, format_error
from tfssd.imaging.alpha import is_transparency
from tfssd.imaging.source import ArrayImageSource
from tfssd.utils.types import Array

DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error)


class PillowImageSource(ArrayImageSource):
    """Reads the header now and the pixels on first use."""

    def __init__(self, path: Path, header: Image.Image) -> None:
        self.name = str(path)
        self._decoded: Array | None = None
        # getexif() decodes a PNG whose header has no EXIF data.
        if "exif" in header.info or "xmp" in header.info:
            orientation = header.getexif().get(ExifTags.Base.Orientation, 1)
            self.orientation = int(orientation) if orientation in range(1, 9) else 1
        self.width, self.height = header.size[::-1] if 5 <= self.orientation <= 8 else header.size

    def get_pixels(self) -> Array:
        if self._decoded is None:
            try:
                with Image.open(self.name) as image:
                    if self.orientation != 1:
                        ImageOps.exif_transpose(image, in_place=True)
                    self._decoded = np.asarray(remove_alpha(image))
            except DECODE_ERRORS as error:
                raise UserError(f"{self.name} is a broken image: {format_error(error)}") from error
        return self._decoded


def remove_alpha(image: Image.Image) -> Image.Image:
    if image.mode in ("RGBA", "LA"):
        alpha, color = (np.asarray(image.getchannel(channel)) for channel in ("A", 0))
        if not is_transparency(alpha, color):
            return image.convert("RGB")
    if image.has_transparency_data:  # black, like a raster's nodata
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def get_exif_transform(orientation: int, width: int, height: int) -> Array:
    """Return the 2×3 map from stored pixels to the upright `width` × `height` image."""
    matrix = np.eye(3)[[1, 0] if 5 <= orientation <= 8 else [0, 1]]
    for axis, length, mirrored in ((0, width, (2, 3, 6, 7)), (1, height, (3, 4, 7, 8))):
        if orientation in mirrored:
            matrix[axis] = (0, 0, length) - matrix[axis]
    return matrix
