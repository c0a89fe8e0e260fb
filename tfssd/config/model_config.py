"""The configuration stored in every saved or exported model, so that any runtime can use it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, field
from typing import Any

from pydantic import ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from tfssd.config.migrations import FORMAT_VERSION, migrate_model_config
from tfssd.config.validation import Fraction, report_validation_errors


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class ModelConfig:
    """A detector's network, its inference parameters, and what it records about its data.

    The defaults are those of a fully convolutional network. An architecture overrides them.
    """

    # The network. A part that is in no registry is named "custom:" and its class or function.
    classes: tuple[str, ...]
    architecture: str = "fast"
    backbone: str = "resnet18"
    attention: str = "none"
    rotated: bool = False
    pyramid_filters: PositiveInt = 128
    width: PositiveFloat = 1.0
    anchor_sizes: tuple[PositiveFloat, ...] = ()  # of SSD300's anchors
    strides: tuple[PositiveInt, ...] = (8, 16, 32)  # of an anchor-free head's prediction maps
    backbone_layers: tuple[str, ...] = ()  # only for a backbone that names no stages
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)  # ImageNet's, for RGB in 0-255
    std: tuple[PositiveFloat, ...] = (58.395, 57.12, 57.375)

    # The loss.
    class_loss: str = "quality-focal"
    focal_alpha: Fraction = 0.4
    focal_gamma: NonNegativeFloat = 3.0

    # Inference. Sizes are in network pixels.
    input_size: PositiveInt | None = None  # None accepts any multiple of size_divisor
    size_divisor: PositiveInt = 32
    tile_size: PositiveInt = 1536
    tile_overlap: NonNegativeInt = 64
    max_candidates: PositiveInt = 30_000  # boxes that enter NMS, per image or tile
    max_detections: PositiveInt = 5_000  # boxes that leave NMS, per image or tile
    box_voting: bool = True
    score_threshold: Fraction = 0.5

    # The training data. Sizes are in its pixels.
    scale: PositiveFloat = 1.0  # network pixels per data pixel; the median with a fixed input_size
    # For `--scale auto`: the octave on which the score profiles of these objects are centered. It
    # is negative if training zoomed out further than in.
    profile_origin: float = 0.0
    max_image_size: PositiveInt = 2048
    object_sizes: tuple[float, ...] = ()  # the 1st and 99th percentile of the longer box side
    meters_per_pixel: PositiveFloat | None = None
    bands: tuple[int, ...] | None = None
    value_range: tuple[float, float] | None = None  # the raster values mapped to 0 and 255
    split_record: dict[str, tuple[str, ...]] = field(default_factory=dict)  # image keys by split

    format_version: int = FORMAT_VERSION

    @property
    def softmax(self) -> bool:
        """Whether scores are a softmax over background and the classes, instead of sigmoids."""
        return self.class_loss in ("softmax", "focal")

    @property
    def votes(self) -> bool:
        """Whether box voting applies. The corners of rotated boxes have no order to average in."""
        return self.box_voting and not self.rotated

    @property
    def offset_count(self) -> int:
        return 9 if self.rotated else 4

    @property
    def box_size(self) -> int:
        """The number of coordinates of a box: xyxy, or four corners if it is rotated."""
        return 8 if self.rotated else 4

    @property
    def logit_count(self) -> int:
        return len(self.classes) + self.softmax

    def get_resolution_scale(
        self, resolution: tuple[float, float] | None
    ) -> tuple[float, float] | None:
        """Return the x and y factors from `resolution` to `meters_per_pixel`, if both are known."""
        if resolution is None or self.meters_per_pixel is None:
            return None
        return resolution[0] / self.meters_per_pixel, resolution[1] / self.meters_per_pixel

    def get_network_size(
        self, size: tuple[int, int], resolution: tuple[float, float] | None = None
    ) -> tuple[int, int]:
        """Return the network input size, before padding, for a whole image of `size`."""
        if self.input_size:
            return self.input_size, self.input_size
        scale_x, scale_y = self.get_resolution_scale(resolution) or (1, 1)
        width, height = size[0] * scale_x * self.scale, size[1] * scale_y * self.scale
        return max(1, round(width)), max(1, round(height))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "ModelConfig":
        return cls.from_stored(json.loads(text))

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "ModelConfig":
        """Validate the fields that any released format version has stored."""
        with report_validation_errors("stored model field"):
            return cls(**migrate_model_config(stored))
