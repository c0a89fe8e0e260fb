"""The `TrainConfig` of a new or resumed run, from the arguments of `train`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import find_variant, get_default_preset, make_train_config
from tfssd.config.train_config import TrainConfig
from tfssd.config.validation import report_validation_errors
from tfssd.errors import UserError
from tfssd.modeling.build import make_model_config
from tfssd.storage.model_files import read_model_config
from tfssd.storage.model_paths import find_keras_file
from tfssd.storage.run_directory import RunDirectory

NETWORK_SHAPE = ("backbone", "pyramid_filters", "width")
VARIANT_SETTINGS = ("architecture", "attention", "class_loss")
LOSS_SETTINGS = ("class_loss", "focal_alpha", "focal_gamma")


def read_init_config(init: str | Path) -> ModelConfig:
    """Return the config of the model that `init` names, with the loss that it was trained with."""
    path = find_keras_file(init)
    model_config, run = read_model_config(path), RunDirectory(path.parent)
    if path not in (run.best, run.last) or not run.started:
        return model_config
    config = run.read_config()  # a model of format version 1 does not record its loss
    return replace(model_config, **{name: getattr(config, name) for name in LOSS_SETTINGS})


def make_run_config(
    settings: dict[str, Any], source: ModelConfig | None = None, *, has_gpu: bool = False
) -> TrainConfig:
    """Apply `settings` over the defaults, or over those of `source`, the model to start from."""
    defaults: dict[str, Any] = {"variant": "fast"}
    if source:
        names = {*NETWORK_SHAPE, *LOSS_SETTINGS, *VARIANT_SETTINGS}
        if "variant" in settings:
            names -= set(VARIANT_SETTINGS)
        defaults = {name: getattr(source, name) for name in names}
        defaults["variant"] = find_variant(source)
        if source.backbone_layers:
            defaults["frozen_stages"] = 0  # a preset's count refers to its own backbone
    settings = defaults | settings
    preset = get_default_preset(settings["variant"], has_gpu=has_gpu)
    config = make_train_config(**{"preset": preset} | settings)
    if source:
        _check_network_matches(source, config)
    return config


def read_resumed_config(run: RunDirectory, settings: dict[str, Any]) -> TrainConfig:
    """Return the run's stored config. `settings` may repeat its values, but not change them."""
    config = run.read_config()
    # The stored length is dropped, because `steps` and `minutes` exclude each other.
    fields: dict[str, Any] = asdict(config) | {"steps": None, "minutes": None} | settings
    with report_validation_errors("setting"):
        parsed = TrainConfig(**fields)
    for name, value in settings.items():
        if getattr(parsed, name) != getattr(config, name):
            raise UserError(
                f"{run.path} has {name}={getattr(config, name)!r}, but {value!r} was given: resume "
                f"without changing it, or start a new run with --init {run.path}"
            )
    return config


def _check_network_matches(source: ModelConfig, config: TrainConfig) -> None:
    requested = make_model_config(source.classes, config)
    for name in ("architecture", "attention", "softmax", *NETWORK_SHAPE):
        if getattr(source, name) != getattr(requested, name):
            raise UserError(
                f"Cannot start from {config.init or 'the model'}: it has "
                f"{name}={getattr(source, name)!r}, but this run has "
                f"{name}={getattr(requested, name)!r}. Leave out the variant or that setting"
            )
