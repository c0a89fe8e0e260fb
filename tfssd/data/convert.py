"""Writing a dataset in another format, with its images and splits."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import yaml

from tfssd.data.formats.coco import build_coco_labels
from tfssd.data.formats.dota import format_dota_labels
from tfssd.data.formats.parsing import Annotation
from tfssd.data.formats.voc import write_voc
from tfssd.data.formats.yolo import format_yolo_labels, format_yolo_obb_labels
from tfssd.errors import UserError
from tfssd.structures.dataset import Dataset, Sample
from tfssd.utils.file_io import (
    atomic_write,
    escape_surrogates,
    get_unique_stems,
    require_empty_directory,
    write_json,
    write_text,
)
from tfssd.utils.logging import log

IMAGE_DIRECTORIES = {"voc": "JPEGImages"} | dict.fromkeys(
    ("coco", "yolo", "yolo-obb", "dota"), "images"
)


def convert_dataset(dataset: Dataset, format_name: str, output_directory: Path) -> None:
    """Copy `dataset` into `output_directory`, with labels in a format of IMAGE_DIRECTORIES."""
    if format_name not in IMAGE_DIRECTORIES:
        raise UserError(
            f"cannot write the format {format_name!r}: choose from {', '.join(IMAGE_DIRECTORIES)}"
        )
    require_empty_directory(output_directory)
    if format_name in ("voc", "yolo") and any(s.has_rotated_boxes for s in dataset.samples):
        log.warning("%s holds upright boxes only: dota and yolo-obb keep rotated ones", format_name)
    dataset = _flatten_ids(dataset)
    with atomic_write(output_directory) as directory:
        image_directory = directory / IMAGE_DIRECTORIES[format_name]
        image_directory.mkdir(parents=True)
        for sample in dataset.samples:
            _copy_image(sample.path, image_directory / sample.id)
        for split, ids in dataset.splits.items():
            paths = (f"{image_directory.name}/{sample_id}" for sample_id in ids)
            _write_lines(directory / "splits" / f"{split}.txt", paths)
        writers: dict[str, Callable[[Dataset, Path], None]] = {
            "voc": _write_voc,
            "coco": _write_coco,
            "dota": _write_dota,
        }
        writers["yolo"] = partial(_write_yolo, format_labels=format_yolo_labels)
        writers["yolo-obb"] = partial(_write_yolo, format_labels=format_yolo_obb_labels)
        writers[format_name](dataset, directory)
    log.info("wrote %d images and their labels to %s", len(dataset), output_directory)


def _flatten_ids(dataset: Dataset) -> Dataset:
    """Give each sample a unique file name, because other tools match files by name alone."""
    stems = get_unique_stems([sample.path for sample in dataset.samples], joiner="_")
    # Label files are UTF-8, so they cannot refer to a name with undecodable bytes.
    stems = [escape_surrogates(stem).replace("\\", "_") for stem in stems]
    names = {
        sample.id: stem + sample.path.suffix
        for sample, stem in zip(dataset.samples, stems, strict=True)
    }
    return replace(
        dataset,
        samples=tuple(replace(sample, id=names[sample.id]) for sample in dataset.samples),
        splits={split: [names[id_] for id_ in ids] for split, ids in dataset.splits.items()},
    )


def _copy_image(source: Path, target: Path) -> None:
    if not source.exists():
        raise UserError(f"{source} does not exist: add it, or remove its labels")
    if source.suffix.lower() == ".vrt":
        raise UserError(f"{source} refers to other files: make it a GeoTIFF with gdal_translate")
    shutil.copyfile(source, target)
    # Side files hold georeferencing and masks. Those beside a symlink override its target's.
    for image in (source.resolve(), source):
        for ending in _get_side_file_endings(source.suffix):
            for spelling in dict.fromkeys((ending.upper(), ending.lower(), ending)):
                if (side_file := image.with_name(image.stem + spelling)).is_file():
                    shutil.copyfile(side_file, target.with_name(target.stem + ending))


def _get_side_file_endings(suffix: str) -> list[str]:
    world_files = f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"  # .jgw, .jpgw
    appended = (suffix + ending for ending in (".aux.xml", ".msk", ".prj"))
    return [*map(str.lower, world_files), ".prj", ".tab", *appended]


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def _write_voc(dataset: Dataset, directory: Path) -> None:
    for sample in dataset.samples:
        names = [dataset.classes[label] for label in sample.labels]
        objects = map(Annotation, names, sample.boxes.tolist(), sample.difficult, sample.crowd)
        image = Path(IMAGE_DIRECTORIES["voc"], sample.id)
        write_voc(directory / "Annotations" / f"{image.stem}.xml", image, sample.size, objects)
    for split, ids in dataset.splits.items():
        stems = (Path(sample_id).stem for sample_id in ids)
        _write_lines(directory / "ImageSets" / "Main" / f"{split}.txt", stems)
    _write_lines(directory / "classes.txt", dataset.classes)


def _write_coco(dataset: Dataset, directory: Path) -> None:
    content = build_coco_labels(dataset.samples, dataset.classes, difficult_as_crowd=False)
    write_json(directory / "annotations.json", content, indent=None)


def _write_dota(dataset: Dataset, directory: Path) -> None:
    for sample in dataset.samples:
        label_file = directory / "labelTxt" / f"{Path(sample.id).stem}.txt"
        write_text(label_file, format_dota_labels(sample, dataset.classes))


def _write_yolo(dataset: Dataset, directory: Path, format_labels: Callable[[Sample], str]) -> None:
    if crowd_count := sum(sample.crowd.sum() for sample in dataset.samples):
        log.warning("YOLO has no crowd regions: %d were left out", crowd_count)
    samples = [sample.select_objects(~sample.crowd) for sample in dataset.samples]
    if difficult_count := sum(sample.difficult.sum() for sample in samples):
        log.warning("YOLO has no `difficult` flag: %d such boxes became ordinary", difficult_count)
    for sample in samples:
        label_file = directory / "labels" / f"{Path(sample.id).stem}.txt"
        write_text(label_file, format_labels(sample))
    # Ultralytics resolves "./" against the directory of the list file.
    for split, ids in dataset.splits.items():
        _write_lines(directory / f"{split}.txt", (f"./images/{sample_id}" for sample_id in ids))
    entries = {split: f"{split}.txt" for split in dataset.splits} or {"train": "images"}
    content = entries | {"names": dict(enumerate(dataset.classes))}
    write_text(
        directory / "data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
    )
