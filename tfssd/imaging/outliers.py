"""Raster values that must not set the stretch: undeclared fill, cloud and hot pixels.

Every function takes float arrays in which NaN marks a value that is already excluded.
"""

from itertools import product

import cv2
import numpy as np

from tfssd.utils.types import Array

MIN_FILL_FRACTION = 0.002  # a rarer value barely moves the stretch percentiles
# Between a fill value and the data, relative to the data's range. Saturation is above the data too.
MIN_FILL_GAP_BELOW, MIN_FILL_GAP_ABOVE = 0.1, 0.5
MIN_FILL_STEPS = 4  # the same gap, in quantization steps
MIN_COLLAR_FRACTION = 0.1  # of two opposite borders of the image
MAX_FILL_VALUE_COUNT = 2  # at each end of the histogram

# Brightness is measured from the image's dark level. An outlier is brighter than a multiple of a
# quantile of the ground: the first rule suits ground with bright roofs, the second soft cloud.
THRESHOLD_RULES = ((1.5, 0.99), (2.5, 0.9))
MIN_OUTLIER_MEDIAN = 1.4  # relative to the threshold
HALO_LEVEL = 0.5  # relative to the threshold
HALO_WIDTH = 0.04  # relative to the image's shorter side
MIN_GROUND_FRACTION, MAX_GROUND_FRACTION = 0.25, 0.995
MAX_CLOUD_ROUGHNESS = 0.025  # mean second difference, relative to brightness
MAX_UNIFORM_RATIO = 1.35  # of a uniform cloud's 90th percentile to its 10th
MAX_WATER_SPAN = 1  # relative to the dark level
MIN_CLOUD_TO_WATER_RATIO = 20

MIN_OBJECT_AREA, MAX_OBJECT_AREA = 4, 20_000  # source pixels
STRUCTURE_KERNEL_SIZE = (13, 13)
MIN_STRUCTURE = 0.22  # the fraction of variance that survives smoothing


def get_brightness(values: Array) -> Array:
    """Reduce [bands, height, width] to the largest value of each pixel."""
    return np.fmax.reduce(values, axis=0)


def has_structure(brightness: Array) -> bool:
    """Whether an image shows more than noise, speckle or waves."""
    is_valid = ~np.isnan(brightness)
    if not is_valid.any() or not (deviation := brightness[is_valid].std(dtype=float)):
        return False
    normalized = np.nan_to_num((brightness - brightness[is_valid].mean(dtype=float)) / deviation)
    return bool(cv2.blur(normalized, STRUCTURE_KERNEL_SIZE)[is_valid].var() > MIN_STRUCTURE)


def remove_fill_values(values: Array, pixel_area: float) -> None:
    """Set to NaN each extreme value that is frequent and detached from the other values."""
    for get_extreme in (np.nanmin, np.nanmax) * MAX_FILL_VALUE_COUNT:
        if np.isnan(values).all():
            return
        extreme = get_extreme(values)
        is_fill = values == extreme
        if is_fill.mean() < MIN_FILL_FRACTION:
            continue
        remaining = np.where(is_fill, np.nan, values)
        if np.isnan(remaining).all():
            return
        low, high = np.nanpercentile(remaining, (1, 99), method="nearest").tolist()
        gap = max(low - float(extreme), float(extreme) - high)
        min_gap = MIN_FILL_GAP_ABOVE if extreme > high else MIN_FILL_GAP_BELOW
        if low == high or gap <= min_gap * (high - low):
            continue
        quantization_step = np.diff(np.unique(remaining)[:-1]).min()  # the last is NaN
        if gap <= MIN_FILL_STEPS * quantization_step:
            continue
        if extreme < low or not _is_saturated_object(is_fill.any(axis=0), pixel_area):
            values[is_fill] = np.nan


def _is_saturated_object(mask: Array, pixel_area: float) -> bool:
    border_fraction = max(mask[[0, -1]].mean(), mask[:, [0, -1]].mean())
    region_area = _get_median_region_area(mask) * pixel_area
    return bool(border_fraction < MIN_COLLAR_FRACTION) and region_area <= MAX_OBJECT_AREA


