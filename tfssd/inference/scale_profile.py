"""The score of one object as a function of the scale, and the scale that such profiles indicate.

Scales are handled as octaves, log2(scale).
"""

from collections.abc import Sequence

import numpy as np

from tfssd.utils.types import Array

OCTAVES = np.arange(-3, 4)  # one more than the selectable range, so that its ends can be centered
MAX_OCTAVE = 2
MIN_EVIDENCE_SCORE = 0.3  # a score contributes to the estimate by its excess over this
MIN_PEAK_SCORE = 0.55  # an object that never reaches this is treated as a false positive
# Octaves; a smaller estimate keeps scale 1. Enlarging needs more, since it slows detection and
# most imagery has some objects that are smaller than those the model was trained on.
MIN_SHIFT_DOWN, MIN_SHIFT_UP = 0.35, 0.5
MIN_OBJECT_DEVIATION = 0.6  # octaves; the objects of a small sample may agree by chance


def estimate_octave(profiles: Sequence[Array], origin: float = 0) -> tuple[float, float]:
    """Return the octave on which `profiles` are centered, less `origin`, and its standard error.

    Each profile has one score per element of OCTAVES. A detector scores an object highly over a
    range of scales, and the center of that range is a more stable estimate than the maximum.
    A false positive is rarely confident at several scales, so it gets a small weight.
    """
    scores = np.reshape(profiles, (-1, len(OCTAVES)))
    evidence = np.maximum(scores[scores.max(axis=1) >= MIN_PEAK_SCORE] - MIN_EVIDENCE_SCORE, 0)
    if not len(evidence):
        return 0, np.inf
    totals = evidence.sum(axis=1)
    centers = evidence @ OCTAVES / totals
    weights = totals * (totals / evidence.max(axis=1))  # the area times the width of a profile
    effective_count = weights.sum() ** 2 / np.sum(weights**2)
    mean = np.average(centers, weights=weights)
    deviation = np.sqrt(np.average((centers - mean) ** 2, weights=weights))
    return mean - origin, max(deviation, MIN_OBJECT_DEVIATION) / np.sqrt(effective_count)


def compute_shift_margin(octave: float, standard_error: float) -> float:
    """Return the octaves by which an estimate exceeds the threshold for leaving scale 1."""
    return max(octave - MIN_SHIFT_UP, -octave - MIN_SHIFT_DOWN) - standard_error / 2


def select_scale(profiles: Sequence[Array], origin: float = 0) -> float | None:
    """Return a power of √2, which is 1 without clear evidence, or None without any."""
    octave, standard_error = estimate_octave(profiles, origin)
    if np.isinf(standard_error):
        return None
    if compute_shift_margin(octave, standard_error) < 0:
        return 1.0
    return float(2 ** np.clip(round(2 * octave) / 2, -MAX_OCTAVE, MAX_OCTAVE))
