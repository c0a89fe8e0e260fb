"""One stretch for all the rasters of a dataset."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from tfssd.errors import UserError
from tfssd.imaging.loader import open_image
from tfssd.imaging.stretch import FIT_SAMPLE_SIZE, STRETCH_SAMPLE_SIZE, ValueRange, ValueSample

MAX_SAMPLED_FILES = 96


def estimate_value_range(
    paths: Iterable[str | Path],
    bands: tuple[int, ...] | None = None,
    preferred_range: ValueRange | None = None,
) -> ValueRange | None:
    """Estimate the `value_range` for `open_image` from a sample of the files.

    If the files have several data types or sensors, the range is that of the largest group.
    `open_image` stretches each file that does not fit it by its own values.

    Args:
        paths: The images of one dataset. Order and duplicates have no effect, and unreadable
            files are skipped.
        bands: The bands that will be read.
        preferred_range: A model's stored range, which is returned if the files fit it.

    Returns:
        The range, or `preferred_range` if every sampled file is 8-bit.
    """
    samples = _sample_largest_group(sorted(set(paths), key=str), bands)
    if not samples:
        return preferred_range
    mosaic = ValueSample.concatenate(samples)
    if preferred_range and mosaic.fits(preferred_range):
        return preferred_range
    samples_by_fit = defaultdict(list)
    for sample in samples:
        if not sample.is_featureless:  # open water does not identify a sensor
            samples_by_fit[sample.fits(mosaic.value_range)].append(sample)
    if len(samples_by_fit) < 2:
        return mosaic.value_range
    majority = max(samples_by_fit.values(), key=len)
    _, high = ValueSample.concatenate(majority).value_range
    water = [sample for sample in samples if sample.is_featureless and sample.value_range[1] < high]
    return ValueSample.concatenate(majority + water).value_range


def _sample_largest_group(
    paths: list[str | Path], bands: tuple[int, ...] | None
) -> list[ValueSample]:
    sample_size = STRETCH_SAMPLE_SIZE if len(paths) == 1 else FIT_SAMPLE_SIZE
    groups = defaultdict(list)
    # Random, because a fixed stride can select a single column of a grid of chips.
    for index in sorted(np.random.default_rng(0).permutation(len(paths))[:MAX_SAMPLED_FILES]):
        with suppress(UserError):  # the code that reads the file reports it
            sample = open_image(paths[index], bands).sample_values(sample_size)
            if sample and not np.isnan(sample.values).all():
                groups[sample.source_dtype, len(sample.values)].append(sample)
    return max(groups.values(), key=len, default=[])
