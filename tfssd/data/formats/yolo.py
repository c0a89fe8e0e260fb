"""YOLO text files: `class x y width height`, as fractions of the image size."""

from collections.abc import Sequence
from pathlib import Path

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.parsing import (
    Annotation,
    ImageRecord,
    make_polygon_annotation,
    pair_coordinates,
    parse_float,
    read_class_list,
)
from tfssd.data.formats.yolo_config import (
    YAML_SUFFIXES,
    YoloConfig,
    get_label_directory,
    list_split_images,
    read_yolo_config,
)
from tfssd.data.split_files import find_split_lists, find_split_name
from tfssd.errors import UserError
from tfssd.structures.boxes import get_box_centers, get_box_sizes
from tfssd.structures.dataset import Sample
from tfssd.utils.file_io import read_lines

CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "labels.txt")
MAX_NORMALIZED_VALUE = 2  # a box may overrun the image


def read_yolo(files: Sequence[Path], context: ParseContext) -> None:
    configs = _read_configs(context)
    context.classes = _get_class_names(configs, files, context)
    context.class_numbers = {str(index): name for index, name in enumerate(context.classes)}
    keypoint_value_count = configs[0].keypoint_value_count if configs else 0
    images, pairs = context.images, None
    if splits := _get_declared_splits(configs, context):
        context.declared_splits = splits
        images = sorted({image for split_images in splits.values() for image in split_images})
        pairs = _pair_by_convention(images, files, context)
    if not pairs:
        pairs = _pair_by_stem(files, context)
    for file, image in pairs:
        with context.collect_errors():
            objects = [
                _parse_line(line, f"{file} line {number}", context.classes, keypoint_value_count)
                for number, line in read_lines(file)
            ]
            _add_record(context, file, image, objects)
    # A background image needs no file. A directory without any label file is unlabelled instead.
    labelled_images = {image for _, image in pairs}
    directories = {image.parent for image in labelled_images}
    for image in images:
        is_background = image not in labelled_images and image.parent in directories
        if context.covers_all_images and is_background:
            context.add_warning(
                "no label file", f"{image} has no label file, so it counts as background"
            )
            _add_record(context, image, image, [])


def _add_record(
    context: ParseContext, source: Path, image: Path, objects: list[Annotation]
) -> None:
    split = find_split_name(context.get_relative_path(image).parent)
    context.records.append(
        ImageRecord(source=source, image=image, objects=objects, is_normalized=True, split=split)
    )


def _pair_by_stem(files: Sequence[Path], context: ParseContext) -> list[tuple[Path, Path]]:
    pairs = []
    for file in files:
        with context.collect_errors():
            pairs.append((file, context.lookup.find_image(file) or file.with_suffix(".jpg")))
    return pairs


def _pair_by_convention(
    images: Sequence[Path], files: Sequence[Path], context: ParseContext
) -> list[tuple[Path, Path]]:
    """Return (label file, image) pairs for `images`, with labels in `labels` or beside them."""
    files_by_key = {(file.parent, file.stem): file for file in files}
    pairs = []
    for image in images:
        keys = (get_label_directory(image.parent), image.stem), (image.parent, image.stem)
        if file := next((files_by_key[key] for key in keys if key in files_by_key), None):
            pairs.append((file, image))
    # The remaining files of those directories have a differently spelled stem, or no image.
    paired_files, image_set = {file for file, _ in pairs}, set(images)
    directories = {file.parent for file in paired_files}
    remaining = [file for file in files if file.parent in directories and file not in paired_files]
    for file, image in _pair_by_stem(remaining, context):
        if image in image_set or not context.lookup.has_image(file):
            pairs.append((file, image))
    return pairs


def _read_configs(context: ParseContext) -> list[YoloConfig]:
    files = [context.config_file] if context.config_file else context.get_files(*YAML_SUFFIXES)
    configs = [config for file in files if (config := read_yolo_config(file))]
    for config in configs[1:]:
        first = configs[0]
        is_alternative = config.file.parent == first.file.parent and config.entries != first.entries
        if is_alternative or config.names != first.names:
            raise UserError(
                f"{first.file} and {config.file} describe different datasets: give one as DATA"
            )
    return configs


def _get_declared_splits(
    configs: Sequence[YoloConfig], context: ParseContext
) -> dict[str, list[Path]]:
    if not context.config_file and (not context.covers_all_images or find_split_lists(context)):
        return {}
    boundary = None if context.config_file else context.root
    splits: dict[str, list[Path]] = {}
    for config in configs:
        for split, images in list_split_images(config, context.root, boundary).items():
            if images or split == "train":
                splits.setdefault(split, []).extend(images)
            else:
                context.add_warning("empty split", f"{config.file}: {split} has no images")
    return splits


def _get_class_names(
    configs: Sequence[YoloConfig], label_files: Sequence[Path], context: ParseContext
) -> list[str]:
    if configs and configs[0].names:
        return list(configs[0].names)
    files = {file for file in context.files if file.name.lower() in CLASS_LIST_NAMES}
    class_lists = {tuple(read_class_list(file)) for file in files.difference(label_files)} - {()}
    if configs and not class_lists:
        return [f"class_{index}" for index in range(configs[0].class_count)]  # as in Ultralytics
    if len(class_lists) != 1:
        cause = "class lists that differ" if class_lists else "no class names"
        raise UserError(f"{context.root} has YOLO labels and {cause}: provide one classes.txt")
    return list(class_lists.pop())


def _parse_line(
    line: str, location: str, classes: Sequence[str], keypoint_value_count: int
) -> Annotation:
    label, *values = (parse_float(token, f"{location}: a value") for token in line.split())
    if not label.is_integer() or not 0 <= label < len(classes):
        raise UserError(f"{location} has class {label:g}: use 0 to {len(classes) - 1}, or name it")
    if len(values) == 4 + keypoint_value_count:
        values = values[:4]
    is_polygon = len(values) >= 6 and len(values) % 2 == 0 and not keypoint_value_count
    visibilities = set(values[6::3]) if len(values) % 3 == 1 else set()
    if visibilities and visibilities <= {0, 1, 2} and (2 in visibilities or not is_polygon):
        raise UserError(
            f"{location} is a pose line: set kpt_shape: [{len(values[6::3])}, 3] in data.yaml"
        )
    if len(values) != 4 and not is_polygon:
        keypoints = f" and {keypoint_value_count} keypoint values" if keypoint_value_count else ""
        raise UserError(
            f"{location} has {len(values) + 1} values: write class x y width height{keypoints}"
        )
    if max(values) > MAX_NORMALIZED_VALUE:
        raise UserError(f"{location} is in pixels: write fractions of the image size, as YOLO does")
    name = classes[int(label)]
    if is_polygon:
        return make_polygon_annotation(name, pair_coordinates(values), is_rotated_box=True)
    x, y, width, height = values
    return Annotation(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


def format_yolo_labels(sample: Sample) -> str:
    size = sample.width, sample.height
    centers, sizes = get_box_centers(sample.boxes) / size, get_box_sizes(sample.boxes) / size
    return "".join(
        f"{label} {x:.9f} {y:.9f} {width:.9f} {height:.9f}\n"
        for label, (x, y), (width, height) in zip(sample.labels, centers, sizes, strict=True)
    )


def format_yolo_obb_labels(sample: Sample) -> str:
    corners = (sample.polygons / (sample.width, sample.height)).reshape(-1, 8)
    return "".join(
        f"{label} {' '.join(f'{value:.9f}' for value in values)}\n"
        for label, values in zip(sample.labels, corners, strict=True)
    )
