"""Loading a dataset from a directory, a label file, a YOLO YAML file or an image."""

from collections import Counter
from pathlib import Path

from tfssd.data.formats.context import ParseContext, rebase_path
from tfssd.data.formats.image_lookup import get_image_stem
from tfssd.data.formats.registry import NoLabelsError as NoLabelsError
from tfssd.data.formats.registry import read_labels
from tfssd.data.formats.yolo import CLASS_LIST_NAMES
from tfssd.data.formats.yolo_config import (
    YAML_SUFFIXES,
    find_base_directory,
    get_label_directory,
    list_split_images,
    read_yolo_config,
)
from tfssd.data.split_files import read_splits
from tfssd.data.validation import make_samples, unify_classes
from tfssd.errors import UserError
from tfssd.imaging.loader import is_image
from tfssd.structures.dataset import Dataset
from tfssd.utils.file_io import list_files
from tfssd.utils.logging import log


def load_dataset(
    data: str | Path | Dataset,
    *,
    labels: str | Path | None = None,
    class_field: str | None = None,
    layer: str | None = None,
) -> Dataset:
    """Read and validate a dataset, and log one warning for each kind of automatic correction.

    Args:
        data: A dataset directory, a label file, a YOLO YAML file, or an image with a label file
            of the same stem. A `Dataset` is returned unchanged.
        labels: The label file or directory to read, if `data` holds none or several.
        class_field: The map layer field or CSV column that holds the class name.
        layer: The layer to read from a GeoPackage that holds several.

    Returns:
        The samples in path order, with the splits that the files define.

    Raises:
        UserError: A label file or image header is unreadable, unsupported or ambiguous.
    """
    if isinstance(data, Dataset):
        if labels:
            raise UserError(f"labels={labels} needs data to be a path, but it is a Dataset")
        return data
    dataset = parse_dataset(data, labels=labels, class_field=class_field, layer=layer)
    if errors := [diagnostic for diagnostic in dataset.diagnostics if diagnostic.fatal]:
        raise UserError(errors[0].message + _format_remainder(len(errors)))
    first_messages = {item.kind: item.message for item in reversed(dataset.diagnostics)}
    for kind, count in Counter(diagnostic.kind for diagnostic in dataset.diagnostics).items():
        log.warning("%s%s", first_messages[kind], _format_remainder(count))
    return dataset


def _format_remainder(count: int) -> str:
    return f" (`tfssd inspect` lists {count - 1} more)" if count > 1 else ""


def parse_dataset(
    data: str | Path,
    *,
    labels: str | Path | None = None,
    class_field: str | None = None,
    layer: str | None = None,
) -> Dataset:
    """Like `load_dataset`, but return each file's errors in `Dataset.diagnostics`."""
    data = Path(data)
    context = _create_context(data, Path(labels) if labels else None)
    context.class_field, context.layer_name = class_field, layer
    format_name = read_labels(context, data)
    if data.is_file() and is_image(data):  # a shared label file also covers other images
        own_records = [record for record in context.records if record.image == data]
        context.records = own_records or context.records
    classes = unify_classes(context)
    samples = make_samples(context, classes)
    splits = {} if context.has_errors else read_splits(context, samples)
    return Dataset(
        root=context.root,
        format=format_name,
        classes=classes,
        samples=samples,
        splits=splits,
        diagnostics=tuple(context.diagnostics),
        class_numbers=context.class_numbers,
    )


def _create_context(data: Path, labels: Path | None) -> ParseContext:
    for path in filter(None, (data, labels)):
        if not path.exists():
            raise UserError(f"{path} does not exist")
    config_file = data if _is_yaml(data) else None
    if labels and _is_yaml(labels):
        config_file, labels = labels, None
    if config_file:
        root, files = _list_yolo_files(config_file, data if data.is_dir() else None)
    elif data.is_dir():
        root, files = data, list_files(data)
        if len(files) == 1 and _is_yaml(files[0]) and not labels:
            return _create_context(files[0], None)
    elif is_image(data):
        root = data.parent
        files = [
            file
            for file in sorted(root.iterdir())
            if not is_image(file) and (get_image_stem(file) == data.stem or _is_class_list(file))
        ]
        files.append(data)
    else:
        root = data.parent.parent if data.parent.name.lower() == "annotations" else data.parent
        files, labels = list_files(root), labels or data
    if labels:
        files = [file for file in files if is_image(file) or _is_index_file(file)]
        # One file must not appear under two spellings of its path.
        if (rebased_labels := rebase_path(labels, root)).is_relative_to(root):
            labels = rebased_labels
        files = sorted({*files, *(list_files(labels) if labels.is_dir() else [labels])})
    context = ParseContext(root, files)
    context.config_file = config_file
    context.named_file = labels if labels and labels.is_file() else None
    context.covers_all_images = not context.named_file and (data.is_dir() or not is_image(data))
    return context


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in YAML_SUFFIXES and path.is_file()


def _is_class_list(file: Path) -> bool:
    return file.name.lower() in CLASS_LIST_NAMES or _is_yaml(file)


def _is_index_file(file: Path) -> bool:
    """Return whether `file` lists classes or splits, which apply to labels kept elsewhere too."""
    is_split_list = file.parent.name.lower() in ("splits", "main") and file.suffix.lower() == ".txt"
    return is_split_list or _is_class_list(file)


def _list_yolo_files(config_file: Path, root: Path | None) -> tuple[Path, list[Path]]:
    """Return the dataset root and its files, with those that `config_file` lists outside it."""
    config = read_yolo_config(config_file)
    if config is None:
        raise UserError(f"{config_file} is not a YOLO dataset file: add `names`, the class names")
    if root is None:
        root = config_file.parent
        base = rebase_path(find_base_directory(config), root)
        if not base.absolute().is_relative_to(root.absolute()):
            root = base
    files = set(list_files(root))
    images = {image for split in list_split_images(config, root).values() for image in split}
    directories = {image.parent for image in images}
    for directory in directories | set(map(get_label_directory, directories)):
        files.update(
            file
            for file in directory.glob("[!.]*")
            if is_image(file) or file.suffix.lower() == ".txt"
        )
    return root, sorted(files | images)
