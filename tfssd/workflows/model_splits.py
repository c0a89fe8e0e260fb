"""What a stored model knows about its data: a split record, or the split of format version 1."""

from pathlib import Path

from tfssd.config.model_config import ModelConfig
from tfssd.data.scene_chips import ChipSize
from tfssd.data.split_record import CHIP_SIZE_KEY, UNUSED, SplitRecord, build_split_record
from tfssd.data.splits import restore_splits, with_splits
from tfssd.data.version1_splits import CHIP_SIZE_KEY_V1, UNRECORDED_KEY, draw_version1_splits
from tfssd.storage.model_paths import PRETRAINED_MODEL_PATH, locate_model
from tfssd.storage.run_directory import RunDirectory
from tfssd.structures.dataset import Dataset, get_labels_by_name, normalize_class_name


def find_run(model: object) -> RunDirectory | None:
    """Return the run that a run directory, or a `.keras` file in one, belongs to."""
    if not isinstance(model, str | Path):
        return None
    path = Path(model)
    run = RunDirectory(path.parent if path.suffix == ".keras" else path)
    return run if run.started else None


def get_run_data_options(model: object, dataset: Dataset) -> tuple[dict[str, str], Path | None]:
    """Return the class map and the area of the model's run, where they apply to `dataset`."""
    run = find_run(model)
    if not run:
        return {}, None
    config, labels = run.read_config(), get_labels_by_name(dataset.classes)
    class_map = {old: new for old, new in config.class_map if normalize_class_name(old) in labels}
    is_run_data = run.read_record().get("data") == str(dataset.root.resolve())
    is_cut = any(sample.chip for sample in dataset.samples)
    if config.area and is_run_data and not is_cut and Path(config.area).exists():
        return class_map, Path(config.area)
    return class_map, None


def get_version1_splits(
    dataset: Dataset, model_config: ModelConfig, model: object
) -> dict[str, list[str]] | None:
    """Return the sample ids by split for a model that has no split record, if they are known."""
    if model_config.split_record.get("train"):
        return None
    run = find_run(model)
    if run and (saved := run.read_splits()) and restore_splits(dataset, saved):
        return saved
    is_user_file = isinstance(model, str | Path) and locate_model(model)[1] != PRETRAINED_MODEL_PATH
    if is_user_file and UNRECORDED_KEY in model_config.split_record:
        return draw_version1_splits(dataset)
    return None


def get_split_record(dataset: Dataset, model_config: ModelConfig, model: object) -> SplitRecord:
    """Return a model's record. For a run that has none, build it from split.json and `dataset`."""
    run = None if model_config.split_record.get("train") else find_run(model)
    if run and (saved := run.read_splits()) and (restored := restore_splits(dataset, saved)):
        record = build_split_record(with_splits(restored))
        record.pop(UNUSED, None)  # these were added after the run
        if CHIP_SIZE_KEY_V1 in saved:
            pixels = float(saved[CHIP_SIZE_KEY_V1][0])
            record[CHIP_SIZE_KEY] = tuple(map(str, ChipSize(pixels, 0.0, version1_pixels=pixels)))
        return record
    return model_config.split_record
