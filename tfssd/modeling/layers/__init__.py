"""Custom layers, and the registry of attention layers."""

from collections.abc import Callable
from functools import partial

import keras

from tfssd.modeling.layers.cbam import CBAM

# Called with no arguments, or with `seed` if it has that parameter.
type AttentionFactory = Callable[..., keras.Layer]

ATTENTION_LAYERS: dict[str, AttentionFactory | None] = {
    "none": None,
    "cbam": partial(CBAM, dilated=False),
    "dc-cbam": partial(CBAM, dilated=True),
}
