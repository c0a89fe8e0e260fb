"""The registry of architectures."""

from tfssd.modeling.architectures.base import Architecture
from tfssd.modeling.architectures.fast import FAST
from tfssd.modeling.architectures.ssd300 import SSD300

ARCHITECTURES: dict[str, Architecture] = {"ssd": SSD300, "fast": FAST}
