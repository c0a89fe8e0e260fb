"""Matching detections to objects, over all images at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfssd.structures.box_pairs import iterate_intersecting_pairs
from tfssd.structures.dataset import Sample
from tfssd.structures.detections import Detections
from tfssd.structures.polygons import (
    compute_geometry_areas,
    compute_geometry_intersection,
    get_hulls,
)
from tfssd.utils.types import Array


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The objects of all samples, concatenated."""

    boxes: Array
    labels: Array
    image_indices: Array
    difficult: Array  # includes crowd regions
    crowd: Array
    geometry: Array  # `boxes`, or polygons when rotated detections are scored

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], rotated: bool = False) -> "GroundTruth":
        crowd = np.concatenate([sample.crowd for sample in samples])
        return cls(
            np.concatenate([sample.boxes for sample in samples]),
            np.concatenate([sample.labels for sample in samples]),
            np.repeat(range(len(samples)), [len(sample.labels) for sample in samples]),
            np.concatenate([sample.difficult for sample in samples]) | crowd,
            crowd,
            np.concatenate([sample.polygons if rotated else sample.boxes for sample in samples]),
        )


@dataclass(frozen=True, eq=False)
class Matches:
    """All detections by descending score, and the outcome of each."""

    detections: Detections
    image_indices: Array
    gt_indices: Array  # the object or crowd region that a detection overlaps enough, or -1
    is_true_positive: Array
    is_counted: Array  # False for a detection of a difficult object or in a crowd region
    gt: GroundTruth


def has_polygons(detections: Sequence[Detections]) -> bool:
    """Return whether the detections are rotated, and so are matched by polygon IoU."""
    return any(image_detections.polygons is not None for image_detections in detections)


def sort_detections(
    detections: Sequence[Detections], classes: tuple[str, ...]
) -> tuple[Detections, Array]:
    """Return the detections of all images by descending score, and each one's image index."""
    joined = Detections.join(detections, classes)
    image_indices = np.repeat(np.arange(len(detections)), list(map(len, detections)))
    order = np.argsort(-joined.scores, kind="stable")
    return joined[order], image_indices[order]


def find_candidate_pairs(
    geometry: Array,
    groups: Array,
    gt_geometry: Array,
    gt_groups: Array,
    is_region: Array,
    threshold: float,
) -> tuple[Array, Array, Array]:
    """Return the detection index, object index and overlap of pairs that reach `threshold`.

    Overlap is IoU or, where `is_region`, intersection over the detection's area (COCO's rule).
    """
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    hulls, gt_hulls = get_hulls(geometry), get_hulls(gt_geometry)
    areas, gt_areas = compute_geometry_areas(geometry), compute_geometry_areas(gt_geometry)
    for indices, gt_indices in iterate_intersecting_pairs(hulls, gt_hulls, groups, gt_groups):
        intersections = compute_geometry_intersection(geometry[indices], gt_geometry[gt_indices])
        unions = areas[indices] + gt_areas[gt_indices] - intersections
        overlaps = intersections / np.where(is_region[gt_indices], areas[indices], unions)
        is_kept = overlaps >= threshold
        parts.append((indices[is_kept], gt_indices[is_kept], overlaps[is_kept]))
    indices, gt_indices, overlaps = map(np.concatenate, zip(*parts, strict=True))
    return indices, gt_indices, overlaps


def match_detections(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: tuple[str, ...],
    *,
    iou: float = 0.5,
    inclusive: bool = False,
    any_class: bool = False,
) -> Matches:
    """Apply Pascal VOC's matching, and COCO's rule for crowd regions.

    Args:
        samples: The labelled images.
        detections: The detections of each sample, labelled by `classes`.
        classes: The class names.
        iou: The least overlap of a match.
        inclusive: Count both end pixels in a box's size, as the VOC devkit does.
        any_class: Let a detection match an object of another class.
    """
    ranked, image_indices = sort_detections(detections, classes)
    gt = GroundTruth.from_samples(samples, rotated := has_polygons(detections))
    groups, gt_groups = image_indices, gt.image_indices
    padding = np.array([0, 0, 1, 1]) if inclusive and not rotated else 0
    if not any_class:
        groups = groups * len(classes) + ranked.labels
        gt_groups = gt_groups * len(classes) + gt.labels
    indices, candidates, overlaps = find_candidate_pairs(
        ranked.geometry + padding, groups, gt.geometry + padding, gt_groups, gt.crowd, iou
    )
    order = np.lexsort((candidates, -overlaps))
    order = order[~gt.crowd[candidates[order]]]
    best = order[np.unique(indices[order], return_index=True)[1]]
    gt_indices = np.full(len(ranked), -1)
    gt_indices[indices[best]] = candidates[best]

    is_first = np.zeros(len(ranked), bool)
    is_first[np.unique(gt_indices, return_index=True)[1]] = True
    is_difficult = np.append(gt.difficult, False)  # index -1 is no object
    is_true_positive = is_first & (gt_indices >= 0) & ~is_difficult[gt_indices]
    in_crowd = gt.crowd[candidates] & ~is_true_positive[indices]
    gt_indices[indices[in_crowd]] = candidates[in_crowd]
    is_counted = ~is_difficult[gt_indices]
    return Matches(ranked, image_indices, gt_indices, is_true_positive, is_counted, gt)
