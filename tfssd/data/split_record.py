"""`ModelConfig.split_record`: the footprints of a model's data by split, and lookups in it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfssd.data.footprints import Footprint, compute_footprints, find_overlaps
from tfssd.data.split_files import SPLITS
from tfssd.structures.dataset import Dataset, Sample

SplitRecord = Mapping[str, Sequence[str]]

UNUSED = "unused"  # samples that are in no split, such as those that overlap two
CHIP_SIZE_KEY = "chip_size"  # in split.json and in a record; see scene_chips
RECORDED_SPLITS = (*SPLITS, UNUSED)
MIN_IDENTICAL_IOU = 0.95
MIN_RECORDED_OVERLAP = 0.02  # above the rounding of a stored footprint


class RecordMatch(NamedTuple):
    identical: set[str]  # the splits that have this footprint
    overlapping: set[str]  # the splits that have a part of it


def match_record(footprints: Sequence[Footprint], record: SplitRecord) -> list[RecordMatch]:
    """Return the recorded splits that each footprint occurs in."""
    matches = [RecordMatch(set(), set()) for _ in footprints]
    entries = [(split, key) for split in RECORDED_SPLITS for key in record.get(split, ())]
    if not entries:
        return matches
    overlaps = find_overlaps([*footprints, *(Footprint.from_key(key) for _, key in entries)])
    for (index, other), iou, fraction in zip(
        overlaps.pairs.tolist(), overlaps.ious, overlaps.fractions, strict=True
    ):
        if index < len(footprints) <= other and fraction >= MIN_RECORDED_OVERLAP:
            split = entries[other - len(footprints)][0]
            matches[index].overlapping.add(split)
            if iou >= MIN_IDENTICAL_IOU:
                matches[index].identical.add(split)
    return matches


def build_split_record(
    dataset: Dataset, inherited: SplitRecord | None = None
) -> dict[str, tuple[str, ...]]:
    """Return the record of a split `dataset`, joined with that of the model it starts from."""
    split_by_id = {image_id: split for split in SPLITS for image_id in dataset.splits[split]}
    keys = {split: set((inherited or {}).get(split, ())) for split in RECORDED_SPLITS}
    for sample, footprint in zip(dataset.samples, compute_footprints(dataset.samples), strict=True):
        keys[split_by_id.get(sample.id, UNUSED)].add(footprint.to_key())
    record = {split: tuple(sorted(split_keys)) for split, split_keys in keys.items() if split_keys}
    if CHIP_SIZE_KEY in dataset.splits:
        record[CHIP_SIZE_KEY] = tuple(dataset.splits[CHIP_SIZE_KEY])
    return record


def find_trained_samples(samples: Sequence[Sample], record: SplitRecord) -> list[Sample]:
    """Return the samples that show an image or ground in the record's train split."""
    if not record.get("train"):
        return []
    matches = match_record(compute_footprints(samples), record)
    return [
        sample
        for sample, match in zip(samples, matches, strict=True)
        # A held-out chip can overlap a train chip of another raster, where it was blacked out.
        if "train" in (match.identical if sample.chip and match.identical else match.overlapping)
    ]
