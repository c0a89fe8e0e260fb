"""The samples that a run trains and validates on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.config.train_config import TrainConfig
from tfssd.data.chips import open_sample, split_large_samples
from tfssd.data.class_map import check_class_map, select_mapped_classes
from tfssd.data.labelled_area import exclude_unlabelled_ground, prepare_training_samples
from tfssd.data.split_record import build_split_record
from tfssd.data.splits import get_split_samples, samples_in, with_splits
from tfssd.errors import UserError
from tfssd.storage.run_directory import RunDirectory
from tfssd.structures.dataset import Dataset, Sample
from tfssd.utils.logging import log
from tfssd.workflows.model_splits import get_split_record


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset  # with its splits, which the run stores in split.json
    train_samples: list[Sample]
    val_samples: list[Sample]  # empty if there are too few objects to hold any out for val
    fingerprint: str  # of train_samples
    split_record: dict[str, tuple[str, ...]]  # for ModelConfig.split_record


def prepare_training_data(
    dataset: Dataset,
    config: TrainConfig,
    *,
    resumed_run: RunDirectory | None = None,
    init_config: ModelConfig | None = None,
) -> TrainingData:
    """Split `dataset` and select the classes and samples that `config` asks for.

    Args:
        dataset: The labelled images.
        config: The run's settings.
        resumed_run: The run that is being resumed. Its split and training data must be unchanged.
        init_config: The config of the model that training starts from, if it is a trained one.
    """
    class_map = dict(config.class_map)
    if init_config:
        check_class_map(class_map, init_config.classes)
    is_version1 = resumed_run is not None and resumed_run.read_record()["format_version"] == 1
    if resumed_run:
        dataset = with_splits(dataset, resumed_run.read_splits(), area=config.area)
        split_record = resumed_run.read_model_config().split_record
    else:
        inherited = get_split_record(dataset, init_config, config.init) if init_config else {}
        dataset = with_splits(dataset, record=inherited, area=config.area)
        split_record = build_split_record(dataset, inherited)
    if not is_version1:  # before classes are selected, because any box shows labelled ground
        dataset = replace(dataset, samples=tuple(exclude_unlabelled_ground(dataset.samples)))
    dataset = select_mapped_classes(dataset, class_map, config.classes)

    # A run of version 1 resumes on exactly the samples that it started on.
    samples = samples_in(dataset, "train")
    train_samples = (
        split_large_samples(samples)
        if is_version1
        else prepare_training_samples(samples, infer_area=False)
    )
    if all(sample.difficult.all() for sample in train_samples):
        raise UserError(f"The train split of {dataset.root} has no objects: label more images")
    labels = {label for sample in train_samples for label in sample.labels.tolist()}
    if absent := [name for label, name in enumerate(dataset.classes) if label not in labels]:
        log.warning("the train split has no object of %s", ", ".join(absent))
    if not config.negatives:
        train_samples = [sample for sample in train_samples if len(sample.labels)]
    fingerprint = compute_fingerprint(train_samples)
    if resumed_run and resumed_run.read_record()["fingerprint"] != fingerprint:
        raise UserError(
            f"{dataset.root} is not the data that {resumed_run.path} started on: "
            f"start a new run with --init {resumed_run.path}"
        )
    val_samples = _get_val_samples(dataset, config.bands)
    return TrainingData(dataset, train_samples, val_samples, fingerprint, split_record)


def _get_val_samples(dataset: Dataset, bands: tuple[int, ...] | None) -> list[Sample]:
    samples = get_split_samples(dataset, "val")
    if all(sample.difficult.all() for sample in samples):
        log.warning("the val split has no objects, so this run has no validation score")
        return []
    for sample in samples:  # fail now instead of at the first validation
        open_sample(sample, bands).read_overview(32)
    return samples


def compute_fingerprint(samples: Sequence[Sample]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(np.concatenate([sample.size, sample.boxes.ravel(), sample.labels]).tobytes())
    return digest.hexdigest()
