"""Selecting a dataset's label format, and running its reader."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tfssd.data.formats import coco, csv_table, dota, labelme, map_layer, nwpu, voc, yolo
from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.identification import (
    EMPTY_TEXT,
    SUPPORTED_FORMATS,
    Unsupported,
    identify_file,
)
from tfssd.data.formats.image_lookup import ImageLookup
from tfssd.errors import UserError

READERS: dict[str, Callable[[Sequence[Path], ParseContext], None]] = {
    "nwpu": nwpu.read_nwpu,
    "voc": voc.read_voc,
    "coco": coco.read_coco,
    "yolo": yolo.read_yolo,
    "layer": map_layer.read_layers,
    "dota": dota.read_dota,
    "labelme": labelme.read_labelme,
    "csv": csv_table.read_csv_tables,
}
# Datasets in a primary format often keep the files that they were converted from or to.
_PRIMARY_FORMATS = {"voc", "coco", "yolo"}
_AUXILIARY_FORMATS = {"dota", "labelme", "csv"}


class NoLabelsError(UserError):
    """The data has no label file in a supported format."""


def read_labels(context: ParseContext, data: Path) -> str:
    """Add the records of `data` to `context`, and return the name of their format."""
    files, unsupported = _group_files(context)
    if not files:
        raise NoLabelsError(_explain_missing_labels(data, unsupported, context))
    name, auxiliary_names = _select_format(list(files), data, context)
    READERS[name](files[name], context)
    if not context.has_errors:
        for auxiliary_name in auxiliary_names:
            _check_auxiliary_format(auxiliary_name, files[auxiliary_name], name, context)
    _report_unsupported_files(unsupported, files[name], context)
    return name


def _group_files(context: ParseContext) -> tuple[dict[str, list[Path]], dict[Path, Unsupported]]:
    files: dict[str, list[Path]] = defaultdict(list)
    unsupported = {}
    for file in context.files:
        identity = identify_file(file, context)
        if isinstance(identity, Unsupported):
            unsupported[file] = identity
        elif identity:
            files[identity].append(file)
    empty_files = files.pop(EMPTY_TEXT, [])
    dota_directories = {file.parent for file in files.get("dota", ())}
    has_labels = bool(files) or any(identity.is_label_file for identity in unsupported.values())
    for file in empty_files:
        if file.parent in dota_directories or (dota_directories and "yolo" not in files):
            files["dota"].append(file)
        elif "yolo" in files or not has_labels:
            files["yolo"].append(file)
    return {name: sorted(files[name]) for name in READERS if name in files}, unsupported


def _explain_missing_labels(
    data: Path, unsupported: dict[Path, Unsupported], context: ParseContext
) -> str:
    for identity in unsupported.values():
        if identity.is_label_file:
            return identity.message
    if context.named_file in unsupported:
        return unsupported[context.named_file].message
    if context.named_file:
        return f"{context.named_file} is not a supported label file: expected {SUPPORTED_FORMATS}"
    if unsupported and context.images:
        return next(iter(unsupported.values())).message
    return f"{data} holds no labels: expected {SUPPORTED_FORMATS}"


def _select_format(names: list[str], data: Path, context: ParseContext) -> tuple[str, list[str]]:
    """Return the format to read, and the auxiliary formats that must add no image to it."""
    for option, value, formats in (
        ("--layer", context.layer_name, ("layer",)),
        ("--class-field", context.class_field, ("layer", "csv")),
    ):
        if value is not None:
            if not set(names).intersection(formats):
                raise UserError(
                    f"{option} {value!r} does not apply to the {names[0]} labels of {data}: omit it"
                )
            names = [name for name in names if name in formats]
    if context.config_file and "yolo" in names:
        return "yolo", [name for name in names if name in _AUXILIARY_FORMATS]
    first, *others = names
    if first == "nwpu" or not others:
        return first, []
    if first in _PRIMARY_FORMATS and _AUXILIARY_FORMATS.issuperset(others):
        return first, others
    raise UserError(
        f"{data} holds {' and '.join(names)} labels: select one with --labels FILE_OR_DIRECTORY"
    )


def _get_unlabelled_images(context: ParseContext) -> set[Path]:
    """Return the images of the dataset that no label file was read for."""
    splits = context.declared_splits or {"all": context.images}
    labelled_images = {record.image for record in context.records if record.source != record.image}
    return set[Path]().union(*splits.values()) - labelled_images


def _check_auxiliary_format(
    name: str, files: Sequence[Path], selected_name: str, context: ParseContext
) -> None:
    auxiliary = ParseContext(context.root, context.files)
    READERS[name](files, auxiliary)
    unlabelled_images = _get_unlabelled_images(context)
    for record in auxiliary.records:
        if record.objects and record.image in unlabelled_images:
            raise UserError(
                f"{context.root} holds {selected_name} and {name} labels, and only {record.source} "
                f"labels {record.image}: select one format with --labels FILE_OR_DIRECTORY"
            )
    context.add_warning(
        "unread labels", f"{files[0]} is not read: the {selected_name} labels take precedence"
    )


def _report_unsupported_files(
    unsupported: dict[Path, Unsupported], label_files: Sequence[Path], context: ParseContext
) -> None:
    """Add an error for each file that probably holds missing labels, and a warning for the rest."""
    label_locations = {(file.parent, file.suffix) for file in label_files}
    unlabelled_images = ImageLookup(_get_unlabelled_images(context))
    for file, identity in unsupported.items():
        if not identity.is_label_file:
            continue
        if (file.parent, file.suffix) in label_locations or unlabelled_images.has_image(file):
            context.add_error("unreadable labels", identity.message)
        else:
            context.add_warning("unread labels", identity.message)
