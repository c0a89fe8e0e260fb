"""What identifies an image's content, whatever its file name, encoding or size."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from tfssd.data.keypoints import NO_KEYPOINTS, detect_keypoints, find_equal_key_pairs
from tfssd.errors import UserError
from tfssd.imaging.georeference import Georeference
from tfssd.imaging.loader import open_image
from tfssd.structures.dataset import Sample
from tfssd.utils.logging import show_progress
from tfssd.utils.types import Array

HASH_BYTES = 16
HASH_GRID_SIZE = 11  # the hash is the signs of 11×11 DCT coefficients
THUMBNAIL_SIZE = 64
CLIP_PERCENTILES, CLIP_MARGIN = (15, 85), 32  # gray levels
MIN_MEDIAN_COEFFICIENT = 0.05  # below this the signs are rounding noise
MAX_READ_SIZE = 2048  # a longer image is read reduced, and has no keypoints
MAX_HASH_DISTANCE = 16  # bits of 121
HASH_BAND_BITS = 15
HASH_BAND_COUNT = 32


@dataclass(frozen=True, eq=False)
class ImageSignature:
    image_hash: bytes  # perceptual; part of the stored split record, so it must not change
    georeference: Georeference | None = None
    keypoints: Array = field(default_factory=NO_KEYPOINTS.copy)  # see detect_keypoints


_cache: dict[tuple[Path, int, int], ImageSignature] = {}


def compute_signatures(
    samples: Sequence[Sample], *, with_keypoints: bool = False
) -> dict[Path, ImageSignature]:
    """Return a signature by path, decoding each file once."""
    paths = list(dict.fromkeys(sample.path for sample in samples))
    signatures = {}
    with ThreadPoolExecutor(4) as pool, show_progress("identifying images") as show:
        results = pool.map(lambda path: _get_signature(path, with_keypoints), paths)
        for path, signature in zip(paths, results, strict=True):
            signatures[path] = signature
            show(len(signatures) / len(paths))
    return signatures


def _get_signature(path: Path, with_keypoints: bool) -> ImageSignature:
    """Return the signature of `path`, from the cache unless the file has changed."""
    if not path.exists():  # labels alone can score a results file
        return ImageSignature(_digest(path.name.encode(errors="replace")))
    status = path.stat()
    key = path.absolute(), status.st_size, status.st_mtime_ns
    if with_keypoints or key not in _cache:
        signature = _compute_signature(path, with_keypoints)
        _cache[key] = replace(signature, keypoints=NO_KEYPOINTS)  # they take 5 kB per image
        return signature
    return _cache[key]


def _compute_signature(path: Path, with_keypoints: bool) -> ImageSignature:
    try:
        source = open_image(path)
        pixels = source.read_overview(MAX_READ_SIZE)
    except UserError:  # the raster does not name its color bands; a corrupt file raises again
        source = open_image(path, (1,))
        pixels = source.read_overview(MAX_READ_SIZE)
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    georeference = source.georeference if source.resolution else None
    needs_keypoints = not georeference and max(source.width, source.height) <= MAX_READ_SIZE
    keypoints = detect_keypoints(gray) if with_keypoints and needs_keypoints else NO_KEYPOINTS

    thumbnail = cv2.resize(gray, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    # Unclipped, one bright ship would decide the hash, and unrelated SAR chips would match.
    low, high = np.percentile(thumbnail, CLIP_PERCENTILES).tolist()
    thumbnail = thumbnail.clip(low - CLIP_MARGIN, high + CLIP_MARGIN)
    coefficients = cv2.dct(thumbnail)[1 : HASH_GRID_SIZE + 1, 1 : HASH_GRID_SIZE + 1]
    if np.median(np.abs(coefficients)) >= MIN_MEDIAN_COEFFICIENT:
        return ImageSignature(np.packbits(coefficients > 0).tobytes(), georeference, keypoints)
    # Featureless images are copies only if their pixels and their location are equal.
    location = georeference.matrix.tobytes() if georeference else b""
    return ImageSignature(_digest(pixels.tobytes() + location), georeference, keypoints)


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=HASH_BYTES).digest()


def find_similar_hashes(hashes: Sequence[bytes]) -> Array:
    """Return [N, 2] indices of distinct `hashes` that show one image, flipped and rotated too.

    Only hashes that agree on a random subset of their bits are compared.
    """
    packed = np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, HASH_BYTES)
    grids = np.unpackbits(packed, axis=1, count=HASH_GRID_SIZE**2)
    grids = grids.reshape(-1, HASH_GRID_SIZE, HASH_GRID_SIZE)
    is_odd = (np.arange(1, HASH_GRID_SIZE + 1) % 2).astype(np.uint8)  # a flip negates these
    variants = [
        (oriented ^ (is_odd * flip_x) ^ (is_odd[:, None] * flip_y)).reshape(-1, HASH_GRID_SIZE**2)
        for oriented in (grids, grids.transpose(0, 2, 1))
        for flip_x in (0, 1)
        for flip_y in (0, 1)
    ]
    bits = np.concatenate(variants)  # the first len(hashes) rows are the hashes themselves
    words = np.ascontiguousarray(np.packbits(bits, axis=1)).view(np.uint64)
    # Bands widen with the image count, so that buckets stay small.
    band_bits = max(HASH_BAND_BITS, len(hashes).bit_length() + 1)
    rng, pairs = np.random.default_rng(0), [np.zeros((0, 2), int)]
    for _ in range(HASH_BAND_COUNT):
        band = rng.choice(HASH_GRID_SIZE**2, band_bits, replace=False)
        candidates = find_equal_key_pairs(bits[:, band] @ (1 << np.arange(band_bits)))
        differences = words[candidates[:, 0]] ^ words[candidates[:, 1]]
        is_similar = np.bitwise_count(differences).sum(axis=1) <= MAX_HASH_DISTANCE
        pairs.append(candidates[is_similar] % len(hashes))
    return np.unique(np.concatenate(pairs), axis=0)


def group_identical_images(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Group samples by the bytes of their image files."""
    samples_by_size: dict[object, list[Sample]] = defaultdict(list)
    for sample in samples:
        is_whole_file = sample.chip is None and sample.path.is_file()
        samples_by_size[sample.path.stat().st_size if is_whole_file else sample.id].append(sample)
    groups: dict[object, list[Sample]] = defaultdict(list)
    for candidates in samples_by_size.values():
        for sample in candidates:
            groups[_digest_file(sample.path) if len(candidates) > 1 else sample.id].append(sample)
    return list(groups.values())


def _digest_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
