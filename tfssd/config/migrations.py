"""Converters from each released format version to the current one.

The values here describe stored files, so they do not follow later changes to the defaults.
"""

from collections.abc import Mapping
from typing import Any

from tfssd.errors import UserError

FORMAT_VERSION = 2

_V1_RENAMED_MODEL_KEYS = {
    "prior_sizes": "anchor_sizes",
    "deviation": "std",
    "largest_image": "max_image_size",
    "metres_per_pixel": "meters_per_pixel",
}
# Version 1 derived these from `architecture`.
_V1_ARCHITECTURE_FIELDS: dict[str, dict[str, Any]] = {
    "ssd": {
        "backbone": "vgg16",
        "strides": (),
        "input_size": 300,
        "size_divisor": 1,
        "tile_size": 300,
        "tile_overlap": 60,
        "max_candidates": 2_000,
        "max_detections": 200,
        "box_voting": False,
    },
    "fast": {"backbone": "resnet18", "anchor_sizes": (), "class_loss": "quality-focal"},
}
_V1_REMOVED_SETTINGS = ("stretch", "tilt", "tint")  # augmentations, all off by default


def check_format_version(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{subject} has format version {version}, but this tfssd reads up to "
            f"{FORMAT_VERSION}: upgrade tfssd"
        )


def migrate_model_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    check_format_version(stored["format_version"], "The model")
    fields = dict(stored)
    if fields["format_version"] == 1:
        fields = {_V1_RENAMED_MODEL_KEYS.get(key, key): value for key, value in fields.items()}
        # Version 1 stored the activation, but not the loss. A run's settings have the loss.
        if not fields.pop("softmax", True):
            fields["class_loss"] = "sigmoid-focal"
        else:
            fields["class_loss"] = "softmax" if fields.get("attention") == "none" else "focal"
        fields["split_record"] = {"unrecorded": ()}
        fields |= _V1_ARCHITECTURE_FIELDS[fields["architecture"]]
    return fields | {"format_version": FORMAT_VERSION}


def migrate_train_config(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    fields = dict(stored)
    if version == 1:
        fields = {key: value for key, value in fields.items() if key not in _V1_REMOVED_SETTINGS}
    return fields
