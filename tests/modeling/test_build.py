from dataclasses import replace

import huggingface_hub
import keras
import numpy as np
import pytest

import tfssd
from tests.helpers import write_file
from tfssd.errors import UserError
from tfssd.modeling.build import build_model, get_backbone_stages
from tfssd.modeling.layers.cbam import CBAM
from tfssd.modeling.transfer import replace_heads

NARROW = {"weights": "random", "width": 0.125}
IMAGES = np.random.default_rng(0).uniform(0, 255, (1, 300, 300, 3)).astype(np.float32)


def build_strided_backbone(images):
    features = keras.layers.Conv2D(4, 3, 8, "same", name="first")(images)
    return [features, keras.layers.Conv2D(4, 3, 2, "same", name="second")(features)]


@pytest.mark.parametrize("dilated", [False, True])
def test_attention_follows_the_papers_equations(dilated):
    rng, layer = np.random.default_rng(0), CBAM(dilated=dilated)
    features = rng.standard_normal((1, 9, 9, 32)).astype(np.float32)
    assert np.allclose(layer(features), 0.907 * features, rtol=1e-3)  # both gates start at 0.95
    layer.set_weights([0.3 * rng.standard_normal(weight.shape) for weight in layer.weights])
    w0, b0, w1, b1, kernel, bias = layer.get_weights()
    assert kernel.shape == ((3, 3, 2, 1) if dilated else (7, 7, 2, 1))

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    pools = features.mean(axis=(1, 2)), features.max(axis=(1, 2))
    refined = features[0] * sigmoid(sum(np.maximum(p @ w0 + b0, 0) @ w1 + b1 for p in pools))
    step = 3 if dilated else 1
    field = np.stack([refined.mean(axis=-1), refined.max(axis=-1)], axis=-1)[1:8:step, 1:8:step]
    expected = refined[4, 4] * sigmoid((field * kernel[..., 0]).sum() + bias)
    np.testing.assert_allclose(layer(features)[0, 4, 4], expected, rtol=1e-4)


def test_variants_share_initial_weights_and_predict_background():
    plain, attended = (build_model(["a", "b"], name, **NARROW) for name in ("ssd", "dc-cbam-fl"))
    for layer in filter(lambda layer: layer.weights, plain.layers):
        np.testing.assert_equal(layer.get_weights(), attended.get_layer(layer.name).get_weights())
    scores = np.asarray(attended(IMAGES)["scores"])
    assert scores.shape == (1, 8732, 2)
    assert np.median(scores.sum(axis=-1)) == pytest.approx(0.01, rel=0.3)


def test_seed_determines_a_full_width_vgg16():
    first, second, reseeded = (
        build_model(["a"], "ssd", weights="random", seed=seed).get_layer("block1_conv1").kernel
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, second)
    assert not np.allclose(first, reseeded)


@pytest.mark.parametrize("architecture", ["ssd", "fast"])
def test_custom_backbone_is_followed_by_attention(architecture):
    model = build_model(
        ["a"], architecture=architecture, backbone=build_strided_backbone, attention="cbam"
    )
    assert [[layer.name for layer in stage] for stage in get_backbone_stages(model)] == [
        ["first", "second"]
    ]
    assert model.get_layer("attention4").input is model.get_layer("second").output


def test_registered_backbones_fit_either_architecture():
    ssd = build_model(["a"], "ssd", backbone="resnet18", **NARROW)
    fast = build_model(["a"], "fast", backbone="vgg16", **NARROW)
    assert ssd(IMAGES)["boxes"].shape == (1, 8732, 4)
    assert fast(IMAGES[:, :64, :64])["boxes"].shape == (1, 64 + 16 + 4, 4)


def test_registered_architecture(monkeypatch):
    def build_single_level(feature_maps, factory):
        return [factory.make_head("head", feature_maps[1].shape[-1])(feature_maps[1])]

    fields = {"strides": (16,), "size_divisor": 16}
    single = replace(
        tfssd.ARCHITECTURES["fast"], build=build_single_level, model_config_fields=fields
    )
    monkeypatch.setitem(tfssd.ARCHITECTURES, "single", single)
    model = build_model(["a"], architecture="single", **NARROW)
    np.testing.assert_array_equal(model(IMAGES[:, :32, :48])["priors"][0, -1], [32, 16, 48, 32])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attention": "se"}, "Unknown attention 'se': choose from none, cbam"),
        ({"class_loss": "quality-focal"}, "does not support class_loss='quality-focal'"),
        ({"width": 0.5}, "need width=1, but width=0.5"),
        ({"backbone": lambda images: build_strided_backbone(images)[::-1]}, r"they are \[19, 38\]"),
    ],
)
def test_invalid_parts_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        build_model(["a"], **arguments)


def test_unavailable_weights_are_refused(tmp_path, monkeypatch):
    def fail_download(repository, file_name, revision):
        assert len(revision) == 40
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    with pytest.raises(UserError, match=r"could not be fetched \(ConnectionError\)"):
        build_model(["a"], "fast")
    with pytest.raises(UserError, match="not a safetensors file"):
        build_model(["a"], "fast", weights=write_file(tmp_path / "w.safetensors", "no"))


@pytest.mark.parametrize("variant", ["ssd-fl", "fast"])
def test_replaced_heads_keep_shared_classes(variant):
    source = build_model(["ship", "tank"], variant, seed=1, **NARROW)
    model_config = replace(source.model_config, classes=("new", "car", "Tank"))
    images = IMAGES[:, : model_config.input_size or 64, : model_config.input_size or 64]
    expected, actual = source(images), replace_heads(source, model_config, seed=2)(images)
    np.testing.assert_allclose(actual["offsets"], expected["offsets"], atol=1e-5)
    np.testing.assert_allclose(actual["logits"][..., -1], expected["logits"][..., -1], atol=1e-5)
    assert not np.allclose(actual["logits"][..., -2], expected["logits"][..., -2])
