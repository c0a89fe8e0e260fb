"""Ultralytics' dataset YAML file: class names, keypoint shape and the images of each split."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from tfssd.constants import MAX_CLASSES
from tfssd.data.formats.context import rebase_path
from tfssd.data.formats.parsing import parse_class_name, parse_path
from tfssd.data.split_files import SPLIT_ALIASES
from tfssd.errors import UserError, format_error
from tfssd.imaging.loader import is_image
from tfssd.utils.file_io import list_files, read_lines, read_text

YAML_SUFFIXES = (".yaml", ".yml")
_NULL_VALUES = ("", "~", "null", "Null", "NULL", "None")


@dataclass(frozen=True)
class YoloConfig:
    file: Path
    names: tuple[str, ...]  # empty if the file has only `nc`
    class_count: int
    keypoint_value_count: int  # the values that follow the box in a pose line
    base_path: str
    entries: dict[str, list[str]]  # each split's directories and list files, as written


def read_yolo_config(file: Path) -> YoloConfig | None:
    """Return None for a YAML file that does not describe a dataset."""
    try:
        # BaseLoader keeps class names such as `no` and `007` as strings.
        document = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {format_error(error)}") from error
    if not isinstance(document, dict):
        return None
    content = {
        key.strip().lower(): value for key, value in document.items() if value not in _NULL_VALUES
    }
    if "names" not in content and not {"nc", "train"} <= content.keys():
        return None
    names = _parse_names(content.get("names", []), file)
    entries: dict[str, list[str]] = {}
    for key, split in SPLIT_ALIASES.items():
        if content.get(key):
            entries.setdefault(split, []).extend(_parse_strings(content[key], key, file))
    try:
        class_count = len(names) or int(content.get("nc", 0))
        keypoint_count, dimension_count = map(int, content.get("kpt_shape", (0, 0)))
        (base_path,) = _parse_strings(content.get("path", "."), "path", file)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{file} has an invalid nc, kpt_shape or path ({error}): correct it"
        ) from error
    if not 0 < class_count <= MAX_CLASSES:
        raise UserError(f"{file} has {class_count} classes: list 1 to {MAX_CLASSES:,} in `names`")
    return YoloConfig(
        file, names, class_count, keypoint_count * dimension_count, base_path, entries
    )


def _parse_names(names: Any, file: Path) -> tuple[str, ...]:
    if isinstance(names, dict):
        keys = [str(index) for index in range(len(names))]
        if set(names) != set(keys):
            raise UserError(f"{file} has the class ids {list(names)}: number the classes from 0")
        names = [names[key] for key in keys]
    if not isinstance(names, list):
        raise UserError(f"{file} has names={names!r}: write a list, as in names: [ship, car]")
    return tuple(parse_class_name(name, f"{file}: an item of `names`") for name in names)


def _parse_strings(value: Any, key: str, file: Path) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item.strip() for item in values):
        raise UserError(f"{file} has {key}={value!r}: write a path, or a list of paths")
    return values


def find_base_directory(config: YoloConfig, boundary: Path | None = None) -> Path:
    """Return the directory that the split entries are relative to, inside `boundary` if given.

    Ultralytics resolves `path` against a per-machine setting, so its usual values are tried.
    """
    directory, path = config.file.parent, parse_path(config.base_path)
    candidates = [directory / path]
    if path.parts:
        if path.name == directory.resolve().name:
            candidates.append(directory)  # the YAML file is inside the dataset that it names
        parents = directory / "..", directory / "datasets", directory / "../datasets"
        candidates += [*(parent / path for parent in parents), path, directory / path.name]
    entries = [parse_path(entry) for entries in config.entries.values() for entry in entries]
    for candidate in candidates:
        is_usable = candidate.is_dir() and _is_inside(candidate, boundary)
        if is_usable and (not entries or _resolve_path(entries[0], [candidate], boundary)):
            return Path(os.path.normpath(candidate))
    return directory


def list_split_images(
    config: YoloConfig, root: Path, boundary: Path | None = None
) -> dict[str, list[Path]]:
    """Return each split's images. An optional split whose directory is absent has none."""
    base = find_base_directory(config, boundary)
    splits: dict[str, list[Path]] = {}
    for split, entries in config.entries.items():
        images = splits.setdefault(split, [])
        for entry in entries:
            path = _resolve_path(parse_path(entry), [base], boundary)
            if path is None:
                # Roboflow lists ../valid/images and ../test/images even if it exported neither.
                if split == "test" or (split == "val" and entry == "../valid/images"):
                    continue
                raise UserError(
                    f"{config.file} has {split}={entry!r}, which is not in {base}: correct "
                    f"`path` or `{split}`" + (", or give this file as DATA" if boundary else "")
                )
            path = rebase_path(path, root)
            if path.is_dir():
                images += filter(is_image, list_files(path))
            elif is_image(path):
                images.append(path)
            else:
                images += (rebase_path(image, root) for image in _read_list(path, base, boundary))
    return splits


def _read_list(file: Path, base: Path, boundary: Path | None) -> list[Path]:
    images = []
    for number, line in read_lines(file):
        if line.startswith("#"):
            continue
        image = _resolve_path(parse_path(line), [file.parent, base], boundary)
        if image is None or not is_image(image):
            raise UserError(
                f"{file} line {number}: there is no image {line!r}: correct or remove the line"
            )
        images.append(image)
    return images


def _resolve_path(path: Path, bases: Sequence[Path], boundary: Path | None) -> Path | None:
    """Return `path` or, if it was written for another location, its longest existing tail."""
    parts = path.parts
    is_relocatable = bool(PureWindowsPath(path).anchor) or len(parts) > 2 or ".." in parts
    for start in range(len(parts) if is_relocatable else 1):
        if start and parts[start - 1].lower() in SPLIT_ALIASES:
            break  # val/images must never resolve to images
        for base in bases:
            candidate = Path(os.path.normpath(base.joinpath(*parts[start:])))
            if candidate.exists() and _is_inside(candidate, boundary):
                return candidate
    return None


def _is_inside(path: Path, boundary: Path | None) -> bool:
    return boundary is None or Path(os.path.relpath(path, boundary)).parts[:1] != ("..",)


def get_label_directory(image_directory: Path) -> Path:
    """Apply Ultralytics' rule: the last `images` in the path becomes `labels`."""
    parts = list(image_directory.parts)
    for index in reversed(range(len(parts))):
        if parts[index] == "images":
            parts[index] = "labels"
            break
    return Path(*parts)
