"""From an image to network inputs: the scale, the choice of one view or tiles, and padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2

from tfssd.config.model_config import ModelConfig
from tfssd.constants import PAD_VALUE
from tfssd.errors import UserError
from tfssd.imaging.source import ImageSource
from tfssd.inference.tiling import Tiling, View
from tfssd.utils.types import Array

MAX_RESIZE_RATIO = 1.25  # a fixed-size network tiles images this much longer than its training set
MIN_SCALE, MAX_SCALE = 1 / 64, 16


@dataclass(frozen=True, eq=False)
class NetworkInput:
    view: View
    pixels: Array | None  # padded; None if the view is all nodata or outside the area
    valid: Array | None  # the mask of allowed box centers; None allows all


class Preprocessor:
    def __init__(
        self,
        model_config: ModelConfig,
        bands: Sequence[int] | None = None,
        area: Any = None,
    ) -> None:
        self.model_config = model_config
        self.area = None
        if area is not None:
            from tfssd.inference.area import Area  # Shapely slows the start

            self.area = Area(area)
        self.bands = tuple(bands) if bands else model_config.bands

    def plan_views(self, image: ImageSource, scale: float | None = None) -> View | Tiling:
        """Return one view of the whole image, or a tiling. `scale` overrides the resolution."""
        config, size = self.model_config, (image.width, image.height)
        known_scale = (scale, scale) if scale else self.get_resolution_scale(image)
        scale_x, scale_y = known_scale or (1, 1)
        zoom = scale_x * config.scale, scale_y * config.scale
        width, height = image.width * zoom[0], image.height * zoom[1]
        if not config.input_size:
            if max(width, height) <= config.tile_size:
                return View(image.window, (max(1, round(width)), max(1, round(height))))
            return Tiling(size, zoom, config.tile_size, config.tile_overlap, fixed_size=False)
        # A fixed-size network is trained on whole resized images, so resize those of similar size.
        is_small = known_scale and max(width, height) < config.input_size / MAX_RESIZE_RATIO
        longer_side = max(image.width * scale_x, image.height * scale_y)
        if not (scale or is_small or longer_side > MAX_RESIZE_RATIO * config.max_image_size):
            return View(image.window, (config.input_size, config.input_size))
        return Tiling(size, zoom, config.input_size, config.tile_overlap, fixed_size=True)

    def list_views(self, image: ImageSource) -> list[View]:
        plan = self.plan_views(image)
        return [plan] if isinstance(plan, View) else [view for view, _ in plan.list_tiles()]

    def read(self, image: ImageSource, view: View) -> NetworkInput:
        valid = self.area.compute_mask(image, view) if self.area else None
        if valid is None or valid.any():
            has_data = image.read_mask(view.window, view.size)
            if has_data is not None:
                valid = has_data if valid is None else valid & has_data
        if valid is not None and not valid.any():
            return NetworkInput(view, None, None)
        pixels, (width, height) = image.read(view.window, view.size), self.get_padded_size(view)
        right, bottom = width - view.size[0], height - view.size[1]
        if right or bottom:
            pixels = cv2.copyMakeBorder(
                pixels, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=PAD_VALUE
            )
        return NetworkInput(view, pixels, valid)

    def get_padded_size(self, view: View) -> tuple[int, int]:
        config = self.model_config
        width, height = (config.input_size or n + -n % config.size_divisor for n in view.size)
        return width, height

    def get_resolution_scale(self, image: ImageSource) -> tuple[float, float] | None:
        """Return the x and y scale to the model's ground resolution, if both are known."""
        scale = self.model_config.get_resolution_scale(image.resolution)
        if scale and not MIN_SCALE <= scale[0] <= MAX_SCALE:
            raise UserError(
                f"{image.name} has pixels {scale[0]:.3g} times the size of the model's "
                f"{self.model_config.meters_per_pixel:.3g} m: check its CRS, or give --scale"
            )
        return scale
