"""A model over the same weights, with its supported layers on the fast CPU kernels."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np

from tfssd.cpu import ops
from tfssd.cpu.chains import Chain, match_chain
from tfssd.modeling.graph_rewrite import Call, rewrite_graph
from tfssd.utils.types import Array, Tensor


class FusedLayer(keras.layers.Layer):
    """Computes a chain of layers. It owns no weights, and is never saved."""

    def __init__(self, function: Callable[[Tensor, bool], Tensor], shape: tuple[int, ...]) -> None:
        super().__init__(dtype="float32")
        self._function, self._shape = function, shape

    def call(self, features: Tensor, training: bool | None = None) -> Tensor:
        return self._function(features, bool(training))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._shape


def fuse_layers(
    model: keras.Model, *, training: bool, follows_updates: bool = False
) -> keras.Model:
    """Return a model that computes what `model` does, from the variables of `model`.

    The layers that `chains.py` lists run on the fast kernels, and all others run in Keras.
    Read `trainable_weights` and `losses` from `model`, not from the result.

    Args:
        model: A functional model, or a subclass of one. Any other model is returned as it is.
        training: If true, the result is differentiable with respect to the weights that are
            trainable now. If false, it has no gradient.
        follows_updates: Whether, without `training`, every call reads the current weights.
            Otherwise each fused weight is read only once.
    """
    return _fuse_graph(model, training, training or follows_updates, inputs_need_gradient=False)


def _fuse_graph(
    model: keras.Model,
    training: bool,
    follows_updates: bool,
    *,
    inputs_need_gradient: bool,
    name: str | None = None,
) -> keras.Model:
    extendable_chains: dict[int, Chain] = {}  # by the id of the output tensor
    differentiable_ids: set[int] = set()  # of tensors that depend on a trainable weight

    def is_differentiable(value: object) -> bool:
        if isinstance(value, keras.Variable):
            return training
        return inputs_need_gradient or id(value) in differentiable_ids

    def rewrite_call(call: Call) -> Tensor:
        operation, inputs, outputs = call.operation, call.arguments[0], call.outputs
        has_differentiable_input = any(map(is_differentiable, call.arguments))
        is_trained = training and bool(getattr(operation, "trainable_weights", ()))
        needs_gradient = is_trained or has_differentiable_input
        previous = extendable_chains.get(id(inputs))
        if chain := match_chain(call, previous, training=training, needs_gradient=needs_gradient):
            if chain.conv or chain.norm:
                # This replaces the fused layer of `previous`, which then has no consumer.
                kernel = _select_kernel(
                    chain, follows_updates, needs_gradient, is_differentiable(chain.inputs)
                )
                outputs = FusedLayer(partial(_run_chain, chain, kernel), outputs.shape)(
                    chain.inputs
                )
            if call.consumer_count == 1:
                extendable_chains[id(outputs)] = chain
        elif isinstance(operation, keras.Model) and call.is_plain(type(operation)):
            outputs = _fuse_graph(
                operation,
                training,
                follows_updates,
                inputs_need_gradient=has_differentiable_input,
                name=f"{operation.name}_{id(outputs)}",  # a shared model is fused once per call
            )(inputs)
        if needs_gradient:
            differentiable_ids.update(map(id, keras.tree.flatten(outputs)))
        return outputs

    return rewrite_graph(model, rewrite_call, name)


def _run_chain(
    chain: Chain, kernel: Callable[[Tensor], Tensor], features: Tensor, training: bool
) -> Tensor:
    """Run `kernel`, or the Keras layers if the batch norm is not in the mode that it implements."""
    if chain.norm is None or (training and chain.norm.trainable) == (chain.conv is None):
        return kernel(features)
    for layer in chain.members:
        features = layer(features)
    return features


def _select_kernel(
    chain: Chain, follows_updates: bool, needs_gradient: bool, input_gradient: bool
) -> Callable[[Tensor], Tensor]:
    conv = chain.conv
    if conv is None:
        return partial(_apply_batch_norm, chain.norm, relu=chain.relu)
    algorithm = chain.select_algorithm()
    if needs_gradient:
        return lambda images: ops.convolve(
            algorithm,
            images,
            conv.kernel.value,
            conv.bias.value if conv.use_bias else np.zeros(conv.filters, np.float32),
            input_gradient=input_gradient,
        )
    variables = [variable for layer in chain.members for variable in layer.weights]
    frozen = ops.FrozenConvolution(algorithm, variables, partial(_fold_weights, chain))
    return frozen.apply_current_weights if follows_updates else frozen.apply_initial_weights


def _fold_weights(chain: Chain, weights: list[Array]) -> tuple[Array, Array]:
    """Return the kernel and bias that equal the convolution followed by the batch norm."""
    assert chain.conv is not None
    kernel = weights[0]
    bias = weights[1] if chain.conv.use_bias else np.zeros(chain.conv.filters, np.float32)
    if chain.norm is None:
        return kernel, bias
    gamma, beta, mean, variance = weights[-4:]
    scale = gamma / np.sqrt(variance + chain.norm.epsilon)
    return kernel * scale, (bias - mean) * scale + beta


def _apply_batch_norm(
    layer: keras.layers.BatchNormalization, features: Tensor, *, relu: bool
) -> Tensor:
    outputs, mean, variance = ops.normalize_batch(
        features, layer.gamma.value, layer.beta.value, epsilon=layer.epsilon, relu=relu
    )
    for average, statistic in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        average.assign(average * layer.momentum + statistic * (1 - layer.momentum))
    return outputs
