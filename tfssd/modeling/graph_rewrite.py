"""Replacing operations in the graph of a functional model, while sharing its weights."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from tfssd.utils.types import Tensor


@dataclass(frozen=True)
class Call:
    """One symbolic call of a layer or of a `keras.ops` operation."""

    operation: keras.Operation
    arguments: list[Any]  # positional and keyword arguments, flattened, without None
    outputs: Any
    consumer_count: int  # uses of `outputs`, by other calls and as outputs of the model

    def is_plain(self, layer_type: Any) -> bool:
        """Return whether this is a float32 NHWC call of `layer_type` that has no side effect.

        A subclass does not match, because it may compute something else.
        """
        layer, inputs = self.operation, self.arguments[0]
        return (
            type(layer) is layer_type
            and len(self.arguments) == 1
            and len(inputs.shape) == 4
            and inputs.dtype == layer.dtype_policy.name == "float32"
            and getattr(inputs, "_keras_mask", None) is None
            and getattr(layer, "data_format", "channels_last") == "channels_last"
            and layer.activity_regularizer is None
        )

    def is_relu(self) -> bool:
        """Return whether this call computes exactly `max(x, 0)`."""
        layer = self.operation
        if self.is_plain(keras.layers.ReLU):
            return (layer.max_value, layer.negative_slope, layer.threshold) == (None, 0, 0)
        return self.is_plain(keras.layers.Activation) and layer.activation is keras.activations.relu


def rewrite_graph(
    model: keras.Model, rewrite_call: Callable[[Call], Any], name: str | None = None
) -> keras.Model:
    """Return a functional model in which `rewrite_call` supplies the outputs of every call.

    `rewrite_call` receives the calls in topological order, and returns `call.outputs` to keep one.
    Tensors stay alive until this function returns, so it may index them by `id`.
    A model whose `call` is not its functional graph is returned as it is.
    """
    if not isinstance(model, keras.Function):
        return model
    # clone_model would call the constructor of a subclass, and compile the clone.
    graph = keras.Model(model.input, model.output, name=name or model.name)
    if type(model).call is not type(graph).call:
        return model
    consumer_counts, tensors = iter(_count_consumers(graph)), []

    def handle_call(operation: keras.Operation, arguments: list[Any], outputs: Any) -> Any:
        tensors.append(rewrite_call(Call(operation, arguments, outputs, next(consumer_counts))))
        return tensors[-1]

    return _replay_graph(graph, handle_call)


def _count_consumers(graph: keras.Model) -> list[int]:
    """Return `Call.consumer_count` for each call, in topological order."""
    uses: list[Tensor] = []
    call_outputs: list[list[Tensor]] = []

    def record_call(_: keras.Operation, arguments: list[Any], outputs: Any) -> Any:
        uses.extend(arguments)
        call_outputs.append(keras.tree.flatten(outputs))
        return outputs

    model_outputs = _replay_graph(graph, record_call).outputs
    counts = Counter(map(id, [*uses, *model_outputs]))
    return [sum(counts[id(tensor)] for tensor in outputs) for outputs in call_outputs]


def _replay_graph(graph: keras.Model, handle_call: Callable[..., Any]) -> keras.Model:
    def call_operation(operation: keras.Operation, /, *args: Any, **kwargs: Any) -> Any:
        arguments = [value for value in keras.tree.flatten((args, kwargs)) if value is not None]
        return handle_call(operation, arguments, operation(*args, **kwargs))

    return keras.models.clone_model(
        graph, clone_function=lambda layer: layer, call_function=call_operation
    )
