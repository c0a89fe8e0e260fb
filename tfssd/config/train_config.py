"""The settings of a training run. docs/settings.md describes each one."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from pydantic.dataclasses import dataclass

from tfssd.config.migrations import migrate_train_config
from tfssd.config.validation import Fraction, PathText, report_validation_errors
from tfssd.errors import UserError

# Pairs instead of a dict, so that a TrainConfig is hashable.
ClassMap = Annotated[
    tuple[tuple[str, str], ...],
    BeforeValidator(lambda value: tuple(value.items()) if isinstance(value, Mapping) else value),
]


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class TrainConfig:
    """The defaults are the paper's."""

    variant: str = "dc-cbam-fl"
    preset: str = "paper"
    seed: NonNegativeInt = 0

    architecture: str = "ssd"
    backbone: str | None = None
    attention: str = "dc-cbam"
    rotated: bool = False
    pyramid_filters: PositiveInt = 128
    max_stride: Literal[16, 32] = 32
    width: PositiveFloat = 1.0
    weights: PathText = "imagenet"
    init: PathText | None = None
    priors: Literal["paper", "data"] = "paper"
    scale: PositiveFloat | None = None
    frozen_stages: NonNegativeInt = 0
    frozen_norms: bool = False

    class_loss: str = "focal"
    focal_alpha: Fraction = 0.4
    focal_gamma: NonNegativeFloat = 3.0

    classes: tuple[str, ...] | None = None
    class_map: ClassMap = ()
    area: PathText | None = None
    bands: tuple[PositiveInt, ...] | None = None
    negatives: bool = True
    crop: PositiveInt = 300
    min_zoom: PositiveFloat = 0.6
    max_zoom: PositiveFloat = 1.8
    balance: Fraction = 0.0
    balance_images: bool = False
    mosaic: Fraction = 0.0
    rotation: Fraction = 0.0
    color_shift: Fraction = 0.0
    grayscale: Fraction = 0.0
    blur: Fraction = 0.0
    cache_gb: NonNegativeFloat = 1.0

    steps: PositiveInt | None = 50_000
    minutes: PositiveFloat | None = None
    batch_size: PositiveInt = 32
    micro_batch: PositiveInt | None = None
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    learning_rate: PositiveFloat = 0.001
    backbone_rate: NonNegativeFloat = 1.0
    deep_rate: NonNegativeFloat = 1.0
    decay: Literal["exponential", "cosine"] = "exponential"
    final_rate: Fraction = 0.1
    warmup: Fraction = 0.01
    momentum: Fraction = 0.94
    weight_decay: NonNegativeFloat = 0.0001
    clip_norm: PositiveFloat | None = None
    averaging: Fraction = 0.0
    validations: PositiveInt = 20

    precision: Literal["auto", "float32", "mixed_bfloat16"] = "auto"
    xla: bool | None = None
    fast_cpu: bool = True

    def __post_init__(self) -> None:
        if self.steps and self.minutes:
            raise UserError(f"Give steps={self.steps} or minutes={self.minutes:g}, not both")
        if self.min_zoom > self.max_zoom:
            raise UserError(f"min_zoom={self.min_zoom} exceeds max_zoom={self.max_zoom}")

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], format_version: int) -> "TrainConfig":
        """Validate the settings that a run of `format_version` has stored."""
        with report_validation_errors("stored setting"):
            return cls(**migrate_train_config(stored, format_version))
