"""Spatial join of two box arrays, in bounded memory and near-linear time."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from tfssd.structures.boxes import compute_intersection, get_box_centers, get_box_sizes
from tfssd.utils.types import Array

MAX_PAIRS_PER_BATCH = 1 << 18
MAX_EXHAUSTIVE_GROUP_SIZE = 100  # up to this, testing every pair is faster than a k-d tree

type IndexPairs = tuple[Array, Array]


def iterate_intersecting_pairs(
    first: Array, second: Array, first_groups: Array | int = 0, second_groups: Array | int = 0
) -> Iterator[IndexPairs]:
    """Yield batches of indices into `first` and `second` whose boxes intersect within a group."""
    if not (len(first) and len(second)):
        return
    first_groups, second_groups = (
        np.broadcast_to(groups, len(xyxy))
        for xyxy, groups in ((first, first_groups), (second, second_groups))
    )
    has_small_groups = np.unique_counts(second_groups).counts.max() <= MAX_EXHAUSTIVE_GROUP_SIZE
    candidates = (
        _iterate_group_pairs(first_groups, second_groups)
        if has_small_groups
        else _iterate_nearby_pairs(first, second, first_groups, second_groups)
    )
    for first_indices, second_indices in candidates:
        intersects = compute_intersection(first[first_indices], second[second_indices]) > 0
        yield first_indices[intersects], second_indices[intersects]


def _iterate_group_pairs(first_groups: Array, second_groups: Array) -> Iterator[IndexPairs]:
    order = np.argsort(second_groups, kind="stable")
    stops = second_groups[order].searchsorted(first_groups, "right")
    counts = stops - second_groups[order].searchsorted(first_groups, "left")
    for batch in _split_queries(counts):
        shifts = np.repeat(stops[batch] - np.cumsum(counts[batch]), counts[batch])
        yield np.repeat(batch, counts[batch]), order[np.arange(len(shifts)) + shifts]


def _iterate_nearby_pairs(
    first: Array, second: Array, first_groups: Array, second_groups: Array
) -> Iterator[IndexPairs]:
    from scipy.spatial import KDTree  # slows the start

    first_radii, second_radii = (get_box_sizes(xyxy).max(axis=1) / 2 for xyxy in (first, second))
    # The group is a third coordinate, spaced so that no query reaches the next group.
    spacing = 2 * (first_radii.max() + second_radii.max()) + 1
    first_points, second_points = (
        np.column_stack([get_box_centers(xyxy), groups * spacing])
        for xyxy, groups in ((first, first_groups), (second, second_groups))
    )
    # One tree per size octave, so that a large box does not widen the search for small ones.
    octaves = np.frexp(second_radii)[1]
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        tree, radii = KDTree(second_points[members]), first_radii + second_radii[members].max()
        counts = tree.query_ball_point(first_points, radii, p=np.inf, return_length=True)
        for batch in _split_queries(counts):
            neighbors = tree.query_ball_point(first_points[batch], radii[batch], p=np.inf)
            second_indices = members[np.fromiter(chain.from_iterable(neighbors), int)]
            yield np.repeat(batch, counts[batch]), second_indices


def _split_queries(pair_counts: Array) -> list[Array]:
    """Return the indices of the nonzero `pair_counts`, in batches of bounded total count."""
    queries = np.flatnonzero(pair_counts)
    batch_numbers = np.cumsum(pair_counts[queries]) // MAX_PAIRS_PER_BATCH
    return np.split(queries, np.flatnonzero(np.diff(batch_numbers)) + 1)


def find_intersecting_pairs(
    first: Array, second: Array, first_groups: Array | int = 0, second_groups: Array | int = 0
) -> Array:
    """Return all pairs of `iterate_intersecting_pairs` as an [N, 2] array."""
    batches = iterate_intersecting_pairs(first, second, first_groups, second_groups)
    return np.concatenate([np.zeros((0, 2), int), *map(np.column_stack, batches)])


def group_pairs(pairs: Array, group_count: int) -> list[Array]:
    """Return, for each value of `pairs[:, 0]` below `group_count`, its sorted `pairs[:, 1]`."""
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    return np.split(pairs[:, 1], np.searchsorted(pairs[:, 0], range(1, group_count)))[:group_count]
