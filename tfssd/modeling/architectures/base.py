"""The interface of an architecture."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfssd.config.model_config import ModelConfig
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.modeling.losses import LossSums
from tfssd.utils.types import Tensor


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The part of a detector that follows the backbone.

    Attributes:
        build: From the backbone's feature maps to the heads' prediction maps.
        compute_loss: From the model's outputs, `gt_boxes` [B, G, 4] and `gt_labels` [B, G].
        class_losses: The values of the `class_loss` setting that `compute_loss` supports.
        default_backbone: A key of `BACKBONES`.
        default_variant: The variant whose settings apply when only the architecture is named.
        head_layers: The names of the layers from `LayerFactory.make_head`.
        deep_layers: The names of the layers whose learning rate is multiplied by `deep_rate`.
        supports_rotated: Whether `compute_loss` takes rotated boxes, [B, G, 8].
        model_config_fields: The `ModelConfig` values that differ from its defaults.
    """

    build: Callable[[Sequence[Tensor], LayerFactory], list[Tensor]]
    compute_loss: Callable[[Mapping[str, Tensor], Tensor, Tensor, ModelConfig], LossSums]
    class_losses: tuple[str, ...]
    default_backbone: str
    default_variant: str
    head_layers: tuple[str, ...]
    deep_layers: tuple[str, ...] = ()
    supports_rotated: bool = False
    model_config_fields: Mapping[str, Any] = field(default_factory=dict)
