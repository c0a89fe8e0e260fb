import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

from tests.helpers import compute_relative_error
from tfssd.cpu.fusion import FusedLayer, fuse_layers
from tfssd.modeling.build import build_model, freeze_stages

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


class NegatedConv(layers.Conv2D):
    def call(self, inputs):
        return -super().call(inputs)


class Gate(layers.Layer):
    def call(self, inputs, *, gate):
        return inputs * keras.ops.sigmoid(gate), gate


class CustomModel(keras.Model):
    def __init__(self, function, channels=32):
        images = keras.Input((None, None, channels))
        super().__init__(images, function(images))


def make_conv(kernel_size=3, layer_type=layers.Conv2D, **options):
    return layer_type(32, kernel_size, **{"padding": "same"} | options)


def make_nested_model():
    return CustomModel(lambda x: layers.BatchNormalization()(make_conv()(x)))


def read_norm_twice(features):
    features = layers.BatchNormalization(momentum=0.5)(features)
    return layers.ReLU()(features) + features


def call_twice(layer):
    return lambda features: layer(layer(features))


# Each value returns a callable from 32 channels to 32 channels.
SUPPORTED = {
    "conv": make_conv,
    "conv_relu": lambda: make_conv(activation="relu", use_bias=False),
    "conv_frozen": lambda: make_conv(trainable=False),
    "conv_dilated": lambda: make_conv(dilation_rate=2),
    "conv_5x5": lambda: make_conv(5),
    "conv_1x1_strided": lambda: make_conv(1, strides=2),
    "conv_even_valid": lambda: make_conv(2, padding="valid"),
    "norm": layers.BatchNormalization,
    "norm_frozen": lambda: layers.BatchNormalization(trainable=False),
    "relu": layers.ReLU,
    "relu_activation": lambda: layers.Activation("relu"),
    "pool": lambda: layers.MaxPooling2D(2, padding="same"),
    "padding": lambda: layers.ZeroPadding2D(1),
}
SPECIAL = {
    "conv_silu": lambda: make_conv(activation="silu"),
    "conv_strided_same": lambda: make_conv(strides=2),
    "conv_even_same": lambda: make_conv(2),
    "conv_non_square": lambda: make_conv((1, 3)),
    "conv_unequal_strides": lambda: make_conv(1, strides=(1, 2)),
    "conv_unequal_dilation": lambda: make_conv(dilation_rate=(1, 2)),
    "conv_dilated_5x5": lambda: make_conv(5, dilation_rate=2),
    "conv_lora": lambda: make_conv(lora_rank=2),
    "conv_float64": lambda: make_conv(dtype="float64"),
    "conv_regularized": lambda: make_conv(activity_regularizer="l2"),
    "conv_subclass": lambda: make_conv(layer_type=NegatedConv),
    "conv_shared": lambda: call_twice(make_conv()),
    "relu6": lambda: layers.ReLU(6.0),
    "relu_leaky": lambda: layers.ReLU(negative_slope=0.2),
    "relu_threshold": lambda: layers.ReLU(threshold=0.5),
    "norm_no_scale": lambda: layers.BatchNormalization(scale=False),
    "norm_no_weights": lambda: layers.BatchNormalization(scale=False, center=False),
    "norm_renorm": lambda: layers.BatchNormalization(renorm=True),
    "norm_inference": lambda: lambda x: layers.BatchNormalization()(x, training=False),
    "norm_two_consumers": lambda: read_norm_twice,
    "norm_masked": lambda: lambda x: layers.BatchNormalization()(layers.Masking()(x)),
    "pool_valid": lambda: layers.MaxPooling2D(2),
    "padding_asymmetric": lambda: layers.ZeroPadding2D(((0, 1), (2, 0))),
    "padding_wide": lambda: layers.ZeroPadding2D(3),
    "keyword_tensor": lambda: lambda x: Gate()(x, gate=make_conv()(x))[1],
    "nested": make_nested_model,
    "nested_shared": lambda: call_twice(make_nested_model()),
    "nested_inference": lambda: lambda x: make_nested_model()(x, training=False),
    "sequential": lambda: keras.Sequential([make_conv(), layers.ReLU()]),
}


def build_sequence(names):
    def apply_layers(features):
        for name in names:
            features = (SUPPORTED | SPECIAL)[name]()(features)
        return features

    keras.utils.set_random_seed(0)
    return CustomModel(apply_layers)


