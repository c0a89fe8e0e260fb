import re

import keras
import numpy as np
import pytest
from keras import layers

import tfssd
from tfssd.config.model_config import ModelConfig
from tfssd.errors import UserError
from tfssd.export.plain_layers import use_plain_layers
from tfssd.export.quantization import list_float_scopes
from tfssd.modeling.layers.detection_decoder import DetectionDecoder


class Gate(layers.Layer):
    def call(self, features):
        return features * keras.ops.sigmoid(features)


def build_detector(*backbone_layers):
    keras.utils.set_random_seed(0)
    images = keras.Input((None, None, 3), name="images")
    features = layers.Conv2D(8, 3, 2, "same")(layers.Rescaling(1 / 64, -2)(images))
    for layer in backbone_layers:
        features = layer(features)
    maps = [layers.Conv2D(5, 1, stride)(features) for stride in (2, 4, 8)]
    decoder = DetectionDecoder(ModelConfig(classes=("a",)), name="outputs")
    return keras.Model(images, decoder(maps))


@pytest.mark.parametrize(
    ("sequence", "replaced_count"),
    [
        ([layers.UpSampling2D((3, 7))], 1),
        ([layers.UpSampling2D(interpolation="bilinear")], 0),
        ([layers.UpSampling2D(data_format="channels_first")], 0),
        ([shared := layers.UpSampling2D(), shared], 2),
        ([layers.ReLU(), layers.ZeroPadding2D(((0, 1), (2, 0))), layers.MaxPooling2D(3, 2)], 1),
        ([layers.ZeroPadding2D(1), layers.MaxPooling2D(3, 2)], 0),
        ([layers.ReLU(negative_slope=0.5), layers.ZeroPadding2D(1), layers.MaxPooling2D()], 0),
        ([layers.ReLU(), layers.ZeroPadding2D(2), layers.MaxPooling2D()], 0),
        ([layers.ReLU(), layers.ZeroPadding2D(1), layers.MaxPooling2D(3, 2, "same")], 0),
    ],
)
def test_plain_layers_compute_the_same_values(sequence, replaced_count):
    features = inputs = keras.Input((None, None, 4))
    for layer in sequence:
        features = layer(features)
    model = keras.Model(inputs, features)
    plain_model = use_plain_layers(model)
    images = np.random.default_rng(0).normal(-1, 1, (2, 9, 8, 4)).astype(np.float32)
    np.testing.assert_array_equal(plain_model(images), model(images))
    assert sum(isinstance(layer, layers.Lambda) for layer in plain_model.layers) == replaced_count


def test_custom_layers_stay_in_float_by_type_and_not_by_name():
    model = build_detector(layers.ReLU(name="attention"), keras.Sequential([Gate(name="gate")]))
    nodes = ["m_1/s_1/gate_1/mul", "m_1/outputs_1/Exp", "m_1/attention_1/Relu", "m_1/gate2_1/mul"]
    pattern = "|".join(list_float_scopes(model))
    assert [node for node in nodes if re.fullmatch(pattern, node)] == nodes[:2]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["savedmodel", "onnx", "openvino"])
def test_in_memory_model_exports_as_the_same_network(tmp_path, format):
    model = build_detector(
        layers.ZeroPadding2D(1),
        layers.MaxPooling2D(3, 2),
        Gate(),
        layers.Normalization(mean=np.arange(8) / 8, variance=np.full(8, 2.0)),
        keras.Model(
            inputs := keras.Input((None, None, 8)),
            layers.Conv2D(8, 3, padding="same", groups=4, activation="gelu")(inputs),
        ),
        layers.ReLU(1.0),
        layers.Conv2D(8, 3, 2, "same", activation="silu"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.AveragePooling2D(4),
        layers.UpSampling2D(4),
    )
    runtime = tfssd.Detector(tfssd.export_model(model, format, tmp_path / "model")).runtime
    images = np.random.default_rng(1).integers(0, 256, (1, 64, 96, 3), np.uint8)
    expected = model(images.astype(np.float32))
    for name, actual in zip(("boxes", "scores"), runtime(images), strict=True):
        np.testing.assert_allclose(actual, expected[name], rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_inconvertible_layer_is_an_error_and_leaves_no_output(tmp_path, format):
    model = build_detector(layers.UpSampling2D(interpolation="lanczos3"))
    with pytest.raises(UserError, match="format"):
        tfssd.export_model(model, format, tmp_path / "model")
    assert not list(tmp_path.iterdir())
