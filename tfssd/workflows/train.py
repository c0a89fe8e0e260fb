"""Training, from a dataset to a run directory."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.config.train_config import TrainConfig
from tfssd.data.examples import TrainingExamples
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError, format_error
from tfssd.imaging.value_range import estimate_value_range
from tfssd.modeling.build import build_network, make_model_config
from tfssd.modeling.layers.detection_decoder import get_model_config, set_model_config
from tfssd.modeling.transfer import match_classes, replace_heads
from tfssd.storage.checkpoint import TrainingProgress, load_checkpoint
from tfssd.storage.model_files import load_model, read_model_config, save_model
from tfssd.storage.model_paths import PRETRAINED_MODEL_NAME
from tfssd.storage.run_directory import RunDirectory
from tfssd.structures.dataset import Dataset, normalize_class_name
from tfssd.training.calibration import (
    calibrate_fine_tuning_rate,
    calibrate_for_few_objects,
    calibrate_model_config,
    calibrate_step_count,
)
from tfssd.training.devices import Devices, find_devices
from tfssd.training.loop import TrainingLoop
from tfssd.training.trainer import Trainer
from tfssd.utils.logging import log
from tfssd.visualization.curves import save_run_curves
from tfssd.workflows.train_settings import (
    LOSS_SETTINGS,
    make_run_config,
    read_init_config,
    read_resumed_config,
)
from tfssd.workflows.training_data import TrainingData, prepare_training_data
from tfssd.workflows.validation import Validator

FEW_OBJECT_COUNT = 1_000
MIN_CHROMA = 3  # gray levels between a pixel's channels; JPEG noise in a gray image is less


def train(
    data: str | Path | Dataset,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    variant: str | None = None,
    preset: str | None = None,
    model: keras.Model | None = None,
    init: str | Path | None = None,
    classes: Sequence[str] | None = None,
    class_map: Mapping[str, str] | None = None,
    area: str | Path | None = None,
    rotated: bool | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    resume: bool = False,
    strategy: Any = None,
    **settings: Any,
) -> Path:
    """Train a detector, with validation, checkpoints and logs.

    Args:
        data: A dataset, or a path that `load_dataset` takes.
        out: The run directory, which must be new or empty unless `resume` is true.
        labels: A label file or directory, if `data` has none or several.
        variant: The network and loss. Default: "fast", or that of `model` or `init`.
        preset: A group of settings. Default: the one for this hardware.
        model: A model from `build_model` or `load_model` to train. It receives the last weights
            and the calibrated `ModelConfig`. Its compiled optimizer is not used.
        init: A run or `.keras` file to fine-tune, or "vhr10" for the shipped model.
        classes: The classes to train on. Default: those of `model`, or else all.
        class_map: New class names, by the dataset's names.
        area: A map layer whose polygons cover the labelled ground.
        rotated: Whether to predict rotated boxes. Default: as `model` does, or else false.
        steps: The number of updates. Default: the preset's, or a number that suits the data.
        minutes: A time budget, instead of `steps`.
        seed: The seed of the initial weights and of the training examples. Default: 0.
        callbacks: Keras callbacks. An epoch is the interval between two validations.
        resume: Whether to continue the run in `out`, if there is one, under its own settings.
        strategy: A `tf.distribute` strategy. Default: all GPUs, or the cluster in `TF_CONFIG`.
        **settings: Any other setting from docs/settings.md.

    Returns:
        The run directory.
    """
    arguments = {
        "variant": variant,
        "preset": preset,
        "init": init,
        "classes": classes,
        "class_map": class_map,
        "area": area and Path(area).absolute(),  # evaluate and compare read it from the run
        "rotated": rotated,
        "steps": steps,
        "minutes": minutes,
        "seed": seed,
    }
    settings |= {name: value for name, value in arguments.items() if value is not None}
    if model is not None and init is not None:
        raise UserError(f"Give model or init={init!r}, not both")
    devices, run = find_devices(strategy), RunDirectory(out)
    resuming = resume and run.started
    source_config = None
    if resuming:
        config = read_resumed_config(run, settings)
    else:
        if devices.is_chief:
            run.require_unused()
        if model is not None:
            source_config = get_model_config(model)
            settings.setdefault("classes", source_config.classes)
            if settings.setdefault("rotated", source_config.rotated) != source_config.rotated:
                raise UserError(f"rotated={rotated} differs from the model's: use init instead")
        elif init is not None:
            source_config = read_init_config(init)
        config = make_run_config(settings, source_config, has_gpu=bool(devices.gpu_count))
    devices.resolve_config(config)  # refuses a batch_size that does not suit the devices

    training_data = prepare_training_data(
        load_dataset(data, labels=labels),
        config,
        resumed_run=run if resuming else None,
        init_config=source_config,
    )
    if not (resuming or source_config) and devices.replica_count == 1:
        config = calibrate_for_few_objects(config, training_data.train_samples, settings)
    config = calibrate_step_count(config, training_data.train_samples)
    _check_box_type(training_data, config)
    if resuming:
        model_config = run.read_model_config()
    else:
        model_config = _fit_model_config(training_data, config, source_config)
    model_config = replace(model_config, **{name: getattr(config, name) for name in LOSS_SETTINGS})
    if init is not None and source_config and "learning_rate" not in settings:
        trained_labels = match_classes(source_config, model_config).keys()
        config = calibrate_fine_tuning_rate(config, training_data.train_samples, trained_labels)
    examples = TrainingExamples(training_data.train_samples, config, model_config)
    examples.cache.preload()
    network = _get_initial_model(model, model_config, config, run if resuming else None)
    trainer = make_trainer(network, examples, config, devices)

    with run.acquire_lock() if devices.is_chief else nullcontext():
        if devices.is_chief and not resuming:
            run.require_unused()  # another run may have started since the first check
            if source_config:
                save_model(network, run.initial)
            run.write_record(config, model_config, training_data.dataset, training_data.fingerprint)
        _log_run_summary(config, model_config, devices, len(training_data.train_samples))
        if not (resuming or source_config):
            _suggest_pretrained_model(examples, config)
        progress = TrainingProgress()
        if resuming and (checkpoint := load_checkpoint(run.checkpoint)):
            progress = checkpoint.progress
            trainer.restore_state(checkpoint.state, progress.step)
        validator = Validator(trainer, network, training_data.val_samples, run)
        try:
            TrainingLoop(trainer, run, progress, validator, callbacks).run()
        finally:
            if devices.is_chief and run.log.exists():
                save_run_curves(run)
        # SSD300 has no copy, because ONNX Runtime runs it at half the speed of the fast CPU path.
        if devices.is_chief and devices.strategy and not model_config.input_size:
            _save_runtime_copy(run)
    if model is not None:
        trainer.assign_eval_weights(model)
        if devices.is_chief:
            set_model_config(model, read_model_config(run.last))
    return run.path


def make_trainer(
    model: keras.Model, examples: TrainingExamples, config: TrainConfig, devices: Devices
) -> Trainer:
    if devices.strategy is None:
        from tfssd.training.jax_trainer import JaxTrainer

        return JaxTrainer(model, examples, config, devices)
    from tfssd.training.tensorflow_trainer import TensorFlowTrainer

    return TensorFlowTrainer(model, examples, config, devices)


def _save_runtime_copy(run: RunDirectory) -> None:
    from tfssd.export.runtime_copy import update_runtime_copy

    try:
        update_runtime_copy(run.best)
    except Exception as error:  # the run is complete without it, whatever the converter raises
        log.info("detection will use Keras, since ONNX failed: %s", format_error(error)[:200])


def _check_box_type(data: TrainingData, config: TrainConfig) -> None:
    has_rotated_boxes = any(sample.has_rotated_boxes for sample in data.train_samples)
    if config.rotated and not has_rotated_boxes:
        raise UserError(f"{data.dataset.root} has upright labels only: leave out --rotated")
    if has_rotated_boxes and not config.rotated:
        log.info("the labels are rotated, but this run learns upright boxes: see --rotated")


def _fit_model_config(
    data: TrainingData, config: TrainConfig, source_config: ModelConfig | None
) -> ModelConfig:
    classes = data.dataset.classes
    model_config = source_config or make_model_config(classes, config)
    paths = (sample.path for sample in data.train_samples)
    model_config = replace(
        model_config,
        classes=classes,
        rotated=config.rotated,
        bands=config.bands,
        value_range=estimate_value_range(paths, config.bands, model_config.value_range),
        split_record=data.split_record,
    )
    return calibrate_model_config(model_config, data.train_samples, config)


def _get_initial_model(
    model: keras.Model | None,
    model_config: ModelConfig,
    config: TrainConfig,
    resumed_run: RunDirectory | None,
) -> keras.Model:
    if model is not None:
        classes = get_model_config(model).classes
        keys = list(map(normalize_class_name, classes))
        if keys != list(map(normalize_class_name, model_config.classes)):
            raise UserError(f"The model has classes={classes}, but this run {model_config.classes}")
        set_model_config(model, model_config)
        return model
    if resumed_run and resumed_run.initial.exists():
        return load_model(resumed_run.initial)
    if resumed_run and resumed_run.checkpoint.exists():
        return build_network(model_config)
    if not config.init:
        return build_network(model_config, seed=config.seed, weights=config.weights)
    source = load_model(config.init)
    source.trainable = True  # this run's frozen_stages apply
    _log_transferred_classes(source.model_config, model_config)
    return replace_heads(source, model_config, config.seed)


def _log_transferred_classes(source: ModelConfig, target: ModelConfig) -> None:
    matches = match_classes(source, target)
    kept = [name for index, name in enumerate(target.classes) if index in matches]
    log.info("classes that keep their weights: %s", ", ".join(kept) or "none")
    if new := [name for name in target.classes if name not in kept]:
        log.info(
            "classes that start untrained: %s. If one is among the model's (%s), add --class-map "
            "dataset_name=model_name",
            *(", ".join(new), ", ".join(source.classes)),
        )


def _suggest_pretrained_model(examples: TrainingExamples, config: TrainConfig) -> None:
    object_count = sum(len(sample.labels) for sample in examples.cache.samples)
    if object_count > FEW_OBJECT_COUNT or config.variant != "fast" or config.weights == "random":
        return
    if np.ptp(examples.cache.load_image(0), axis=-1).mean() > MIN_CHROMA:
        log.info(
            "with %d objects in color images, --init %s usually scores higher. That model is for "
            "research use only",
            *(object_count, PRETRAINED_MODEL_NAME),
        )


def _log_run_summary(
    config: TrainConfig, model_config: ModelConfig, devices: Devices, image_count: int
) -> None:
    length = f"{config.minutes:g} minutes" if config.minutes else f"{config.steps:,} steps"
    device = f"{devices.gpu_count} GPU" if devices.gpu_count else "the CPU"
    side = model_config.input_size
    size = f"{side}×{side}" if side else f"{model_config.scale:g} of their size"
    log.info(
        "training %s (preset %s) on %s for %s at batch %d: %d classes, %d images at %s",
        *(config.variant, config.preset, device, length, config.batch_size),
        *(len(model_config.classes), image_count, size),
    )
