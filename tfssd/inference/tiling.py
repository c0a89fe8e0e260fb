"""Covering an image with overlapping tiles, and merging their detections.

A tile owns the objects centered in its core, which ends midway through each overlap. An owned box
that touches the tile's edge is longer than the overlap and is truncated, so it is detected again
in a window centered on that edge.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from tfssd.inference.postprocessing import apply_nms
from tfssd.structures import boxes
from tfssd.structures.boxes import Window
from tfssd.structures.detections import Detections
from tfssd.structures.polygons import compute_geometry_areas, compute_geometry_intersection
from tfssd.utils.types import Array

# A box touches an edge within this many network pixels, or within this fraction of its size.
EDGE_TOLERANCE, EDGE_TOLERANCE_FRACTION = 3, 0.1
MAX_REDETECTION_PASSES = 3
CENTER_TOLERANCE = 8  # network pixels by which two tiles may disagree about a box center
# Truncation at a tile edge lowers a box's score, so this is below `score_threshold`.
MIN_REDETECTION_SCORE = 0.1
MIN_FRAGMENT_COVERAGE = 0.6  # the fraction of a fragment's area inside the box that replaces it
MAX_NMS_GROUP_SIZE = 200


@dataclass(frozen=True)
class View:
    """A window of the image, and its size in network pixels."""

    window: Window
    size: tuple[int, int]


DetectViews = Callable[[Sequence[View]], Iterator[Detections]]


@dataclass(frozen=True)
class Tiling:
    image_size: tuple[int, int]
    zoom: tuple[float, float]  # network pixels per source pixel
    tile_size: int  # in network pixels, as is the overlap
    overlap: int
    fixed_size: bool  # the network accepts only square inputs of `tile_size`

    def list_tiles(self) -> list[tuple[View, Array]]:
        """Return each tile with its core, row by row."""
        rows, columns = self._compute_spans(1), self._compute_spans(0)
        return [
            (self._make_view((left, top, right, bottom)), np.array([x1, y1, x2, y2]))
            for (top, bottom, y1, y2), (left, right, x1, x2) in product(rows, columns)
        ]

    def shrink_view(self, view: View, bounds: Array | None) -> View:
        """Return the part of a tile that is needed for the objects centered within `bounds`."""
        if self.fixed_size or bounds is None:
            return view
        margin = np.tile(self.overlap / np.array(self.zoom), 2) * (-1, -1, 1, 1)
        window = boxes.clip_boxes(bounds + margin, view.window).round().astype(int)
        return self._make_view(tuple(window.tolist()))

    def merge_detections(
        self,
        tile_results: Iterable[tuple[View, Array, Detections]],
        detect_views: DetectViews,
        classes: tuple[str, ...],
    ) -> Detections:
        """Merge each tile's (view, core, detections), and redetect the truncated objects."""
        tolerance = CENTER_TOLERANCE / np.array(self.zoom)
        margin = np.concatenate([-tolerance, tolerance])
        overlap_inset = np.tile(self.overlap / np.array(self.zoom), 2) * (1, 1, -1, -1)
        interior, near_seam, fragments = [], [], []
        for view, core, detections in tile_results:
            owned = detections[boxes.is_centered_in(detections.boxes, core + margin)]
            is_truncated = self._get_touched_edges(owned, view).any(axis=1)
            # Only a box that reaches into an overlap can have a duplicate in another tile.
            is_interior = (
                boxes.clip_boxes(owned.boxes, tuple(core + overlap_inset)) == owned.boxes
            ).all(axis=1)
            interior.append(owned[is_interior & ~is_truncated])
            near_seam.append(owned[~is_interior & ~is_truncated])
            for index in np.flatnonzero(is_truncated & (owned.scores >= MIN_REDETECTION_SCORE)):
                fragments.append((view, owned[index : index + 1]))
        near_seam += self._redetect_fragments(fragments, detect_views)
        unique = _apply_partitioned_nms(Detections.join(near_seam, classes))
        merged = Detections.join([*interior, unique], classes)
        return merged[np.argsort(-merged.scores, kind="stable")]

    def _redetect_fragments(
        self, fragments: list[tuple[View, Detections]], detect_views: DetectViews
    ) -> list[Detections]:
        """Return the full box of each fragment, or the largest part that fits in a view."""
        completed = []
        for _ in range(MAX_REDETECTION_PASSES):
            views = self._plan_redetection_views(fragments)
            unique_views = list(dict.fromkeys(views))
            view_detections, remaining = (
                dict(zip(unique_views, detect_views(unique_views), strict=True)),
                [],
            )
            for view, (_, fragment) in zip(views, fragments, strict=True):
                detections = view_detections[view]
                intersections = compute_geometry_intersection(
                    detections.geometry, fragment.geometry
                )
                coverage = intersections / compute_geometry_areas(fragment.geometry)
                match = detections[
                    (coverage >= MIN_FRAGMENT_COVERAGE) & (detections.labels == fragment.labels)
                ][:1]
                if self._get_touched_edges(match, view).any():
                    remaining.append((view, match))
                else:
                    completed.append(match)
            fragments = remaining
        return completed + [fragment for _, fragment in fragments]

    def _plan_redetection_views(self, fragments: list[tuple[View, Detections]]) -> list[View]:
        """Return a view for each fragment. Adjacent fragments share the largest view."""
        estimated_boxes = np.array(
            [self._estimate_full_box(fragment, view) for view, fragment in fragments]
        )
        candidate_views = [
            self._make_view_around(fragment.boxes[0], box)
            for (_, fragment), box in zip(fragments, estimated_boxes, strict=True)
        ]
        assigned_views: dict[int, View] = {}
        for index in sorted(
            range(len(candidate_views)), key=lambda index: -math.prod(candidate_views[index].size)
        ):
            if index not in assigned_views:
                is_contained = (
                    boxes.clip_boxes(estimated_boxes, candidate_views[index].window)
                    == estimated_boxes
                ).all(axis=1)
                for other in (index, *np.flatnonzero(is_contained).tolist()):
                    assigned_views.setdefault(other, candidate_views[index])
        return [assigned_views[index] for index in range(len(candidate_views))]

    def _compute_spans(self, axis: int) -> list[tuple[int, int, float, float]]:
        """Return the start and stop of each tile along `axis`, then those of its core."""
        length, zoom = self.image_size[axis], self.zoom[axis]
        tile_size, overlap = (
            max(2, math.floor(self.tile_size / zoom)),
            math.floor(self.overlap / zoom),
        )
        starts = boxes.compute_tile_starts(length, tile_size, overlap)
        if not self.fixed_size and len(starts) > 1:  # smaller tiles keep the overlap minimal
            tile_size = math.ceil((length - overlap) / len(starts)) + overlap
            starts = boxes.compute_tile_starts(length, tile_size, overlap)
        seams = [-math.inf, *((a + tile_size + b) / 2 for a, b in pairwise(starts)), math.inf]
        return [
            (
                start,
                min(start + tile_size, length),
                max(low, -tile_size),
                min(high, length + tile_size),
            )
            for start, (low, high) in zip(starts, pairwise(seams), strict=True)
        ]

    def _make_view(self, window: Window) -> View:
        width, height = (
            (boxes.get_box_sizes(np.array(window)) * self.zoom).round().clip(1, self.tile_size)
        )
        return View(window, (int(width), int(height)))

    def _get_touched_edges(self, detections: Detections, view: View) -> Array:
        """Return the [N, 4] mask of the view's edges that each box touches, except image edges."""
        window = np.array(view.window)
        limit = np.maximum(
            EDGE_TOLERANCE / np.array(self.zoom),
            EDGE_TOLERANCE_FRACTION * boxes.get_box_sizes(detections.boxes),
        )
        is_near_edge = (detections.boxes - window) * (1, 1, -1, -1) <= np.tile(limit, 2)
        return is_near_edge & (window != (0, 0, *self.image_size))

    def _estimate_full_box(self, fragment: Detections, view: View) -> Array:
        # The longer fragment of an object is at least half of it.
        box, touches = fragment.boxes[0], self._get_touched_edges(fragment, view)[0]
        return box + np.tile(boxes.get_box_sizes(box), 2) * (-1, -1, 1, 1) * touches

    def _make_view_around(self, box: Array, full_box: Array) -> View:
        required_size = boxes.get_box_sizes(full_box) * self.zoom + 2 * self.overlap
        window_size = (
            np.full(2, self.tile_size)
            if self.fixed_size
            else np.minimum(required_size, self.tile_size)
        )
        window_size = np.minimum(window_size / self.zoom, self.image_size).astype(int)
        # A window that is smaller than the estimate must still contain the fragment.
        corner = np.clip(
            boxes.get_box_centers(full_box) - window_size / 2, box[2:] - window_size, box[:2]
        )
        corner = corner.round().clip(0, np.subtract(self.image_size, window_size)).astype(int)
        return self._make_view((*corner.tolist(), *(corner + window_size).tolist()))


def _apply_partitioned_nms(detections: Detections) -> Detections:
    """Apply NMS in approximately linear time, by splitting the boxes into disjoint groups."""
    groups, results = [detections], []
    while groups:
        group = groups.pop()
        parts = [group]
        for axis in (0, 1) if len(group) > MAX_NMS_GROUP_SIZE else ():
            group = group[np.argsort(group.boxes[:, axis])]
            ends = np.maximum.accumulate(group.boxes[:-1, axis + 2])
            gaps = np.flatnonzero(group.boxes[1:, axis] >= ends) + 1
            if len(gaps):
                middle = gaps[len(gaps) // 2]
                parts = [group[:middle], group[middle:]]
                break
        if len(parts) > 1:
            groups += parts
        else:
            results.append(apply_nms(group))
    return Detections.join(results, detections.classes)
