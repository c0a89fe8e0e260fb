import json
import shutil
import zipfile

import keras
import numpy as np
import pytest

import tfssd
from tests.helpers import ROOT, run_python
from tfssd.errors import UserError
from tfssd.modeling.layers.detection_decoder import get_decoder
from tfssd.storage.model_files import copy_model, save_model
from tfssd.storage.model_paths import PRETRAINED_MODEL_PATH, locate_model

IMAGES = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype(np.float32)


class UnregisteredNegation(keras.Layer):
    def call(self, features):
        return -features


@pytest.fixture(scope="module")
def model():
    return tfssd.build_model(
        ["油罐", "b"], "fast", attention="dc-cbam", weights="random", width=0.125
    )


@pytest.fixture(scope="module")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.keras"
    save_model(model, path)
    return path


def write_edited_copy(source, target, layer_index, **fields):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        config = json.loads(old.read("config.json"))
        config["config"]["layers"][layer_index] |= fields
        new.writestr("config.json", json.dumps(config))
        new.writestr("model.weights.h5", old.read("model.weights.h5"))
    return target


def insert_before_decoder(model, layer):
    decoder = get_decoder(model)
    new_decoder = type(decoder)(decoder.model_config)
    return keras.Model(model.input, new_decoder([layer(level) for level in decoder.input]))


@pytest.mark.slow
def test_keras_loads_the_file_after_one_import(model, model_path, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    script = (
        "import sys, keras, numpy, tfssd.modeling;"
        "outputs = keras.saving.load_model(sys.argv[1])(numpy.load(sys.argv[2]));"
        "numpy.save(sys.argv[2], outputs['boxes'])"
    )
    run_python("-c", script, model_path, tmp_path / "images.npy")
    np.testing.assert_allclose(np.load(tmp_path / "images.npy"), model(IMAGES)["boxes"], atol=1e-4)


def test_added_layer_is_loaded(model, tmp_path):
    insert_before_decoder(model, UnregisteredNegation()).save(tmp_path / "edited.keras")
    loaded = tfssd.load_model(tmp_path / "edited.keras")
    assert isinstance(loaded, tfssd.DetectionModel)
    np.testing.assert_allclose(loaded(IMAGES)["logits"], -model(IMAGES)["logits"], atol=1e-6)


@pytest.mark.parametrize(
    ("module", "class_name", "message"),
    [
        ("os", "mkdir", "from module os, which is not registered"),
        ("user_layers", "UserGate", "--import"),
        ("keras.layers", "Lambda", "could run code"),
        ("keras.layers", "TFSMLayer", "could run code"),
    ],
)
def test_file_cannot_name_code_to_run(model_path, tmp_path, module, class_name, message):
    fields = {"module": module, "class_name": class_name, "config": {"path": str(tmp_path / "ran")}}
    path = write_edited_copy(model_path, tmp_path / "edited.keras", 1, **fields)
    with pytest.raises(UserError, match=message):
        tfssd.load_model(path)
    assert not (tmp_path / "ran").exists()


def test_model_that_could_not_be_loaded_is_refused_when_copied(model):
    with pytest.raises(UserError, match="Lambda"):
        copy_model(insert_before_decoder(model, keras.layers.Lambda(keras.ops.negative)))


def test_newer_format_is_refused(model_path, tmp_path):
    config = {"description": json.dumps({"format_version": 99})}
    path = write_edited_copy(model_path, tmp_path / "edited.keras", -1, config=config)
    with pytest.raises(UserError, match="format version 99"):
        tfssd.load_model(path)


def test_version_1_file_keeps_its_output_names(tmp_path):
    shutil.unpack_archive(ROOT / "tests/reference/run-format-1.zip", tmp_path)
    for load_model in (keras.saving.load_model, tfssd.load_model):
        outputs = load_model(tmp_path / "run/last.keras")(IMAGES)
        np.testing.assert_array_equal(outputs["priors"][0, 1], [8, 0, 16, 8])
        np.testing.assert_allclose(outputs["scores"], keras.ops.sigmoid(outputs["logits"]), 1e-5)


def test_dataset_directory_does_not_hide_the_shipped_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vhr10").mkdir()
    assert locate_model("vhr10") == ("keras", PRETRAINED_MODEL_PATH)
