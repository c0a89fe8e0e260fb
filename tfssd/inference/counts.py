"""The number of detections of each class, in each named polygon of an area or in each image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from tfssd.errors import UserError
from tfssd.imaging.source import ImageSource
from tfssd.imaging.vector_layer import VectorLayer
from tfssd.inference.area import Area
from tfssd.structures.boxes import get_box_centers
from tfssd.structures.detections import Detections
from tfssd.utils.file_io import escape_surrogates, write_csv
from tfssd.utils.outputs import check_text_output
from tfssd.utils.types import Array

DEFAULT_NAME_FIELD = "name"


def check_counts_output(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise UserError(f"--counts {path} must end in .csv")
    check_text_output(path, "counts", "area,label,count\r\n", "image,label,count\r\n")


class ClassCounts:
    def __init__(self, area: Area | None, name_field: str | None = None) -> None:
        self._area = area
        self._names = np.array(_get_polygon_names(area.layer, name_field) if area else [], object)
        # None until an image covers the polygon, because 0 would claim that it was searched.
        self._counts: dict[str, Array | None] = dict.fromkeys(self._names)

    def add_image(self, source: ImageSource, detections: Detections) -> None:
        if self._area is None:
            self._add_labels(escape_surrogates(source.name), detections)
            return
        shapes, centers = self._area.get_shapes(source), get_box_centers(detections.boxes)
        is_covered = shapely.intersects(shapes, shapely.box(*source.window))
        for name in dict.fromkeys(self._names[is_covered]):
            polygon = shapely.union_all(shapes[is_covered & (self._names == name)])
            self._add_labels(name, detections[shapely.intersects_xy(polygon, centers)])

    def write(self, path: Path, classes: Sequence[str], labels: Sequence[int]) -> None:
        rows = (
            (name, classes[label], "" if counts is None else int(counts[label]))
            for name, counts in self._counts.items()
            for label in labels
        )
        write_csv(path, ("area" if self._area else "image", "label", "count"), rows)

    def _add_labels(self, name: str, detections: Detections) -> None:
        counts = np.bincount(detections.labels, minlength=len(detections.classes))
        previous = self._counts.get(name)
        self._counts[name] = counts if previous is None else previous + counts


def _get_polygon_names(layer: VectorLayer, name_field: str | None) -> list[str]:
    """Use `name_field`, `name` or the first text field. An unnamed polygon gets its number."""
    if name_field and name_field.lower() not in layer.fields:
        raise UserError(
            f"{layer.path} has no field {name_field!r}: choose from {', '.join(layer.fields)}"
        )
    text_fields = [field for field, values in layer.fields.items() if values.dtype == object]
    candidates = (name_field and name_field.lower(), DEFAULT_NAME_FIELD, *text_fields)
    field = next((field for field in candidates if field in layer.fields), None)
    values = layer.fields[field] if field else [None] * len(layer.shapes)
    return [
        f"polygon {number}" if value in (None, "") or value != value else str(value)  # or NaN
        for number, value in enumerate(values, 1)
    ]
