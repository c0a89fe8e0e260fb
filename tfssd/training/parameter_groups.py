"""The optimizer that a run's settings describe."""

import keras

from tfssd.config.registry import look_up
from tfssd.config.train_config import TrainConfig
from tfssd.modeling.architectures import ARCHITECTURES
from tfssd.modeling.build import get_backbone_stages
from tfssd.modeling.detection_model import DetectionModel
from tfssd.training.optimizers import SGD, AdamW, Muon, VariableOptions


def build_optimizer(model: DetectionModel, config: TrainConfig) -> SGD | AdamW:
    """Return an optimizer that is built on the trainable weights of `model`."""
    options = get_variable_options(model, config)
    optimizer: SGD | AdamW
    if config.optimizer == "sgd":
        optimizer = SGD(options, learning_rate=config.learning_rate, momentum=config.momentum)
    else:
        optimizer_class = Muon if config.optimizer == "muon" else AdamW
        optimizer = optimizer_class(
            options, learning_rate=config.learning_rate, beta_1=config.momentum
        )
    optimizer.build(model.trainable_weights)
    return optimizer


def get_variable_options(model: DetectionModel, config: TrainConfig) -> list[VariableOptions]:
    architecture = look_up(ARCHITECTURES, model.model_config.architecture, "architecture")
    multipliers = dict.fromkeys(architecture.deep_layers, config.deep_rate)
    for stage in get_backbone_stages(model):
        multipliers |= {layer.name: config.backbone_rate for layer in stage}
    options = {}
    for layer in model.layers:
        is_head = layer.name in architecture.head_layers
        hidden_kernel_ids = set() if is_head else _find_conv_kernel_ids(layer)
        for weight in layer.trainable_weights:
            options[id(weight)] = VariableOptions(
                rate_multiplier=multipliers.get(layer.name, 1.0),
                weight_decay=config.weight_decay if weight.ndim > 1 else 0.0,
                is_hidden_kernel=id(weight) in hidden_kernel_ids,
            )
    return [options[id(weight)] for weight in model.trainable_weights]


def _find_conv_kernel_ids(layer: keras.Layer) -> set[int]:
    """Search nested models, but not composite layers such as attention."""
    if isinstance(layer, keras.Model):
        return set().union(*map(_find_conv_kernel_ids, layer.layers))
    return {id(layer.kernel)} if isinstance(layer, keras.layers.Conv2D) else set()
