"""A model over the same weights, in the operations that ONNX Runtime and OpenVINO run fastest."""

from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf
from keras import layers

from tfssd.modeling.graph_rewrite import Call, rewrite_graph
from tfssd.utils.types import Tensor

type Padding = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)


def use_plain_layers(
    model: keras.Model, name: str | None = None, *, pads_in_pool: bool = True
) -> keras.Model:
    """Replace the patterns that convert badly to ONNX by exact equivalents.

    They are nearest-neighbor upsampling, which Keras implements by tiling; zero padding between a
    ReLU and a max pool; and grouped convolution, which Keras wraps in an XLA call. LiteRT
    has no max pool with explicit padding, so it needs `pads_in_pool=False`.
    """
    relu_output_ids: set[int] = set()
    padded_relus: dict[int, tuple[Tensor, Padding]] = {}  # by the id of the padded tensor

    def rewrite_call(call: Call) -> Tensor:
        layer, inputs = call.operation, call.arguments[0]
        if call.is_relu():
            relu_output_ids.add(id(call.outputs))
        elif call.is_plain(layers.ZeroPadding2D) and id(inputs) in relu_output_ids:
            padded_relus[id(call.outputs)] = inputs, layer.padding
        elif call.is_plain(layers.UpSampling2D) and layer.interpolation == "nearest":
            return _make_layer(call, partial(_upsample, factors=layer.size))(inputs)
        elif call.is_plain(layers.MaxPooling2D) and id(inputs) in padded_relus and pads_in_pool:
            unpadded, padding = padded_relus[id(inputs)]
            # Zeros never exceed a ReLU's output, provided that each window contains some of it.
            is_narrow = all(max(padding[axis]) < layer.pool_size[axis] for axis in (0, 1))
            if layer.padding == "valid" and is_narrow:
                return _make_layer(call, partial(_pool, layer=layer, padding=padding))(unpadded)
        elif call.is_plain(layers.Conv2D) and layer.groups > 1:
            return _make_layer(call, partial(_convolve, layer=layer))(inputs)
        elif isinstance(layer, keras.Model) and call.is_plain(type(layer)):
            return use_plain_layers(layer, _make_name(call), pads_in_pool=pads_in_pool)(inputs)
        return call.outputs

    return rewrite_graph(model, rewrite_call, name)


def _make_name(call: Call) -> str:
    """Return a new name, because a shared layer is replaced once per call."""
    return f"{call.operation.name}_plain{keras.backend.get_uid('plain')}"


def _make_layer(call: Call, function: Callable[[Tensor], Tensor]) -> layers.Layer:
    return layers.Lambda(function, call.outputs.shape[1:], dtype="float32", name=_make_name(call))


def _upsample(features: Tensor, *, factors: tuple[int, int]) -> Tensor:
    # tf.image.resize converts to a coordinate mode that ONNX has deprecated.
    return tf.raw_ops.ResizeNearestNeighbor(images=features, size=tf.shape(features)[1:3] * factors)


def _convolve(features: Tensor, *, layer: layers.Conv2D) -> Tensor:
    kernel, padding = tf.convert_to_tensor(layer.kernel), layer.padding.upper()
    features = tf.nn.conv2d(features, kernel, layer.strides, padding, dilations=layer.dilation_rate)
    return layer.activation(features + layer.bias.value if layer.use_bias else features)


def _pool(features: Tensor, *, layer: layers.MaxPooling2D, padding: Padding) -> Tensor:
    paddings = [[0, 0], *map(list, padding), [0, 0]]
    return tf.nn.max_pool2d(features, layer.pool_size, layer.strides, paddings)
