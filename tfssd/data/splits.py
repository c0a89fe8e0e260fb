"""Dividing a dataset into train, val and test, with no ground or object in two of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfssd.data import scene_chips
from tfssd.data.chips import MAX_UNCUT_SIZE
from tfssd.data.draw_keys import compute_chip_key, compute_image_keys
from tfssd.data.footprints import compute_footprints, find_overlaps, label_components
from tfssd.data.image_signature import compute_signatures
from tfssd.data.image_signature import group_identical_images as group_identical_images
from tfssd.data.keypoints import find_overlapping_crops
from tfssd.data.labelled_area import exclude_unlabelled_ground, restrict_to_layer
from tfssd.data.published_splits import find_published_splits
from tfssd.data.split_draw import SplitDraw
from tfssd.data.split_files import SPLITS
from tfssd.data.split_record import CHIP_SIZE_KEY, UNUSED, RecordMatch, SplitRecord, match_record
from tfssd.data.version1_splits import CHIP_SIZE_KEY_V1, cut_version1_chips
from tfssd.errors import UserError
from tfssd.structures.dataset import Dataset, Sample
from tfssd.utils.logging import log

Splits = Mapping[str, Sequence[str]]

MIN_RASTERS_TO_SPLIT_LAYER = 25  # a layer over fewer rasters is split by chips
MAX_OVERLAPPING_SCENES = 8  # more images than this that overlap are chips already
MIN_SCENE_SIZE_TO_INFER_AREA = 1000


def with_splits(
    dataset: Dataset,
    saved: Splits | None = None,
    *,
    record: SplitRecord | None = None,
    area: str | Path | None = None,
) -> Dataset:
    """Return `dataset` with all three splits: its own, or else saved ones, or else drawn.

    Args:
        dataset: The labelled images. A few large ones are cut into chips.
        saved: A run's split.json. It applies if `dataset` has most of its train samples.
        record: A model's `split_record`. The images and ground in it keep their split.
        area: A vector layer whose polygons are the labelled ground.
    """
    if dataset.splits.keys() & {CHIP_SIZE_KEY, CHIP_SIZE_KEY_V1}:
        return dataset
    if not dataset.samples:
        raise UserError(f"{dataset.root} has no labelled images: add some")
    if area:
        dataset = replace(dataset, samples=tuple(restrict_to_layer(dataset.samples, Path(area))))
    if not {"train", "val"} <= dataset.splits.keys():
        restored = restore_splits(dataset, saved) if saved else None
        dataset = restored or _draw_splits(dataset, record or {})
    return replace(dataset, splits={**dict.fromkeys(SPLITS, ()), **dataset.splits})


def samples_in(dataset: Dataset, split: str) -> list[Sample]:
    """Return the samples of one split of a divided dataset, or of "all". It must have some."""
    samples = get_split_samples(dataset, split)
    if not samples:
        raise UserError(
            f"The {split} split of {dataset.root} is empty: label more separate images or "
            f"objects, or list images in splits/{split}.txt"
        )
    return samples


def get_split_samples(dataset: Dataset, split: str) -> list[Sample]:
    """Return the samples of one split of a divided dataset, or of "all", which may be none."""
    if split not in (*SPLITS, "all"):
        raise UserError(f"Unknown split {split!r}: choose train, val, test or all")
    ids = None if split == "all" else set(dataset.splits[split])
    return [sample for sample in dataset.samples if ids is None or sample.id in ids]


def restore_splits(dataset: Dataset, saved: Splits) -> Dataset | None:
    """Return `dataset` divided as a run's split.json says, or None if it is not the run's data."""
    restored = cut_version1_chips(dataset, saved)
    if CHIP_SIZE_KEY in saved and not dataset.splits:
        chips = _cut_scenes(dataset, saved[CHIP_SIZE_KEY]).samples
        restored = replace(dataset, samples=tuple(scene_chips.mask_shared_ground(chips, saved)))
    ids = {sample.id for sample in restored.samples}
    if 2 * len(ids.intersection(saved["train"])) <= len(saved["train"]):
        return None
    return replace(restored, splits={**saved, **dataset.splits, "train": saved["train"]})


def _draw_splits(dataset: Dataset, record: SplitRecord) -> Dataset:
    if dataset.splits:
        return _complete_splits(dataset, record)
    stored_chip_size = _get_recorded_chip_size(dataset, record)
    if stored_chip_size or _is_few_scenes(dataset):
        return _draw_chips(_cut_scenes(dataset, stored_chip_size), record)
    samples = exclude_unlabelled_ground(dataset.samples)
    if published := find_published_splits(samples):
        log.info("using the published split of NWPU VHR-10")
    splits = _draw_images(samples, record, published, ("val", "test"))
    return replace(dataset, samples=tuple(samples), splits=splits)


def _complete_splits(dataset: Dataset, record: SplitRecord) -> Dataset:
    """Draw train and val, whichever are missing, for a dataset that has some splits."""
    given = dataset.splits
    samples = samples_in(dataset, "train" if "train" in given else "all")
    fixed = {image_id: name for name in ("val", "test") for image_id in given.get(name, ())}
    drawn_splits = {"val"} - given.keys()
    record = {name: record.get(name, ()) for name in ("train", *drawn_splits)}
    drawn = _draw_images(samples, record, fixed, drawn_splits)
    return replace(dataset, splits={**drawn, **given, "train": drawn["train"]})


def _get_recorded_chip_size(dataset: Dataset, record: SplitRecord) -> Sequence[str] | None:
    """Return the record's chip size if an image of `dataset` spans several of its splits."""
    if CHIP_SIZE_KEY not in record:
        return None
    matches = match_record(compute_footprints(dataset.samples), record)
    is_cut = any(len(match.overlapping) > 1 and not match.identical for match in matches)
    return record[CHIP_SIZE_KEY] if is_cut else None


