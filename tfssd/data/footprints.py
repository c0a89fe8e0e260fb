"""The part of an image and of the Earth that a sample shows, and overlaps between samples."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tfssd.data.image_signature import ImageSignature, compute_signatures, find_similar_hashes
from tfssd.imaging.georeference import WGS84
from tfssd.structures import boxes
from tfssd.structures.box_pairs import find_intersecting_pairs
from tfssd.structures.boxes import Window
from tfssd.structures.dataset import Sample
from tfssd.utils.types import Array

WHOLE_IMAGE = np.array([0.0, 0.0, 1.0, 1.0])
REGION_UNITS = 2**31  # per image side, in a key
DEGREE_UNITS = 10**7  # per degree, in a key: about 1 cm
MIN_OVERLAP_FRACTION = 0.002  # of the smaller footprint; adjacent tiles share less by rounding


@dataclass(frozen=True, eq=False)
class Footprint:
    image_hash: bytes
    region: Array  # [4] xyxy, in fractions of the image's size
    corners: Array | None  # [4, 2] longitude and latitude

    def to_key(self) -> str:
        """Return `hash:region:corners` in Base64. A whole photo has only the 22-character hash."""
        region = corners = b""
        if (self.region != WHOLE_IMAGE).any():
            region = (self.region * REGION_UNITS).round().astype("<u4").tobytes()
        if self.corners is not None:
            degrees = _wrap_longitudes(self.corners)
            corners = (degrees * DEGREE_UNITS).round().astype("<i4").tobytes()
        fields = (base64.b64encode(field).decode() for field in (self.image_hash, region, corners))
        return ":".join(fields).replace("=", "").rstrip(":")

    @classmethod
    def from_key(cls, key: str) -> "Footprint":
        fields = [base64.b64decode(f"{field}==") for field in f"{key}::".split(":")[:3]]
        region = np.frombuffer(fields[1], "<u4") / REGION_UNITS if fields[1] else WHOLE_IMAGE
        corners = np.frombuffer(fields[2], "<i4").reshape(-1, 2) / DEGREE_UNITS
        return cls(fields[0], region, _unwrap_longitudes(corners) if fields[2] else None)


class Overlaps(NamedTuple):
    pairs: Array  # [N, 2] indices, in both orders; a pair can occur twice
    ious: Array  # [N]
    fractions: Array  # [N] intersection over the smaller area
    is_copy: Array  # [N] matched by the image hash, not by location


def compute_footprints(samples: Sequence[Sample]) -> list[Footprint]:
    """Return the footprint of each sample's core."""
    signatures = compute_signatures(samples)
    return [get_footprint(sample, signatures[sample.path], sample.core) for sample in samples]


def get_footprint(sample: Sample, signature: ImageSignature, window: Window) -> Footprint:
    xyxy, corners = np.array(window, float), None
    if signature.georeference:
        pixels = boxes.get_box_corners(xyxy[None])[0]
        corners = _unwrap_longitudes(signature.georeference.to_map(pixels, WGS84))
    return Footprint(signature.image_hash, xyxy / ((sample.width, sample.height) * 2), corners)


def find_overlaps(
    footprints: Sequence[Footprint], min_fraction: float = MIN_OVERLAP_FRACTION
) -> Overlaps:
    """Return the pairs that show the same ground, or the same part of copies of one image."""
    copies, copy_areas = _intersect_copies(footprints)
    neighbors, neighbor_areas = _intersect_ground(footprints)
    pairs = np.concatenate([copies, neighbors])
    shared, first_area, second_area = np.concatenate([copy_areas, neighbor_areas]).T
    ious = shared / (first_area + second_area - shared)
    fractions = shared / np.minimum(first_area, second_area)
    kept = np.flatnonzero(fractions > min_fraction)
    twice = np.tile(kept, 2)
    both_orders = np.concatenate([pairs[kept], pairs[kept, ::-1]])
    return Overlaps(both_orders, ious[twice], fractions[twice], twice < len(copies))


def label_components(pairs: Array, node_count: int) -> Array:
    """Return the connected component of each node of the graph with edges `pairs`."""
    graph = coo_array((np.ones(len(pairs)), pairs.T), (node_count, node_count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _intersect_copies(footprints: Sequence[Footprint]) -> tuple[Array, Array]:
    """Return [N, 2] index pairs, and [N, 3] areas: shared, of the first and of the second."""
    hashes = sorted({footprint.image_hash for footprint in footprints})
    components = label_components(find_similar_hashes(hashes), len(hashes))
    groups_by_hash = dict(zip(hashes, components, strict=True))
    groups = np.array([groups_by_hash[footprint.image_hash] for footprint in footprints], int)
    regions = np.array([footprint.region for footprint in footprints]).reshape(-1, 4)
    pairs = find_intersecting_pairs(regions, regions, groups, groups)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    shared = boxes.compute_intersection(regions[pairs[:, 0]], regions[pairs[:, 1]])
    return pairs, np.column_stack([shared, boxes.compute_areas(regions[pairs])])


def _intersect_ground(footprints: Sequence[Footprint]) -> tuple[Array, Array]:
    """Return the same as `_intersect_copies`, for footprints that intersect on the Earth."""
    indices, polygons = [], []
    for index, footprint in enumerate(footprints):
        if footprint.corners is not None:
            # A footprint that crosses 180° is also entered 360° to the west.
            shifts = (0, 360) if footprint.corners[:, 0].max() > 180 else (0,)
            indices += [index] * len(shifts)
            polygons += [footprint.corners - (shift, 0) for shift in shifts]
    corners = np.array(polygons).reshape(-1, 4, 2)
    bounds = boxes.get_bounding_boxes(corners)
    pairs = find_intersecting_pairs(bounds, bounds)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    # OpenCV computes in float32, so each pair is moved to the origin and scaled to about 1,000.
    scales = 1000 / boxes.get_box_sizes(bounds[pairs]).min(axis=1)
    local = (corners[pairs] - corners[pairs[:, 0], None, :1]) * scales[:, None, None]
    areas = [
        (cv2.intersectConvexConvex(first, second)[0], *map(cv2.contourArea, (first, second)))
        for first, second in local.round().astype(np.float32)
    ]
    return np.array(indices, int)[pairs], np.array(areas).reshape(-1, 3)


def _wrap_longitudes(corners: Array) -> Array:
    return np.column_stack([(corners[:, 0] + 180) % 360 - 180, corners[:, 1]])


def _unwrap_longitudes(corners: Array) -> Array:
    """Return longitudes from -180, which continue past 180 if the footprint crosses it."""
    corners = _wrap_longitudes(corners)
    if np.ptp(corners[:, 0]) > 180:
        corners[:, 0] %= 360
    return corners
