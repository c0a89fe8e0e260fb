"""Labelled images, independent of their annotation format."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tfssd.errors import UserError
from tfssd.structures.boxes import Window, clip_boxes, denormalize_points, get_box_corners
from tfssd.structures.polygons import is_oblique
from tfssd.utils.types import Array


@dataclass(frozen=True)
class Diagnostic:
    kind: str
    message: str  # names the file
    fatal: bool = False  # otherwise it was corrected, as the message says


@dataclass(frozen=True, eq=False)
class AreaMask:
    """A region of an image, as a boolean grid of square cells that starts at pixel `origin`."""

    cells: Array  # [rows, columns] bool
    cell_size: int
    origin: tuple[int, int] = (0, 0)

    def contains(self, x: Array, y: Array) -> Array:
        """Return whether each point is in the region. The shapes of `x` and `y` broadcast."""
        columns = ((x - self.origin[0]) // self.cell_size).astype(int)
        rows = ((y - self.origin[1]) // self.cell_size).astype(int)
        clipped_rows = rows.clip(0, self.cells.shape[0] - 1)
        clipped_columns = columns.clip(0, self.cells.shape[1] - 1)
        is_on_grid = (rows == clipped_rows) & (columns == clipped_columns)
        return np.asarray(self.cells[clipped_rows, clipped_columns] & is_on_grid)

    def get_bounds(self, window: Window) -> Window | None:
        """Return the bounding box of the region's part in `window`, or None if that is empty."""
        origin = np.array(self.origin)
        start = ((window[:2] - origin) // self.cell_size).clip(0)
        stop = (-((origin - window[2:]) // self.cell_size)).clip(0)
        cells = self.cells[start[1] : stop[1], start[0] : stop[0]]
        columns, rows = np.flatnonzero(cells.any(axis=0)), np.flatnonzero(cells.any(axis=1))
        if not len(rows):
            return None
        indices = np.tile(start, 2) + np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])
        return tuple(clip_boxes(indices * self.cell_size + np.tile(origin, 2), window).tolist())


@dataclass(frozen=True, eq=False)
class Chip:
    """A part of an image. It owns the objects centered in `core`; `window` contains them whole.

    Pixels in `masked_boxes` or outside `area` are read as black, except in the chip's own objects.
    """

    core: Window
    window: Window
    masked_boxes: Array  # [N, 4] xyxy
    area: AreaMask | None = None  # the labelled part of the image; None if all of it is


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    id: str  # the image's path within the dataset
    path: Path
    width: int
    height: int
    boxes: Array  # [N, 4] xyxy, in pixels of the whole image
    labels: Array  # [N] indices into Dataset.classes
    difficult: Array  # [N] bool; metrics ignore these objects and their detections
    crowd: Array  # [N] bool; a region of many objects, which is also `difficult`
    # [N, K, 2] points on each object's outline, from -1 to 1 across its box, so that they follow
    # the box when it is scaled or shifted. Readers give the 4 corners of its rotated box.
    outlines: Array | None = None
    resolution: tuple[float, float] | None = None  # meters per pixel, in x and y
    number: str | None = None  # COCO's image id
    chip: Chip | None = None

    @property
    def window(self) -> Window:
        return self.chip.window if self.chip else (0, 0, self.width, self.height)

    @property
    def core(self) -> Window:
        return self.chip.core if self.chip else self.window

    @property
    def size(self) -> tuple[int, int]:
        left, top, right, bottom = self.window
        return right - left, bottom - top

    @property
    def polygons(self) -> Array:
        """[N, 4, 2] corners of the rotated boxes. Upright labels give those of `boxes`."""
        if self.outlines is None:
            return get_box_corners(self.boxes)
        return denormalize_points(self.outlines, self.boxes)

    @property
    def has_rotated_boxes(self) -> bool:
        has_corners = self.outlines is not None and self.outlines.shape[1] == 4
        return has_corners and bool(is_oblique(self.polygons).any())

    def select_objects(self, selection: Array) -> "Sample":
        """Return the sample with the objects that a boolean mask or an index array selects."""
        return replace(
            self,
            boxes=self.boxes[selection],
            labels=self.labels[selection],
            difficult=self.difficult[selection],
            crowd=self.crowd[selection],
            outlines=None if self.outlines is None else self.outlines[selection],
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    root: Path
    format: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    splits: Mapping[str, Sequence[str]] = field(default_factory=dict)  # sample ids, where given
    diagnostics: tuple[Diagnostic, ...] = ()
    class_numbers: Mapping[str, str] = field(default_factory=dict)  # names by the format's ids

    def __len__(self) -> int:
        return len(self.samples)

    def select_classes(self, names: Sequence[str]) -> "Dataset":
        """Return the dataset with only these classes, in order. Other objects become background."""
        selected_labels = list(dict.fromkeys(map(self.get_label, names)))
        new_labels = np.full(len(self.classes), -1)
        new_labels[selected_labels] = range(len(selected_labels))
        return self._relabel(new_labels, tuple(self.classes[label] for label in selected_labels))

    def rename_classes(self, class_map: Mapping[str, str]) -> "Dataset":
        """Return the dataset with classes renamed. Classes that get the same name are merged."""
        if not class_map:
            return self
        names = list(self.classes)
        for old_name, new_name in class_map.items():
            names[self.get_label(old_name)] = new_name
        keys = list(map(normalize_class_name, names))
        names_by_key = dict(zip(keys, names, strict=True))
        new_labels = np.array(list(map(list(names_by_key).index, keys)))
        numbers = {key: map_class_name(name, class_map) for key, name in self.class_numbers.items()}
        renamed = self._relabel(new_labels, tuple(names_by_key.values()))
        return replace(renamed, class_numbers=numbers)

    def get_label(self, name: str) -> int:
        """Return the index of a class, ignoring case and spacing."""
        labels = get_labels_by_name(self.classes)
        if normalize_class_name(name) not in labels:
            raise UserError(
                f"{self.root} has no class {name!r}: choose from {', '.join(self.classes)}"
            )
        return labels[normalize_class_name(name)]

    def _relabel(self, new_labels: Array, classes: tuple[str, ...]) -> "Dataset":
        relabelled = (replace(sample, labels=new_labels[sample.labels]) for sample in self.samples)
        samples = tuple(sample.select_objects(sample.labels >= 0) for sample in relabelled)
        return replace(self, classes=classes, samples=samples)


def normalize_class_name(name: str) -> str:
    """Return a key that ignores case and spacing; `_` and `-` count as spaces."""
    name = unicodedata.normalize("NFC", name)
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


def get_labels_by_name(classes: Sequence[str]) -> dict[str, int]:
    """Return each class's index by its normalized name."""
    return {normalize_class_name(name): label for label, name in enumerate(classes)}


def map_class_name(name: str, class_map: Mapping[str, str]) -> str:
    """Return the value that `class_map` has for `name`, or `name` if it has none."""
    new_names = {normalize_class_name(key): value for key, value in class_map.items()}
    return new_names.get(normalize_class_name(name), name)