def remove_bright_outliers(values: Array, pixel_area: float) -> bool:
    """Set cloud and hot pixels to NaN. Return whether the removed regions could be objects."""
    brightness = get_brightness(values)
    levels = np.sort(brightness[~np.isnan(brightness)]).astype(float)
    if not levels.size:
        return False
    dark_level = levels[levels.size // 200]
    levels -= dark_level
    brightness = brightness - dark_level
    is_gray = np.array_equal(values[0], values[-1], equal_nan=True)
    kernel = np.ones((1 + 2 * round(HALO_WIDTH * min(brightness.shape)),) * 2, np.uint8)
    for threshold in _find_thresholds(levels):
        lower, median, upper = np.percentile(levels[levels > threshold], (10, 50, 90))
        if median < MIN_OUTLIER_MEDIAN * threshold:
            continue
        is_outlier = brightness > threshold
        # The halo is a cloud's translucent edge, or a ship's wake and radar sidelobes.
        is_adjacent = cv2.dilate(is_outlier.astype(np.uint8), kernel).astype(bool)
        is_removed = is_adjacent & (brightness > HALO_LEVEL * threshold)
        region_area = _get_median_region_area(is_outlier) * pixel_area
        is_detached = lower - threshold > (upper - lower) / 2
        has_cloud_texture = upper < MAX_UNIFORM_RATIO * lower or _is_smooth(brightness, is_outlier)
        # Optical water has a narrow range of values. Radar speckle has a wide one, in one band.
        ground_level = np.percentile(levels[levels <= threshold], 90)
        has_narrow_range = ground_level < MAX_WATER_SPAN * dark_level
        is_featureless = not has_structure(np.where(is_removed, np.nan, brightness))
        if region_area < MIN_OBJECT_AREA:  # hot pixels
            should_remove = is_detached
        elif is_featureless and (has_narrow_range or is_gray):
            # Open water, where a bright region is more likely a ship or land than cloud.
            is_very_bright = median > MIN_CLOUD_TO_WATER_RATIO * (abs(dark_level) + ground_level)
            should_remove = has_cloud_texture and is_very_bright and region_area > MAX_OBJECT_AREA
        else:
            # Land is detached from turbid water in the histogram too.
            should_remove = has_cloud_texture or (is_detached and not has_narrow_range)
        if should_remove:
            values[:, is_removed] = np.nan
            return MIN_OBJECT_AREA <= region_area <= MAX_OBJECT_AREA
    return False


def _find_thresholds(levels: Array) -> list[float]:
    """Return candidate outlier thresholds for the sorted `levels`, in descending order."""
    thresholds = set()
    for (multiple, quantile), fraction in product(THRESHOLD_RULES, (0.25, 0.5, 0.75, 0.9, 0.99)):
        count, previous_count = int(levels.size * fraction), -1
        while count != previous_count:  # monotonic in count, so it converges
            threshold = multiple * levels[int(count * quantile)]
            count, previous_count = int(np.searchsorted(levels, threshold, "right")), count
        if threshold > 0 and MIN_GROUND_FRACTION <= count / levels.size < MAX_GROUND_FRACTION:
            thresholds.add(threshold)
    # Ground with a long bright tail exceeds those thresholds, but not half the level of a cloud.
    threshold = levels[int(levels.size * MAX_GROUND_FRACTION)] / 2
    count = int(np.searchsorted(levels, threshold, "right"))
    multiple, quantile = THRESHOLD_RULES[0]
    is_above_ground = threshold > multiple * levels[int(count * quantile)]
    if is_above_ground and count >= MIN_GROUND_FRACTION * levels.size:
        thresholds.add(threshold)
    return sorted(thresholds, reverse=True)


def _get_median_region_area(mask: Array) -> float:
    """Return the median, over the pixels of `mask`, of their connected region's area."""
    _, region_ids, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA].astype(float)
    return float(np.median(areas[region_ids[mask].astype(int)]))


def _is_smooth(brightness: Array, mask: Array) -> bool:
    is_interior = mask[:, :-2] & mask[:, 1:-1] & mask[:, 2:]
    curvature = np.abs(np.diff(brightness, 2)[is_interior]) / brightness[:, 1:-1][is_interior]
    return bool(is_interior.any() and curvature.mean() < MAX_CLOUD_ROUGHNESS)
