"""The report of `tfssd inspect`."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from tfssd.data.splits import group_identical_images, samples_in, with_splits
from tfssd.data.validation import MISSING_IMAGE
from tfssd.errors import UserError
from tfssd.imaging.loader import open_image
from tfssd.structures.boxes import get_box_sizes
from tfssd.structures.dataset import Dataset, Diagnostic, Sample
from tfssd.utils.text_table import format_table

STRIP_PIXELS = 1 << 23  # decoded at a time by each thread
THREAD_COUNT = 4


def inspect_dataset(dataset: Dataset, bands: tuple[int, ...] | None = None) -> dict[str, Any]:
    """Return the statistics and diagnostics of `dataset`, decoding every image with `bands`."""
    samples = dataset.samples
    labels = np.concatenate([np.zeros(0, int), *(sample.labels for sample in samples)])
    lengths = np.concatenate(
        [np.zeros(0), *(get_box_sizes(sample.boxes).max(axis=1) for sample in samples)]
    )
    lengths_by_class = {
        name: lengths[labels == label] for label, name in enumerate(dataset.classes)
    }
    diagnostics = _collect_diagnostics(dataset, bands)
    return {
        "format": dataset.format,
        "images": len(samples),
        "empty_images": sum(not len(sample.labels) for sample in samples),
        "boxes": len(labels),
        "difficult": int(sum(sample.difficult.sum() for sample in samples)),
        "classes": {name: len(values) for name, values in lengths_by_class.items()},
        "object_sizes": {
            name: np.percentile(values, (0, 50, 100)).round(1).tolist()
            for name, values in lengths_by_class.items()
            if len(values)
        },
        "splits": {split: len(ids) for split, ids in dataset.splits.items()},
        "errors": sum(diagnostic.fatal for diagnostic in diagnostics),
        "problem_counts": dict(Counter(diagnostic.kind for diagnostic in diagnostics)),
        "problems": [diagnostic.message for diagnostic in diagnostics],
    }


def _collect_diagnostics(dataset: Dataset, bands: tuple[int, ...] | None) -> list[Diagnostic]:
    """Return all diagnostics, with the errors, which would stop training, first."""
    diagnostics = [
        replace(diagnostic, fatal=True) if diagnostic.kind == MISSING_IMAGE else diagnostic
        for diagnostic in dataset.diagnostics
    ]
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        diagnostics += filter(None, pool.map(lambda s: _check_pixels(s, bands), dataset.samples))
    if not any(diagnostic.fatal for diagnostic in diagnostics):
        diagnostics += _check_split_objects(dataset)
    diagnostics += _find_duplicates(dataset)
    return sorted(diagnostics, key=lambda diagnostic: not diagnostic.fatal)


def _check_pixels(sample: Sample, bands: tuple[int, ...] | None) -> Diagnostic | None:
    if not sample.path.exists():
        return None  # the loader reported it
    try:
        source = open_image(sample.path, bands)
        strip_height = max(1, STRIP_PIXELS // source.width)
        # At full resolution, because intact overviews would hide a truncated raster.
        for top in range(0, source.height, strip_height):
            bottom = min(top + strip_height, source.height)
            source.read((0, top, source.width, bottom), (source.width, bottom - top))
    except UserError as error:
        return Diagnostic("unreadable image", str(error), fatal=True)
    return None


def _check_split_objects(dataset: Dataset) -> list[Diagnostic]:
    """Check that train and val have objects. This is an error only for a split that is given."""
    if all(sample.difficult.all() for sample in dataset.samples):
        message = f"{dataset.root} has no objects that are not difficult: label some"
        return [Diagnostic("no objects", message, fatal=True)]
    try:
        divided = with_splits(dataset)
    except UserError as error:
        return [Diagnostic("no objects", str(error))]
    diagnostics = []
    for split in ("train", "val"):
        samples = samples_in(divided, split) if divided.splits[split] else []
        if all(sample.difficult.all() for sample in samples):
            message = (
                f"the {split} split of {dataset.root} has no objects: "
                "label more images before training"
            )
            diagnostics.append(Diagnostic("no objects", message, fatal=split in dataset.splits))
    return diagnostics


def _find_duplicates(dataset: Dataset) -> list[Diagnostic]:
    split_by_id = {id_: split for split, ids in dataset.splits.items() for id_ in ids}
    samples = [sample for sample in dataset.samples if sample.id in split_by_id]
    diagnostics = []
    for group in group_identical_images(samples):
        if len({split_by_id[sample.id] for sample in group}) > 1:
            names = " and ".join(f"{sample.id} ({split_by_id[sample.id]})" for sample in group)
            diagnostics.append(Diagnostic("identical images", f"{names} are identical"))
    return diagnostics


def format_inspection(report: dict[str, Any]) -> str:
    splits = ", ".join(f"{name} {count}" for name, count in report["splits"].items())
    rows = [
        [name, count, *(f"{size:.0f}" for size in report["object_sizes"].get(name, [0] * 3))]
        for name, count in report["classes"].items()
    ]
    counts = ", ".join(f"{kind} ×{count}" for kind, count in report["problem_counts"].items())
    lines = [
        f"{report['format']}: {report['images']} images ({report['empty_images']} empty), "
        f"{report['boxes']} boxes ({report['difficult']} difficult)",
        f"splits: {splits or 'none given, so they will be drawn'}",
        "",
        format_table(["class", "boxes", "shortest px", "median px", "longest px"], rows),
        "",
        f"problems: {counts or 'none'}",
    ]
    for index, message in enumerate(report["problems"]):
        lines.append(f"  {'error' if index < report['errors'] else 'note'}: {message}")
    return "\n".join(lines)
