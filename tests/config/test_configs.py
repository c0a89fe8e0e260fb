import json
from dataclasses import asdict

import pytest

from tests.helpers import ROOT
from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import VARIANTS, find_variant, make_train_config
from tfssd.errors import UserError
from tfssd.storage.run_directory import RunDirectory

STORED_RUNS = sorted(path.parent for path in ROOT.glob("experiments/results/**/settings.json"))


def test_paper_preset():
    config = make_train_config("dc-cbam-fl", "paper")
    assert (config.steps, config.batch_size, config.momentum) == (50_000, 32, 0.94)
    assert (config.focal_gamma, config.focal_alpha, config.weight_decay) == (3, 0.4, 0.0001)


@pytest.mark.parametrize(
    "setting",
    [
        {"steps": 0},
        {"steps": 1.5},
        {"optimizer": "lion"},
        {"color": 1},
        {"warmup": 2},
        {"learning_rate": float("nan")},
        {"min_zoom": 9},
        {"classes": "ship"},
    ],
    ids=str,
)
def test_invalid_setting_is_named(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        make_train_config(**setting)


def test_committed_runs_load():
    assert {"shipped", "ssdd"} <= {path.name for path in STORED_RUNS}
    for path in STORED_RUNS:
        run = RunDirectory(path)
        assert run.read_config().architecture == run.read_model_config().architecture


def test_version_1_model_config_is_migrated():
    stored = json.loads((ROOT / "experiments/results/cpu/ssd-seed0/settings.json").read_text())
    config = ModelConfig.from_stored(stored["description"])
    assert list(config.anchor_sizes) == stored["description"]["prior_sizes"]
    assert (config.input_size, config.max_detections, config.box_voting) == (300, 200, False)
    assert config.softmax
    assert ModelConfig.from_json(config.to_json()) == config


def test_newer_format_is_refused():
    stored = asdict(ModelConfig(classes=("a",))) | {"format_version": 99}
    with pytest.raises(UserError, match="format version 99"):
        ModelConfig.from_stored(stored)


@pytest.mark.parametrize("variant", VARIANTS)
def test_find_variant(variant):
    assert find_variant(ModelConfig(classes=("a",), **VARIANTS[variant])) == variant
