"""The project's split of NWPU VHR-10, for copies of that dataset that have no split files."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfssd.data.footprints import compute_footprints
from tfssd.data.split_files import SPLITS
from tfssd.data.split_record import UNUSED, match_record
from tfssd.structures.dataset import Sample
from tfssd.utils.file_io import read_json

# Each split's images, as {path in the release: footprint key}. Unused images have no key.
VHR10_SPLITS_PATH = Path(__file__).parents[1] / "assets" / "vhr10_splits.json"
MIN_RECOGNIZED_COUNT = 300
UNUSED_COUNTS = (100, 123)  # of the positive images, and of the whole release


def find_published_splits(samples: Sequence[Sample]) -> dict[str, str]:
    """Return the published split by sample id, which is empty if `samples` are not VHR-10."""
    if len(samples) < MIN_RECOGNIZED_COUNT:
        return {}
    published = read_json(VHR10_SPLITS_PATH)
    split_by_id = {image_id: split for split in published for image_id in published[split]}
    ids = {sample.id for sample in samples}
    if ids in (split_by_id.keys(), split_by_id.keys() - published[UNUSED].keys()):
        return split_by_id
    footprints = compute_footprints(samples)
    record = {split: list(published[split].values()) for split in SPLITS}
    matches = match_record(footprints, record)
    # Some published images have a near copy in another split, so an equal key comes first.
    split_by_key = {key: split for split in SPLITS for key in record[split]}
    split_by_id = {
        sample.id: split_by_key.get(footprint.to_key(), min(match.identical, key=SPLITS.index))
        for sample, footprint, match in zip(samples, footprints, matches, strict=True)
        if match.identical
    }
    if len(split_by_id) < MIN_RECOGNIZED_COUNT:
        return {}
    # The unused images are recognized by their count or, beside added images, by their names.
    unknown_ids = ids - split_by_id.keys()
    if len(unknown_ids) not in UNUSED_COUNTS:
        names = set(map(_get_release_name, published[UNUSED]))
        unknown_ids = {image_id for image_id in unknown_ids if _get_release_name(image_id) in names}
    return split_by_id | dict.fromkeys(unknown_ids, UNUSED)


def _get_release_name(image_id: str) -> tuple[bool, int] | None:
    """Return whether an image is negative, and its number, from the release or a conversion."""
    number = re.search(r"(?:^|/|set[_ -])(\d+)\.\w+$", image_id)
    return ("negative" in image_id.lower(), int(number[1])) if number else None
