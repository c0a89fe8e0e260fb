"""The implementation of `Detections.plot` and `Detections.save`."""

from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from tfssd.errors import UserError
from tfssd.imaging.georeference import Georeference
from tfssd.imaging.loader import ImageInput, open_image
from tfssd.inference.writers import (
    MAP_SUFFIXES,
    ImageResult,
    check_results_output,
    get_writer,
    require_georeference,
)
from tfssd.structures.detections import Detections
from tfssd.utils.outputs import IMAGE_OUTPUT_SUFFIXES
from tfssd.visualization.drawing import draw_overview, save_image


def plot_detections(detections: Detections, image: ImageInput | None) -> Image.Image:
    if image is not None:
        source = open_image(image)
    elif detections.image_file:
        source = open_image(*detections.image_file)
    else:
        raise UserError("These detections are not from a file: give the image as image=")
    return Image.fromarray(draw_overview(source, detections))


def save_detections(
    detections: Detections, path: Path, image: ImageInput | None, *, overwrite: bool
) -> None:
    if path.suffix.lower() in IMAGE_OUTPUT_SUFFIXES:
        save_image(np.asarray(plot_detections(detections, image)), path)
        return
    name = detections.image_file.path if detections.image_file else ""
    georeference = cast(Georeference | None, detections.georeference)
    check_results_output(path, overwrite=overwrite)
    if path.suffix.lower() in MAP_SUFFIXES:
        require_georeference(georeference, name or "the image", path)
    get_writer(path)([ImageResult(name, detections, georeference)], path)
