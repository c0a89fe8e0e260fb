"""The objects detected in one image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tfssd.errors import UserError, import_optional
from tfssd.structures.boxes import get_bounding_boxes, get_box_corners
from tfssd.utils.types import Array

if TYPE_CHECKING:
    import geopandas
    import PIL.Image


class MapTransform(Protocol):
    """The part of a georeference that `Detections` uses."""

    @property
    def crs(self) -> str: ...

    def to_map(self, pixels: Array) -> Array:
        """Convert [..., 2] pixel positions to coordinates in `crs`."""


class ImageFile(NamedTuple):
    """The arguments of `open_image` that give the pixels that a detector saw."""

    path: str
    bands: tuple[int, ...] | None = None
    value_range: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Detections:
    """N detections in one image. A boolean mask, an index array or a slice selects a subset.

    Args:
        boxes: [N, 4] boxes as x1, y1, x2, y2, in source pixels.
        scores: [N] scores from 0 to 1.
        labels: [N] indices into `classes`.
        classes: The class names.
        georeference: The image's transform from pixels to map coordinates, if it has one.
        polygons: [N, 4, 2] corners, from a rotated model. `boxes` are then their upright hulls.
        image_file: The file that the image came from, if any.
    """

    boxes: Array
    scores: Array
    labels: Array
    classes: tuple[str, ...]
    georeference: MapTransform | None = None
    polygons: Array | None = None
    image_file: ImageFile | None = None

    @classmethod
    def join(cls, parts: Sequence["Detections"], classes: tuple[str, ...]) -> "Detections":
        """Concatenate `parts`, which belong to one image and are labeled by `classes`."""
        is_rotated = any(part.polygons is not None for part in parts)
        return cls(
            np.concatenate([np.zeros((0, 4)), *(part.boxes for part in parts)]),
            np.concatenate([np.zeros(0), *(part.scores for part in parts)]),
            np.concatenate([np.zeros(0, int), *(part.labels for part in parts)]),
            classes,
            parts[0].georeference if parts else None,
            np.concatenate([part.corners for part in parts]) if is_rotated else None,
            parts[0].image_file if parts else None,
        )

    @property
    def names(self) -> Array:
        """[N] class names, as an array of `str` objects."""
        return np.array(self.classes, object)[self.labels]

    @property
    def corners(self) -> Array:
        """[N, 4, 2] corners of `polygons` or, for an upright model, of `boxes`."""
        return get_box_corners(self.boxes) if self.polygons is None else self.polygons

    @property
    def geometry(self) -> Array:
        """`polygons` if there are any, and otherwise `boxes`."""
        return self.boxes if self.polygons is None else self.polygons

    @property
    def crs(self) -> str | None:
        """The CRS of the map coordinates, if the image is georeferenced."""
        return self.georeference.crs if self.georeference else None

    @property
    def map_corners(self) -> Array:
        """[N, 4, 2] `corners` in `crs`. Raises UserError if the image has no georeference."""
        if self.georeference is None:
            raise UserError(
                "map coordinates need detections from a georeferenced image (a CRS and a "
                "transform): use `boxes` for pixel coordinates"
            )
        return self.georeference.to_map(self.corners)

    @property
    def map_boxes(self) -> Array:
        """[N, 4] bounds of `map_corners`, as minimum x and y, then maximum x and y."""
        return get_bounding_boxes(self.map_corners)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Array | Sequence[int] | Sequence[bool] | slice) -> "Detections":
        rows = index if isinstance(index, slice) else self._validate_index(index)
        boxes, scores, labels = self.boxes[rows], self.scores[rows], self.labels[rows]
        polygons = None if self.polygons is None else self.polygons[rows]
        return Detections(
            boxes, scores, labels, self.classes, self.georeference, polygons, self.image_file
        )

    def __iter__(self) -> Iterator[tuple[str, float, list[float]]]:
        """Yield the name, score and box of each detection."""
        return zip(self.names.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)

    def scale_and_shift(
        self, scale: Sequence[float] | Array, shift: Sequence[float]
    ) -> "Detections":
        """Return the detections in another pixel grid, where the georeference does not apply.

        Args:
            scale: The x and y factors.
            shift: The x and y offsets, added after scaling.
        """
        boxes = self.boxes * np.tile(scale, 2) + np.tile(shift, 2)
        polygons = None if self.polygons is None else self.polygons * scale + shift
        return replace(self, boxes=boxes, georeference=None, polygons=polygons, image_file=None)

    def to_geodataframe(self) -> "geopandas.GeoDataFrame":
        """Return one row per detection: `label`, `score`, and a polygon in the image's CRS.

        Raises:
            UserError: If the image has no georeference, or the `maps` extra is not installed.
        """
        import shapely

        polygons = shapely.polygons(self.map_corners)
        return import_optional("geopandas", "maps").GeoDataFrame(
            {"label": self.names, "score": self.scores}, geometry=polygons, crs=self.crs
        )

    def to_supervision(self) -> Any:
        """Return a `supervision.Detections`, with class names and any rotated corners in `data`."""
        data = {"class_name": self.names.astype(str)}
        if self.polygons is not None:
            data["xyxyxyxy"] = self.polygons.astype(np.float32)
        return import_optional("supervision", "supervision").Detections(
            xyxy=self.boxes.astype(np.float32),
            confidence=self.scores.astype(np.float32),
            class_id=self.labels.astype(int),
            data=data,
        )

    def plot(self, image: Any = None) -> "PIL.Image.Image":
        """Return the image with the boxes drawn, at most 4,096 pixels per side.

        Args:
            image: The image, of a type that `Detector` takes. Default: `image_file`.
        """
        from tfssd.workflows.detections_output import plot_detections

        return plot_detections(self, image)

    def save(self, path: str | Path, *, image: Any = None, overwrite: bool = False) -> Path:
        """Write the detections as `tfssd detect` does, and return `path`.

        Args:
            path: A .json, .csv, .geojson, .gpkg or .shp file, or a .jpg or .png for `plot`.
            image: As for `plot`.
            overwrite: Whether to replace tfssd's earlier map layer.
        """
        from tfssd.workflows.detections_output import save_detections

        save_detections(self, Path(path), image, overwrite=overwrite)
        return Path(path)

    def _validate_index(self, index: object) -> Array:
        rows = np.asarray(index)
        if rows.ndim == 1 and not isinstance(index, tuple):
            if rows.dtype == bool:
                if len(rows) == len(self):
                    return rows
            elif rows.dtype.kind in "iu" or not len(rows):
                return rows.astype(np.intp, copy=False)
        raise IndexError(
            f"index must be a slice, a 1-D integer array or a boolean mask of length {len(self)}, "
            f"not {type(index).__name__} with dtype {rows.dtype} and shape {rows.shape}"
        )