def perturb_weights(model):
    """Move biases and statistics off their initial values, so that a wrong fold is visible."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1 or "lora" in weight.name:
            weight.assign(weight.numpy() + rng.uniform(0, 0.2, weight.shape))


def make_images(*shape):
    return np.random.default_rng(1).normal(0, 4, shape).astype(np.float32)


def run_training_step(model, network, images):
    with tf.GradientTape() as tape:
        outputs = network(images, training=True)
        outputs = outputs["offsets"] if isinstance(outputs, dict) else outputs
        loss = tf.reduce_sum(outputs * tf.cast(make_images(*outputs.shape), outputs.dtype))
        loss += sum(tf.cast(term, loss.dtype) for term in model.losses)
    sources = [weight.value for weight in model.trainable_weights]
    gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
    return [outputs], [[1.0], *gradients], [[1.0], *model.get_weights()]


def assert_fusion_is_exact(model, images, gradient_tolerance=1e-3):
    perturb_weights(model)
    expected = keras.tree.flatten(model(images))
    actual = keras.tree.flatten(fuse_layers(model, training=False)(images))
    for actual_output, expected_output in zip(actual, expected, strict=True):
        assert compute_relative_error([actual_output], [expected_output]) < 1e-4

    initial_weights = model.get_weights()
    expected = run_training_step(model, model, images)
    model.set_weights(initial_weights)
    actual = run_training_step(model, fuse_layers(model, training=True), images)
    errors = list(map(compute_relative_error, actual, expected))
    np.testing.assert_array_less(errors, [1e-3, gradient_tolerance, 1e-5])


def count_fused_layers(model):
    nested = [layer for layer in model.layers if isinstance(layer, keras.Model)]
    own_count = sum(isinstance(layer, FusedLayer) for layer in model.layers)
    return own_count + sum(map(count_fused_layers, nested))


@pytest.mark.parametrize("name", SPECIAL)
def test_special_layer_between_fused_layers_matches_keras(name):
    model = build_sequence(["conv_frozen", name, "conv_even_valid", "relu"])
    assert_fusion_is_exact(model, make_images(2, 10, 9, 32))


@settings(max_examples=20)
@given(st.lists(st.sampled_from([*SUPPORTED] * 4 + [*SPECIAL]), min_size=2, max_size=5))
def test_random_layer_sequence_matches_keras(names):
    assert_fusion_is_exact(build_sequence(["conv", *names]), make_images(3, 33, 30, 32), 2e-2)


@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: make_conv(groups=2),
        lambda: make_conv(data_format="channels_first"),
        lambda: make_conv(dtype="mixed_bfloat16"),
        lambda: layers.BatchNormalization(axis=1),
        lambda: layers.BatchNormalization(synchronized=True),
    ],
)
def test_unsupported_layer_stays_in_the_graph(make_layer):
    layer, images = make_layer(), keras.Input((8, 8, 32))
    assert layer in fuse_layers(keras.Model(images, layer(images)), training=True).layers


def test_model_that_overrides_call_is_not_fused():
    class DoubledModel(CustomModel):
        def call(self, inputs):
            return 2 * super().call(inputs)

    assert_fusion_is_exact(DoubledModel(make_conv()), make_images(1, 6, 6, 32))


def test_training_model_follows_the_mode_and_the_frozen_weights():
    model = build_sequence(["conv_frozen", "norm_frozen", "conv", "norm", "relu"])
    model.compile("sgd")
    fused, images = fuse_layers(model, training=True), make_images(2, 6, 6, 32)
    assert count_fused_layers(fused) == 3

    @tf.function(autograph=False)
    def predict(values):
        with keras.StatelessScope(list(zip(model.variables, values, strict=True))):
            return fused(images, training=False)

    for _ in range(2):
        perturb_weights(model)
        actual = predict(list(map(tf.constant, model.get_weights())))
        assert compute_relative_error([actual], [model(images)]) < 1e-4


@pytest.mark.parametrize("variant", ["dc-cbam-fl", "fast"])
def test_builtin_networks_fuse_every_convolution(variant):
    model = build_model(["a", "b"], variant, weights="random", width=0.25)
    freeze_stages(model, 2)
    for training in (False, True):
        remaining = set(map(type, fuse_layers(model, training=training).layers))
        assert not remaining & {layers.Conv2D, layers.BatchNormalization}
    size = model.input_shape[1] or 96
    # Rounding changes the mask of a few ReLUs.
    assert_fusion_is_exact(model, 128 + 16 * make_images(2, size, size, 3), 5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "output_layer"),
    [
        ("MobileNetV2", "block_3_project_BN"),
        ("EfficientNetB0", "block3a_project_bn"),
        ("ResNet50", "conv3_block1_out"),
        ("ConvNeXtTiny", "convnext_tiny_stage_0_block_2_identity"),
    ],
)
def test_keras_application_matches_keras(name, output_layer):
    keras.utils.set_random_seed(0)
    network = getattr(keras.applications, name)(include_top=False, weights=None)
    backbone = keras.Model(network.input, network.get_layer(output_layer).output)
    model = CustomModel(lambda images: make_conv()(backbone(images)), channels=3)
    if name != "ConvNeXtTiny":  # its only Conv2D stem is inside a Sequential
        assert count_fused_layers(fuse_layers(model, training=True)) > 5
    assert_fusion_is_exact(model, 16 * make_images(2, 64, 62, 3), 2e-2)
