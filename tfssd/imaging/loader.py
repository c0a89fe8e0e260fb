"""Opening an image with the reader that suits it."""

import re
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from tfssd.constants import MAX_PHOTO_PIXELS
from tfssd.errors import UserError, format_error
from tfssd.imaging.paths import find_sidecar, is_virtual_path
from tfssd.imaging.pillow_source import (
    DECODE_ERRORS,
    PillowImageSource,
    get_exif_transform,
    remove_alpha,
)
from tfssd.imaging.source import ArrayImageSource, ImageSource
from tfssd.imaging.stretch import ValueRange
from tfssd.structures.detections import ImageFile
from tfssd.utils.types import Array

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

type ImageInput = str | Path | Array | Image.Image | DatasetReader

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".gif"}
IMAGE_SUFFIXES = PHOTO_SUFFIXES | {".tif", ".tiff", ".vrt", ".jp2", ".img", ".ntf"}
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF")
# An .aux.xml file with none of these elements holds only statistics, which QGIS writes on opening.
_AUX_RASTER_ELEMENTS = re.compile(rb"<(SRS|GeoTransform|GCPList|NoDataValue|GeodataXform)\b")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def open_image(
    source: ImageInput,
    bands: tuple[int, ...] | None = None,
    value_range: ValueRange | None = None,
) -> ImageSource:
    """Open an image without decoding its pixels.

    Args:
        source: A file, a GDAL virtual path such as /vsizip/a.zip/b.tif, a uint8 array, a PIL image
            or an open rasterio dataset.
        bands: One or three of a raster's bands, counted from 1. A photo is always RGB.
        value_range: The values that map to 0 and 255, shared by the rasters of a dataset. It does
            not apply to 8-bit data. A raster that does not fit it, such as one from another
            sensor, is stretched by its own values, as it is by default.
    """
    if isinstance(source, np.ndarray):
        return ArrayImageSource(_convert_to_rgb(source))
    if isinstance(source, Image.Image):
        if source.mode[0] in "IF":
            raise UserError(f"a PIL image must be 8-bit, but has mode {source.mode}: give its file")
        return ArrayImageSource(np.asarray(remove_alpha(ImageOps.exif_transpose(source))))
    if not isinstance(source, str | Path):
        if not hasattr(type(source), "colorinterp"):
            raise UserError(f"expected a path, an array or an image, but received {type(source)}")
    elif not is_virtual_path(source):
        path = Path(source)
        if not path.exists():
            raise UserError(f"{path} does not exist")
        if not (path.is_file() or path.is_dir()):  # opening a pipe would block
            raise UserError(f"{path} is not a regular file")
        if path.suffix.lower() in PHOTO_SUFFIXES and (photo := _open_photo(path)):
            photo.file = ImageFile(str(path))
            return photo
    from tfssd.imaging.gdal_source import GdalImageSource

    raster = GdalImageSource(source, bands, value_range)
    name = str(source) if isinstance(source, str | Path) else source.name
    raster.file = ImageFile(name, bands, value_range)
    return raster


def _open_photo(path: Path) -> PillowImageSource | None:
    """Return None if the file needs GDAL."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            header = Image.open(path, formats=PILLOW_FORMATS)
        with header:
            if _has_high_bit_depth(header) or header.width * header.height > MAX_PHOTO_PIXELS:
                return None
            photo = PillowImageSource(path, header)
        aux_path = find_sidecar(path, f"{path.suffix}.aux.xml")
        has_raster_metadata = aux_path and _AUX_RASTER_ELEMENTS.search(aux_path.read_bytes())
    except Image.DecompressionBombError:
        return None
    except DECODE_ERRORS as error:
        raise UserError(f"{path} is a broken image: {format_error(error)}") from error
    if has_raster_metadata and photo.orientation == 1:
        return None
    if (has_raster_metadata or find_sidecar(path, ".prj", ".PRJ")) and find_spec("rasterio"):
        from tfssd.imaging.gdal_dataset import open_dataset

        # GDAL ignores the EXIF orientation, so its transform refers to the stored pixels.
        if georeference := open_dataset(path)[1]:
            size = photo.width, photo.height
            to_upright = get_exif_transform(photo.orientation, *size)
            photo.georeference = georeference.transform_pixel_grid(to_upright, size)
    return photo


def _has_high_bit_depth(header: Image.Image) -> bool:
    # Pillow would keep only the top 8 of 16 bits, which leaves most satellite images black.
    return header.mode[0] in "IF" or any(";16B" in str(tile.args) for tile in header.tile)  # type: ignore[attr-defined]


def _convert_to_rgb(array: Array) -> Array:
    has_image_shape = array.ndim >= 2 and array.shape[2:] in ((), (1,), (3,))
    if array.dtype != np.uint8 or not array.size or not has_image_shape:
        raise UserError(
            f"an image array must be uint8 [height, width, 3] RGB or gray, "
            f"not {array.dtype} {list(array.shape)}"
        )
    return array if array.shape[2:] == (3,) else np.dstack([array] * 3)
