"""The split of format version 1, which its runs and exports are still resumed and scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfssd.data.chips import MAX_CHIP_SIZE, split_into_chips
from tfssd.data.image_signature import group_identical_images
from tfssd.data.split_files import SPLITS
from tfssd.structures.boxes import get_box_sizes
from tfssd.structures.dataset import Dataset, Sample

CHIP_SIZE_KEY_V1 = "block_side"
# A model of version 1 has no split record. Its migrated config has this key instead.
UNRECORDED_KEY = "unrecorded"
FRACTIONS = {"train": 0.7, "val": 0.15, "test": 0.15}


def cut_version1_chips(dataset: Dataset, splits: Mapping[str, Sequence[str]]) -> Dataset:
    """Return `dataset` cut as `splits` records, or unchanged if it records no chip size."""
    if CHIP_SIZE_KEY_V1 not in splits or dataset.splits:
        return dataset
    chip_size = int(splits[CHIP_SIZE_KEY_V1][0])
    chips = (chip for sample in dataset.samples for chip in split_into_chips(sample, chip_size))
    return replace(dataset, samples=tuple(chips))


def draw_version1_splits(dataset: Dataset) -> dict[str, list[str]]:
    """Return the split.json that version 1 wrote for `dataset`."""
    splits = {name: list(ids) for name, ids in dataset.splits.items()}
    if {"train", "val"} <= splits.keys():
        return splits
    if not splits and (dataset.format == "layer" or len(dataset) < len(SPLITS)):
        pixel_count = sum(sample.width * sample.height for sample in dataset.samples)
        lengths = np.concatenate([get_box_sizes(s.boxes).max(axis=1) for s in dataset.samples])
        chip_size = min(MAX_CHIP_SIZE, np.sqrt(pixel_count / 25))
        chip_size = max(chip_size, 3 * np.median(lengths) if len(lengths) else 0)
        splits[CHIP_SIZE_KEY_V1] = [str(int(np.ceil(chip_size)))]
    samples = cut_version1_chips(dataset, splits).samples
    held_out_ids = {*splits.get("val", ()), *splits.get("test", ())}
    free_ids = set(splits.get("train", {sample.id for sample in samples} - held_out_ids))
    candidates = ("train", "val") if dataset.splits else SPLITS
    names = [name for name in candidates if name == "train" or name not in splits]
    free_samples = [sample for sample in samples if sample.id in free_ids]
    return splits | _draw_stratified(free_samples, names, len(dataset.classes))


def _draw_stratified(
    samples: Sequence[Sample], names: Sequence[str], class_count: int
) -> dict[str, list[str]]:
    """Stratify by each image's rarest class. Identical files stay together."""
    groups = group_identical_images(samples)
    label_sets = [sorted(set(group[0].labels.tolist())) for group in groups]
    counts = np.bincount([label for labels in label_sets for label in labels] or [0])
    strata = [min(labels, key=counts.__getitem__, default=class_count) for labels in label_sets]
    splits: dict[str, list[str]] = {name: [] for name in names}
    group_counts = dict.fromkeys(names, 0)
    for index in sorted(np.random.default_rng(0).permutation(len(groups)), key=strata.__getitem__):
        name = min(names, key=lambda name: group_counts[name] / FRACTIONS[name])
        group_counts[name] += 1
        splits[name] += (sample.id for sample in groups[index])
    return splits
