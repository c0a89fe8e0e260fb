"""The last layer of every model, which also stores its `ModelConfig`."""

from typing import Any

import keras
from keras import ops

from tfssd.config.model_config import ModelConfig
from tfssd.errors import UserError
from tfssd.modeling.anchors import generate_cell_anchors, generate_ssd_anchors
from tfssd.modeling.box_coder import decode_distances, decode_offsets
from tfssd.modeling.rotated_boxes import decode_rotated_boxes
from tfssd.utils.types import Tensor


@keras.saving.register_keras_serializable("tfssd", name="Outputs")
class DetectionDecoder(keras.Layer):
    """Converts the heads' prediction maps to a dict of float32 tensors, for A anchors.

    For inference: `boxes` [B, A, 4], xyxy in input pixels, and `scores` [B, A, classes].
    For the loss: `offsets` [B, A, 4], `logits` [B, A, classes (+ 1)] and `priors`, the anchor
    boxes [1, A, 4]. Stored files refer to these by their alphabetical order. A rotated model has
    8 values in `boxes` and 9 in `offsets`; see `rotated_boxes`.
    """

    def __init__(self, model_config: ModelConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.model_config = model_config

    def call(self, prediction_maps: list[Tensor]) -> dict[str, Tensor]:
        config = self.model_config
        shape = (ops.shape(prediction_maps[0])[0], -1, config.offset_count + config.logit_count)
        predictions = ops.concatenate([ops.reshape(level, shape) for level in prediction_maps], 1)
        offsets, logits = (
            predictions[..., : config.offset_count],
            predictions[..., config.offset_count :],
        )
        if config.anchor_sizes:
            anchors = ops.convert_to_tensor(generate_ssd_anchors(config.anchor_sizes)[None])
            boxes = decode_offsets(offsets, anchors)
        else:
            levels = zip(prediction_maps, config.strides, strict=True)
            anchors = ops.concatenate([generate_cell_anchors(*level) for level in levels], axis=1)
            boxes = decode_distances(offsets[..., :4], anchors)
        if config.rotated:
            boxes = decode_rotated_boxes(boxes, offsets[..., 4:])
        scores = ops.softmax(logits)[..., 1:] if config.softmax else ops.sigmoid(logits)
        return {
            "boxes": boxes,
            "scores": scores,
            "offsets": offsets,
            "logits": logits,
            "priors": anchors,
        }

    def compute_output_spec(self, prediction_maps: list[Tensor]) -> dict[str, Tensor]:
        config = self.model_config
        count = len(generate_ssd_anchors(config.anchor_sizes)) if config.anchor_sizes else None
        depths = {"boxes": config.box_size, "offsets": config.offset_count, "priors": 4}
        depths |= {"scores": len(config.classes), "logits": config.logit_count}
        return {name: keras.KerasTensor((None, count, depth)) for name, depth in depths.items()}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"description": self.model_config.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "DetectionDecoder":
        arguments = dict(config)
        return cls(ModelConfig.from_json(arguments.pop("description")), **arguments)


def get_decoder(model: keras.Model) -> DetectionDecoder:
    layers = getattr(model, "layers", ())
    decoders = [layer for layer in layers if isinstance(layer, DetectionDecoder)]
    if len(decoders) != 1:
        raise UserError(
            f"Expected a model from tfssd.build_model, with one DetectionDecoder layer, but "
            f"received a {type(model).__name__} with {len(decoders)}"
        )
    return decoders[0]


def get_model_config(model: keras.Model) -> ModelConfig:
    return get_decoder(model).model_config


def set_model_config(model: keras.Model, model_config: ModelConfig) -> None:
    get_decoder(model).model_config = model_config
