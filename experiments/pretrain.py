"""Train `fast` on NWPU VHR-10: the shipped model's recipe, or a trial of other settings."""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import tfssd
from tfssd.cli.options import parse_overrides
from tfssd.data.augmentation import INSCRIBED_ELLIPSE
from tfssd.data.splits import with_splits
from tfssd.process import configure_process
from tfssd.structures import boxes
from tfssd.structures.dataset import Dataset, Sample
from tfssd.utils.file_io import read_json, write_json
from tfssd.utils.types import Array

EXTRA_VAL_IMAGE_COUNT = 123  # val's own 62 images cannot resolve a difference of 0.02 mAP50
MIN_MATCH_IOU = 0.3  # the release's boxes are loose


def enlarge_val(dataset: Dataset) -> Dataset:
    """Move a fixed random part of train to val."""
    train_ids = np.random.default_rng(0).permutation(sorted(dataset.splits["train"])).tolist()
    val_ids = [*dataset.splits["val"], *train_ids[:EXTRA_VAL_IMAGE_COUNT]]
    splits = {"train": train_ids[EXTRA_VAL_IMAGE_COUNT:], "val": val_ids}
    return replace(dataset, splits={**dataset.splits, **splits})


def attach_outlines(dataset: Dataset, coco_path: Path) -> Dataset:
    """Give each object the outline of its polygon in a COCO file, for rotation by any angle."""
    coco, polygons = read_json(coco_path), defaultdict(list)
    file_names = {image["id"]: image["file_name"] for image in coco["images"]}
    for annotation in coco["annotations"]:
        points = np.concatenate(annotation["segmentation"]).reshape(-1, 2)
        polygons[file_names[annotation["image_id"]]].append(points)
    samples = (_attach_sample_outlines(sample, polygons[sample.id]) for sample in dataset.samples)
    return replace(dataset, samples=tuple(samples))


def _attach_sample_outlines(sample: Sample, polygons: list[Array]) -> Sample:
    outlines = np.tile(INSCRIBED_ELLIPSE, (len(sample.boxes), 1, 1))
    hulls = np.array([boxes.get_bounding_boxes(points) for points in polygons]).reshape(-1, 4)
    for index, box in enumerate(sample.boxes):
        ious = boxes.compute_iou(hulls, box)
        if ious.max(initial=0) >= MIN_MATCH_IOU:
            points, size = polygons[ious.argmax()], boxes.get_box_sizes(box)
            # The extreme point in each direction, plus the margin that the labelled box has.
            margin = np.mean(size - boxes.get_box_sizes(hulls[ious.argmax()])) / 2
            extremes = points[(points @ INSCRIBED_ELLIPSE.T).argmax(axis=0)]
            outline = extremes + margin * INSCRIBED_ELLIPSE
            outlines[index] = boxes.normalize_points(outline[None], box[None])[0]
    return replace(sample, outlines=outlines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--polygons", type=Path, help="COCO polygon labels of the same images")
    parser.add_argument("--trial", action="store_true", help="validate on 185 images instead of 62")
    parser.add_argument("--teacher", type=Path, help="a model to distill from")
    parser.add_argument("--set", action="append", help="a setting, as name=value")
    arguments = parser.parse_args()
    configure_process()
    from experiments import distillation, resnet50  # noqa: F401  (registers the backbone)

    dataset = with_splits(tfssd.load_dataset(arguments.data))
    if arguments.trial:
        dataset = enlarge_val(dataset)
    if arguments.polygons:
        dataset = attach_outlines(dataset, arguments.polygons)
    settings = parse_overrides(arguments.set)
    if arguments.teacher:
        run = distillation.train_student(dataset, arguments.out, arguments.teacher, **settings)
    else:
        run = tfssd.train(dataset, arguments.out, resume=True, **settings)
    metrics = tfssd.evaluate(dataset, run / "last.keras", split="val")
    write_json(run / "val_scores.json", metrics)
    print(json.dumps({key: metrics[key] for key in ("map50", "map50_95")}))


if __name__ == "__main__":
    main()
