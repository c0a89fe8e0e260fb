"""The interface of a backbone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras

from tfssd.errors import UserError
from tfssd.modeling.backbones.pretrained import PretrainedWeights
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.utils.types import Tensor

# From RGB images in 0-255 to feature maps at strides 8, 16 and optionally 32.
type BackboneFunction = Callable[[Tensor], Sequence[Tensor]]

PROBE_SIZE = 256


@dataclass(frozen=True)
class Backbone:
    """A feature extractor.

    Attributes:
        build: Like a `BackboneFunction`, with a `LayerFactory` as its second argument. It applies
            the attention layers where it chooses.
        stage_prefixes: The layer name prefix of each stage, for `frozen_stages`.
        pretrained: The source of its ImageNet weights.
    """

    build: Callable[[Tensor, LayerFactory], Sequence[Tensor]]
    stage_prefixes: tuple[str, ...] = ()
    pretrained: PretrainedWeights | None = None

    @classmethod
    def from_function(cls, function: BackboneFunction) -> "Backbone":
        """Wrap a function or model that has its own weights. Attention follows each of its maps."""

        def build(images: Tensor, factory: LayerFactory) -> list[Tensor]:
            feature_maps = keras.tree.flatten(function(images))
            _check_strides(images, feature_maps)
            return [
                factory.apply_attention(f"attention{level}", features)
                for level, features in enumerate(feature_maps, 3)
            ]

        return cls(build)


def _check_strides(images: Tensor, feature_maps: list[Tensor]) -> None:
    size = images.shape[1] or PROBE_SIZE
    probe = keras.KerasTensor((None, size, size, 3))
    outputs = keras.tree.flatten(keras.Model(images, feature_maps).compute_output_spec(probe))
    map_sizes = [features.shape[1] for features in outputs]
    expected = [-(-size // stride) for stride in (8, 16, 32)]
    if map_sizes not in (expected, expected[:2]):
        raise UserError(
            f"A backbone must return feature maps at strides 8, 16 and optionally 32. For a "
            f"{size}-pixel input their heights must be {expected}, but they are {map_sizes}"
        )
