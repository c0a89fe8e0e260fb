"""Distinguishing transparency from a data band, such as near infrared, that is tagged as alpha."""

from tfssd.utils.types import Array

MIN_OPAQUE_FRACTION = 0.5


def is_transparency(alpha: Array, color: Array) -> bool:
    """Whether a band tagged as alpha is a mask, judged from a sample of it and of a color band."""
    visible = alpha[alpha != 0]
    if not visible.size:  # an empty tile, unless this is infrared over water
        return bool(color.min() == color.max())
    return bool((visible == visible.max()).mean() >= MIN_OPAQUE_FRACTION)