def _is_few_scenes(dataset: Dataset) -> bool:
    """Return whether whole images are too few, or too large, to draw three splits from."""
    samples = dataset.samples
    if dataset.format == "layer":
        is_large = any(max(sample.size) > MAX_UNCUT_SIZE for sample in samples)
        if is_large or len(samples) < MIN_RASTERS_TO_SPLIT_LAYER:
            return True
    if len(samples) > MAX_OVERLAPPING_SCENES:
        return False
    components = label_components(find_overlaps(compute_footprints(samples)).pairs, len(samples))
    return len(set(components)) < len(SPLITS)


def _cut_scenes(dataset: Dataset, stored_chip_size: Sequence[str] | None) -> Dataset:
    samples = exclude_unlabelled_ground(dataset.samples, MIN_SCENE_SIZE_TO_INFER_AREA)
    signatures, chip_size = compute_signatures(samples), scene_chips.choose_chip_size(samples)
    if stored_chip_size:
        chip_size = scene_chips.ChipSize(*map(float, stored_chip_size))
    chips = (
        chip
        for sample in samples
        for chip in scene_chips.cut_scene(sample, signatures[sample.path], chip_size)
    )
    return replace(dataset, samples=tuple(chips), splits={CHIP_SIZE_KEY: [*map(str, chip_size)]})


def _draw_chips(dataset: Dataset, record: SplitRecord) -> Dataset:
    chips, signatures = dataset.samples, compute_signatures(dataset.samples)
    chip_size = scene_chips.ChipSize(*map(float, dataset.splits[CHIP_SIZE_KEY]))
    keys = []
    for chip in chips:
        spacing = scene_chips.get_grid_spacing(chip, signatures[chip.path], chip_size)
        keys.append(compute_chip_key(chip, signatures[chip.path], spacing))
    matches = match_record(compute_footprints(chips), record)
    # Chips that overlap are masked afterward, so none is left unused for it.
    draw = SplitDraw(chips, keys, np.zeros((0, 2), int), matches, ("val", "test"))
    splits = {**_group_ids(chips, draw.draw_splits()), **dataset.splits}
    samples = scene_chips.mask_shared_ground(chips, splits)
    return replace(dataset, samples=tuple(samples), splits=splits)


def _draw_images(
    samples: Sequence[Sample],
    record: SplitRecord,
    fixed_splits: Mapping[str, str],
    held_out_splits: Collection[str],
) -> dict[str, list[str]]:
    if fixed_splits.keys() >= {sample.id for sample in samples}:
        return _group_ids(samples, [fixed_splits[sample.id] for sample in samples])
    signatures = compute_signatures(samples, with_keypoints=True)
    footprints = compute_footprints(samples)
    matches = [
        RecordMatch({fixed_splits[sample.id]}, set()) if sample.id in fixed_splits else match
        for sample, match in zip(samples, match_record(footprints, record), strict=True)
    ]
    overlaps = find_overlaps(footprints)
    crop_pairs = find_overlapping_crops(
        [signatures[sample.path].keypoints for sample in samples],
        [(sample.width, sample.height) for sample in samples],
    )
    keys = compute_image_keys(samples, signatures, overlaps, crop_pairs)
    pairs = np.concatenate([overlaps.pairs, crop_pairs])
    names = SplitDraw(samples, keys, pairs, matches, held_out_splits).draw_splits()
    if UNUSED in names:
        log.info(
            "%d of %d images are in no split: they overlap another split, or were unused before",
            names.count(UNUSED),
            len(names),
        )
    return _group_ids(samples, names)


def _group_ids(samples: Sequence[Sample], names: Sequence[str]) -> dict[str, list[str]]:
    pairs = sorted(zip((sample.id for sample in samples), names, strict=True))
    return {split: [image_id for image_id, name in pairs if name == split] for split in SPLITS}
