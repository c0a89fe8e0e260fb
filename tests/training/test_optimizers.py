import keras
import numpy as np
import pytest

import tfssd
from tests.helpers import compute_relative_error
from tfssd.config.presets import make_train_config
from tfssd.modeling.build import freeze_stages
from tfssd.training.ema import WeightAverage
from tfssd.training.optimizers import SGD, AdamW, Muon, VariableOptions
from tfssd.training.parameter_groups import build_optimizer

RNG = np.random.default_rng(0)
INITIAL_KERNEL = RNG.standard_normal((3, 3, 4, 6), np.float32)
GRADIENTS = RNG.standard_normal((5, 3, 3, 4, 6), np.float32)
OPTIONS = [VariableOptions(rate_multiplier=0.5, weight_decay=0.1, is_hidden_kernel=True)]


def compute_total_update(optimizer, shape=INITIAL_KERNEL.shape, l2=0.0):
    kernel = keras.Variable(INITIAL_KERNEL.reshape(shape), name="kernel")
    for gradient in GRADIENTS:
        optimizer.apply([gradient.reshape(shape) + l2 * kernel], [kernel])
    return kernel.numpy().ravel() - INITIAL_KERNEL.ravel()


def test_sgd_matches_keras_with_l2():
    actual = compute_total_update(SGD(OPTIONS, learning_rate=0.1, momentum=0.9))
    expected = compute_total_update(keras.optimizers.SGD(0.05, 0.9), l2=0.1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_adamw_matches_keras():
    actual = compute_total_update(AdamW(OPTIONS, learning_rate=0.1))
    expected = compute_total_update(keras.optimizers.AdamW(0.05, weight_decay=0.1))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_muon_matches_keras_on_the_flattened_kernel():
    actual = compute_total_update(Muon(OPTIONS, learning_rate=0.1, beta_1=0.9))
    reference = keras.optimizers.Muon(0.05, weight_decay=0.1, momentum=0.9)
    assert compute_relative_error([actual], [compute_total_update(reference, (-1, 6))]) < 0.01


def test_optimizer_config_round_trip():
    optimizer = Muon(OPTIONS, learning_rate=0.1)
    restored = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    np.testing.assert_array_equal(compute_total_update(restored), compute_total_update(optimizer))


def test_learning_rate_multipliers_and_decay_by_layer():
    model = tfssd.build_model(["a"], "dc-cbam-fl", weights="random", width=0.125)
    freeze_stages(model, 1)
    settings = {"learning_rate": 1.0, "backbone_rate": 0.25, "deep_rate": 8, "weight_decay": 0.5}
    optimizer = build_optimizer(model, make_train_config("dc-cbam-fl", **settings))
    for weight in model.weights:
        weight.assign(np.ones(weight.shape))
    optimizer.apply([keras.ops.ones(weight.shape) for weight in model.trainable_weights])
    multipliers = {"block1_conv2": 0, "block2_conv1": 0.25, "block6_conv7": 0.25, "attention3": 1}
    for name, multiplier in (multipliers | {"head0": 1, "head1": 8, "conv11_2": 8}).items():
        kernel, bias = model.get_layer(name).get_weights()[:2]
        np.testing.assert_allclose(1 - bias, multiplier, err_msg=name)
        np.testing.assert_allclose(1 - kernel, 1.5 * multiplier, err_msg=name)


def test_muon_leaves_heads_attention_and_vectors_to_adamw():
    model = tfssd.build_model(["a"], "fast", attention="cbam", weights="random", width=0.125)
    optimizer = build_optimizer(model, make_train_config("fast"))
    expected = {"block3_0_conv1": [True], "tower": [True, False], "head": [False] * 2}
    for name, flags in (expected | {"attention3": [False] * 6}).items():
        weights = model.get_layer(name).weights
        assert [optimizer.get_options(weight).is_hidden_kernel for weight in weights] == flags


@pytest.mark.parametrize(("window_fraction", "expected"), [(1.0, 30), (0.5, 35)])
def test_weight_average(window_fraction, expected):
    """A window of 1 is the plain mean. At 0.5, value n has a weight proportional to n."""
    weight = keras.Variable(99.0)
    average = WeightAverage([weight], window_fraction)
    for step, value in enumerate([10.0, 20.0, 60.0, 30.0]):
        weight.assign(value)
        average.update(float(step))
    assert average.variables[0].numpy() == pytest.approx(expected)
