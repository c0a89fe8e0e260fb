import importlib.util

import keras
import numba
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from tests.helpers import compute_relative_error
from tfssd.cpu import winograd
from tfssd.cpu.im2col import Im2colConvolution
from tfssd.cpu.jit import compile_kernel
from tfssd.cpu.ops import FrozenConvolution, convolve

lengths, channels = st.integers(1, 21), st.sampled_from([3, 64, 70, 130])


def get_stable_mask(sums, pool):
    """Return the outputs for which rounding cannot change the ReLU mask or the pool's argmax."""
    if not pool:
        return np.abs(sums) > 0.01
    padding = [(0, 0), (0, sums.shape[1] % 2), (0, sums.shape[2] % 2), (0, 0)]
    padded = np.pad(sums, padding, constant_values=-1e9)
    *_, second, largest = np.sort([padded[:, y::2, x::2] for y in (0, 1) for x in (0, 1)], axis=0)
    return (largest - second > 0.01) & (np.abs(largest) > 0.01)


@given(lengths, lengths, channels, channels, st.sampled_from([1, 6]), st.booleans(), st.booleans())
@example(61, 59, 64, 64, 1, True, True)
def test_winograd_matches_tensorflow(height, width, inputs, outputs, dilation, relu, pool):
    rng, pool = np.random.default_rng(0), pool and dilation == 1
    shapes = (2, height, width, inputs), (3, 3, inputs, outputs), (outputs,)
    images, kernel, bias = sources = [
        tf.constant(rng.standard_normal(s, np.float32)) for s in shapes
    ]
    with tf.GradientTape(persistent=True) as tape, pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "BLOCK_BYTES", 0)  # several blocks, even for small images
        patch.setattr(winograd, "MIN_BLOCK_TILES", 40)
        tape.watch(sources)
        direct = keras.ops.conv(images, kernel, padding="same", dilation_rate=dilation) + bias
        is_stable = get_stable_mask(direct.numpy(), pool)
        direct = tf.nn.relu(direct) if relu else direct
        direct = tf.nn.max_pool2d(direct, 2, 2, "SAME") if pool else direct
        convolution = winograd.WinogradConvolution(dilation=dilation, relu=relu, pool=pool)
        fast = convolve(convolution, *sources, input_gradient=True)
        d_outputs = tf.constant(rng.standard_normal(direct.shape, np.float32) * is_stable)
        with tape.stop_recording():
            gradients = [tape.gradient(result, sources, d_outputs) for result in (fast, direct)]
    assert compute_relative_error([fast], [direct]) < 1e-5
    frozen = FrozenConvolution(convolution, [kernel, bias], tuple)
    assert compute_relative_error([frozen.apply_initial_weights(images)], [direct]) < 1e-5
    for actual, expected in zip(*gradients, strict=True):
        assert compute_relative_error([actual], [expected]) < 1e-4


@given(
    lengths, lengths, channels, st.sampled_from([1, 3, 7]), st.sampled_from([1, 2]), st.booleans()
)
@example(61, 59, 3, 3, 1, True)  # several blocks
def test_im2col_matches_tensorflow(height, width, inputs, kernel_size, stride, relu):
    rng, pad = np.random.default_rng(0), kernel_size // 2
    shapes = (3, height, width, inputs), (kernel_size, kernel_size, inputs, 5), (5,)
    images, kernel, bias = sources = [
        tf.constant(rng.standard_normal(s, np.float32)) for s in shapes
    ]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(sources)
        padded = tf.pad(images, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
        plain = tf.nn.conv2d(padded, kernel, stride, "VALID") + bias
        plain = tf.nn.relu(plain) if relu else plain
        convolution = Im2colConvolution(
            kernel_size=kernel_size, stride=stride, padding=pad, relu=relu
        )
        fast = convolve(convolution, *sources, input_gradient=True)
    d_outputs = tf.constant(rng.standard_normal(plain.shape, np.float32))
    actual, expected = (
        [result, *tape.gradient(result, sources, d_outputs)] for result in (fast, plain)
    )
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "convolution",
    [
        winograd.WinogradConvolution(relu=True, pool=True),
        Im2colConvolution(relu=True, kernel_size=3),
    ],
)
def test_relu_propagates_nan(convolution):
    images = np.full((1, 4, 4, 1), np.nan, np.float32)
    kernel = convolution.prepare_kernel(np.ones((3, 3, 1, 1), np.float32))
    assert np.isnan(convolution.forward(images, kernel, np.zeros(1, np.float32))[0]).all()


def test_kernel_compiles_without_a_writable_cache_directory(tmp_path, monkeypatch):
    # A file blocks each cache directory, which also stops a user who ignores permissions.
    (tmp_path / "__pycache__").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "__pycache__"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    (tmp_path / "kernel.py").write_text("def double(value):\n    return 2 * value\n")
    spec = importlib.util.spec_from_file_location("kernel", tmp_path / "kernel.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(module.double)
    assert compile_kernel(module.double)(21) == 42
