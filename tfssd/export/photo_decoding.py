"""Decoding a JPEG or PNG file inside a TensorFlow graph, upright as `open_image` gives it."""

import struct

import numpy as np
import tensorflow as tf

from tfssd.imaging.pillow_source import get_exif_transform
from tfssd.utils.types import Tensor

ORIENTATIONS = range(1, 9)
HEADER_SIZE = 65_536  # the largest EXIF segment
# TensorFlow has no EXIF parser. An entry is the tag, the type SHORT, the count 1 and the value.
EXIF_ENTRIES = np.array(
    [
        [list(struct.pack(f"{order}HHIH", 0x112, 3, 1, value)) for order in "<>"]
        for value in ORIENTATIONS
    ],
    np.uint8,
)


def decode_photo(content: Tensor) -> Tensor:
    """Return [height, width, 3] uint8."""
    image = tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")  # it also decodes PNG
    matrices = np.array([get_exif_transform(value, 1, 1)[:, :2] for value in ORIENTATIONS])
    matrix = tf.gather(matrices, _find_orientation(content) - 1)
    image = tf.transpose(image, tf.where(matrix[0, 0] == 0, [1, 0, 2], [0, 1, 2]))
    is_mirrored = tf.reduce_sum(matrix, axis=1) < 0  # x, y
    image = tf.reverse(image, tf.boolean_mask([1, 0], is_mirrored))
    return tf.ensure_shape(image, (None, None, 3))


def _find_orientation(content: Tensor) -> Tensor:
    header = tf.io.decode_raw(content, tf.uint8, fixed_length=HEADER_SIZE)
    windows = tf.signal.frame(header, EXIF_ENTRIES.shape[-1], 1)
    windows = windows[tf.reduce_any(windows[:, :2] == 0x12, axis=1)]
    matches = tf.where(tf.reduce_all(windows[:, None, None] == EXIF_ENTRIES, axis=-1))
    return tf.concat([matches[:, 1] + 1, [1]], axis=0)[0]
