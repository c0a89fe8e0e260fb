"""Keras optimizers with a learning rate multiplier and a weight decay for each variable."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from tfssd.utils.types import Tensor

ADAM_UPDATE_RMS = 0.2  # Muon's update is scaled to this, so that both share a learning rate
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5
GRAM_RIDGE = 1e-4  # GPU rounding could otherwise leave a negative eigenvalue, which diverges


class VariableOptions(NamedTuple):
    rate_multiplier: float = 1.0
    weight_decay: float = 0.0
    is_hidden_kernel: bool = False  # Muon orthogonalizes its update


class _PerVariableOptions(keras.optimizers.Optimizer):
    """`variable_options` are in the order of the variables that the optimizer is built on."""

    def __init__(self, variable_options: Sequence[Sequence[Any]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.variable_options = [VariableOptions(*options) for options in variable_options]

    def get_options(self, variable: Tensor) -> VariableOptions:
        return self.variable_options[self._get_variable_index(variable)]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"variable_options": list(map(list, self.variable_options))}


@keras.saving.register_keras_serializable("tfssd")
class SGD(_PerVariableOptions, keras.optimizers.SGD):
    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        options = self.get_options(variable)
        # The paper's decay is L2. Keras's `weight_decay` bypasses the momentum, so it is weaker.
        if options.weight_decay:
            gradient = gradient + options.weight_decay * variable
        super().update_step(gradient, variable, learning_rate * options.rate_multiplier)

    def get_slots(self) -> dict[str, list[keras.Variable]]:
        return {"momentum": list(self.momentums)}


@keras.saving.register_keras_serializable("tfssd")
class AdamW(_PerVariableOptions, keras.optimizers.Adam):
    """Keras's AdamW is its Adam after this decay, but with one rate for all variables."""

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        options = self.get_options(variable)
        learning_rate = learning_rate * options.rate_multiplier
        if options.weight_decay:
            self.assign_sub(variable, variable * (options.weight_decay * learning_rate))
        self.apply_update(gradient, variable, learning_rate)

    def apply_update(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        super().update_step(gradient, variable, learning_rate)

    def get_slots(self) -> dict[str, list[keras.Variable]]:
        return {"momentum": list(self._momentums), "variance": list(self._velocities)}


@keras.saving.register_keras_serializable("tfssd")
class Muon(AdamW):
    """Muon (Jordan et al., 2024) for hidden kernels, and AdamW for the other variables.

    Keras's Muon leaves convolution kernels to AdamW.
    """

    def apply_update(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if not self.get_options(variable).is_hidden_kernel:
            return super().apply_update(gradient, variable, learning_rate)
        momentum_variable = self._momentums[self._get_variable_index(variable)]
        momentum = self.beta_1 * momentum_variable + gradient
        self.assign(momentum_variable, momentum)
        matrix = ops.reshape(self.beta_1 * momentum + gradient, (-1, gradient.shape[-1]))
        step_size = learning_rate * ADAM_UPDATE_RMS * math.sqrt(max(matrix.shape))
        update = ops.matmul(matrix, step_size * _compute_whitening_matrix(matrix))
        self.assign_sub(variable, ops.reshape(update, gradient.shape))

    def get_slots(self) -> dict[str, list[keras.Variable]]:
        pairs = zip(self._velocities, self.variable_options, strict=True)
        used = [velocity for velocity, options in pairs if not options.is_hidden_kernel]
        return super().get_slots() | {"variance": used}


def _compute_whitening_matrix(matrix: Tensor) -> Tensor:
    """Return W such that the singular values of `matrix` · W are close to 1."""
    # Iterating on the small Gram matrix leaves only two products of the kernel's size.
    gram, identity = ops.matmul(ops.transpose(matrix), matrix), ops.eye(matrix.shape[1])
    squared_norm = ops.sum(gram * identity) + 1e-20
    gram = gram / squared_norm + GRAM_RIDGE * identity
    whitening = identity * ops.rsqrt(squared_norm)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        polynomial = a * identity + b * gram + c * ops.matmul(gram, gram)
        whitening = ops.matmul(whitening, polynomial)
        gram = ops.matmul(polynomial, ops.matmul(gram, polynomial))
    return whitening
