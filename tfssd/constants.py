"""The version, the input limits that docs/data.md states, and the padding color."""

VERSION = "0.1.0"

MAX_PHOTO_PIXELS = 170_000_000  # decoded whole; larger JPEG and PNG files are read in windows
MAX_RASTER_PIXELS = 10**12
MAX_BOXES_PER_IMAGE = 1_000_000
MAX_CLASSES = 1_000

PAD_VALUE = (124, 116, 104)  # the ImageNet mean, which normalizes to zero
