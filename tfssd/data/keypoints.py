"""Finding crops of one image that overlap, from their pixels alone.

OpenCV's matchers compare images pair by pair. These descriptors are short enough to be joined by
equality, which takes near-linear time for a whole dataset.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from tfssd.utils.types import Array

BLUR_SIGMA = 1.5
DESCRIPTOR_RADIUS = 8
BORDER = 11  # pixels in which a keypoint would depend on where the image was cropped
PEAK_WINDOW = 7
MIN_RESPONSE = 1.0  # gray levels
GRID_SIZE = 20  # the strongest keypoint is kept in each of 20×20 cells
MAX_BUCKET_NEIGHBORS = 16  # bounds the work for a key that many rows share
MIN_MATCH_COUNT = 4
MIN_MATCH_FRACTION = 0.04  # of the keypoints in the overlap
MIN_ALIGNED_MATCH_FRACTION = 0.2  # at zero offset, where a shared watermark matches too
NO_KEYPOINTS = np.zeros((0, 3), np.uint32)

# A descriptor compares consecutive points of a golden-angle spiral.
_ANGLES = np.arange(64) * np.pi * (3 - np.sqrt(5))
_RADII = DESCRIPTOR_RADIUS * np.sqrt((np.arange(64) + 8) / 72)
_PATTERN_X, _PATTERN_Y = np.round([_RADII * np.cos(_ANGLES), _RADII * np.sin(_ANGLES)]).astype(int)


def detect_keypoints(gray: Array) -> Array:
    """Return [N, 3] uint32 rows of x, y and a 32-bit descriptor, for a float32 gray image."""
    blurred = cv2.GaussianBlur(gray, (0, 0), BLUR_SIGMA)
    response = np.abs(blurred - cv2.blur(blurred, (9, 9)))
    peaks = cv2.dilate(response, np.ones((PEAK_WINDOW, PEAK_WINDOW), np.uint8))
    is_peak = (response == peaks) & (response > MIN_RESPONSE)
    y, x = np.array(np.nonzero(is_peak[BORDER:-BORDER, BORDER:-BORDER])) + BORDER
    order = np.argsort(-response[y, x], kind="stable")
    cells = y * GRID_SIZE // gray.shape[0] * GRID_SIZE + x * GRID_SIZE // gray.shape[1]
    strongest = order[np.unique(cells[order], return_index=True)[1]]
    x, y = x[strongest], y[strongest]
    values = blurred[y[:, None] + _PATTERN_Y, x[:, None] + _PATTERN_X]
    descriptors = (values[:, ::2] > values[:, 1::2]) @ (1 << np.arange(32))
    return np.column_stack([x, y, descriptors]).astype(np.uint32)


def find_overlapping_crops(keypoints: Sequence[Array], sizes: Sequence[tuple[int, int]]) -> Array:
    """Return [N, 2] indices, in both orders, of images that match under one translation."""
    points = np.concatenate([NO_KEYPOINTS, *keypoints])
    image_indices = np.repeat(np.arange(len(keypoints)), [len(rows) for rows in keypoints])
    first, second = find_equal_key_pairs(points[:, 2]).T
    offsets = points[first, :2].astype(int) - points[second, :2]
    votes = np.column_stack([image_indices[first], image_indices[second], offsets])
    candidates, counts = np.unique(votes[votes[:, 0] != votes[:, 1]], axis=0, return_counts=True)
    pairs = []
    for index in np.flatnonzero(counts >= MIN_MATCH_COUNT):
        image, other, *offset = candidates[index]
        shifted = keypoints[image][:, :2].astype(int) - offset
        is_inside = (shifted >= BORDER) & (shifted < np.subtract(sizes[other], BORDER))
        min_fraction = MIN_MATCH_FRACTION if any(offset) else MIN_ALIGNED_MATCH_FRACTION
        if counts[index] >= min_fraction * is_inside.all(axis=1).sum():
            pairs += [(image, other), (other, image)]
    return np.array(pairs, int).reshape(-1, 2)


def find_equal_key_pairs(keys: Array) -> Array:
    """Return [N, 2] ascending index pairs with equal keys, a bounded number for each index."""
    order = np.argsort(keys, kind="stable")
    sorted_keys, pairs = keys[order], []
    for distance in range(1, MAX_BUCKET_NEIGHBORS + 1):
        starts = np.flatnonzero(sorted_keys[distance:] == sorted_keys[:-distance])
        pairs.append(np.column_stack([order[starts], order[starts + distance]]))
    return np.concatenate(pairs)
