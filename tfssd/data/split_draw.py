"""Assigning samples to splits by their keys, with corrections for small datasets."""

from bisect import bisect_left
from collections.abc import Collection, Sequence

import numpy as np

from tfssd.data.draw_keys import DrawKey
from tfssd.data.split_record import RECORDED_SPLITS, RecordMatch
from tfssd.structures.dataset import Sample
from tfssd.utils.types import Array

TRAIN, VAL, TEST, UNUSED = range(len(RECORDED_SPLITS))
FREE = -1
DRAWN_PRECEDENCE, JOINED_PRECEDENCE, RECORDED_PRECEDENCE = range(3)
HELD_OUT_FRACTION = 0.15  # for each of val and test
MIN_OBJECTS_FOR_VAL = 10
MIN_TRAIN_FRACTION = 0.55  # of the objects
MIN_TRAIN_FRACTION_WITHOUT_VAL = 0.66
MIN_BLOCK_FRACTION = 0.1  # of the objects, when part of a block fills an empty split
MIN_SAMPLES_TO_HOLD_OUT_CLASS = 7
MAX_MOVE_ATTEMPTS = 16


class SplitDraw:
    """Samples sorted by key: test is a prefix, val a suffix and train the rest.

    Of two samples that overlap and are in different splits, one is left unused. A sample's split
    differs from what its key selects only if a split would otherwise lack objects.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        keys: Sequence[DrawKey],
        overlap_pairs: Array,
        matches: Sequence[RecordMatch],
        held_out_splits: Collection[str],
    ) -> None:
        self._samples, self._pairs = samples, overlap_pairs
        self._object_counts = np.array([(~sample.difficult).sum() for sample in samples])
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        self._ranks, self._rank_count = np.array([ranks[key] for key in keys]), len(ranks)
        self._fixed, self._precedence = _fix_recorded_splits(matches, overlap_pairs)

        self._held_out = [code for code in (TEST, VAL) if RECORDED_SPLITS[code] in held_out_splits]
        self._min_train_fraction = MIN_TRAIN_FRACTION
        if self._object_counts.sum() < MIN_OBJECTS_FOR_VAL:
            self._held_out = [code for code in self._held_out if code != VAL]
            self._min_train_fraction = MIN_TRAIN_FRACTION_WITHOUT_VAL
        priorities = np.array([key.priority for key in ranks])
        is_in = {TEST: priorities < HELD_OUT_FRACTION, VAL: priorities >= 1 - HELD_OUT_FRACTION}
        self._sizes = {code: int(is_in[code].sum()) for code in self._held_out}  # in ranks

    def draw_splits(self) -> list[str]:
        """Return a name from `RECORDED_SPLITS` for each sample."""
        if not self._is_train_sufficient(self._sizes):
            for code in self._held_out:
                self._shrink_split(code)
        for code in self._held_out:
            if not self._count_objects(self._sizes)[code]:
                self._fill_split(code)
        self._spread_classes()
        return [RECORDED_SPLITS[code] for code in self._assign_codes(self._sizes)]

    def _assign_codes(self, sizes: dict[int, int]) -> Array:
        codes = np.where(self._ranks >= self._rank_count - sizes.get(VAL, 0), VAL, TRAIN)
        codes[self._ranks < sizes.get(TEST, 0)] = TEST
        codes = np.where(self._fixed == FREE, codes, self._fixed)
        precedence = self._precedence * UNUSED + codes
        first, second = self._pairs.T
        differs = (codes[first] != codes[second]) & (codes[second] != UNUSED)
        is_movable = self._precedence[first] < RECORDED_PRECEDENCE
        codes[first[differs & is_movable & (precedence[first] < precedence[second])]] = UNUSED
        return codes

    def _count_objects(self, sizes: dict[int, int]) -> Array:
        return np.bincount(self._assign_codes(sizes), self._object_counts, UNUSED + 1)[:UNUSED]

    def _is_train_sufficient(self, sizes: dict[int, int]) -> bool:
        counts = self._count_objects(sizes)
        return bool(counts[TRAIN] >= self._min_train_fraction * counts.sum())

    def _shrink_split(self, code: int) -> None:
        max_fraction = (1 - self._min_train_fraction) / len(self._held_out)

        def is_too_large(size: int) -> bool:
            counts = self._count_objects({code: size})
            return bool(counts[code] > max_fraction * counts.sum())

        size = bisect_left(range(self._sizes[code] + 1), True, key=is_too_large)
        self._sizes[code] = max(size - 1, 0)

    def _fill_split(self, code: int) -> None:
        target = max(1, MIN_BLOCK_FRACTION * self._object_counts.sum()) if self._pairs.size else 1
        free_size = self._rank_count - sum(self._sizes.values()) + self._sizes[code]
        size = bisect_left(
            range(free_size), target, key=lambda size: self._count_objects({code: size})[code]
        )
        sizes = self._sizes | {code: size}
        if self._is_train_sufficient(sizes) and self._count_objects(sizes)[code]:
            self._sizes = sizes
        else:
            self._move_one(np.flatnonzero(self._object_counts), code)

    def _spread_classes(self) -> None:
        """Put each class in train and, if enough samples have it, in the held-out splits too."""
        indices_by_label: dict[int, list[int]] = {}
        for index, sample in enumerate(self._samples):
            for label in set(sample.labels[~sample.difficult].tolist()):
                indices_by_label.setdefault(label, []).append(index)
        if 2 * len(indices_by_label) > np.count_nonzero(self._object_counts):
            return  # nearly every sample has a class of its own, so none could be held out
        codes = self._assign_codes(self._sizes)
        for _, indices in sorted(indices_by_label.items()):
            is_common = len(set(self._ranks[indices])) >= MIN_SAMPLES_TO_HOLD_OUT_CLASS
            for code in (TRAIN, *self._held_out) if is_common else (TRAIN,):
                if code not in codes[indices]:
                    self._move_one(np.array(indices), code)
                    codes = self._assign_codes(self._sizes)

    def _move_one(self, candidates: Array, code: int) -> None:
        """Fix one candidate in split `code`, if that empties no split and leaves train enough."""
        codes, was_filled = self._assign_codes(self._sizes), self._count_objects(self._sizes) > 0
        candidates = candidates[self._fixed[candidates] == FREE]
        if code != TRAIN:
            candidates = candidates[codes[candidates] == TRAIN]
        ranks = np.unique(self._ranks[candidates])
        original = self._fixed
        for rank in (ranks[::-1] if code == VAL else ranks)[:MAX_MOVE_ATTEMPTS]:
            self._fixed = np.where((self._ranks == rank) & (original == FREE), code, original)
            is_filled = self._count_objects(self._sizes) > 0
            if (is_filled >= was_filled).all() and self._is_train_sufficient(self._sizes):
                return
        self._fixed = original


def _fix_recorded_splits(matches: Sequence[RecordMatch], pairs: Array) -> tuple[Array, Array]:
    """Return each sample's split code or FREE, and its precedence over samples that overlap it.

    A recorded sample keeps its split. A new one joins the only recorded split that it overlaps.
    """
    fixed = np.array([min(map(RECORDED_SPLITS.index, m.identical), default=FREE) for m in matches])
    precedence = np.where(fixed == FREE, DRAWN_PRECEDENCE, RECORDED_PRECEDENCE)
    overlapped = [set(map(RECORDED_SPLITS.index, match.overlapping)) for match in matches]
    for index, other in pairs[fixed[pairs[:, 1]] != FREE].tolist():
        overlapped[index].add(fixed[other])
    for index in np.flatnonzero(fixed == FREE):
        if codes := overlapped[index] - {UNUSED}:
            fixed[index] = codes.pop() if len(codes) == 1 else UNUSED
            precedence[index] = JOINED_PRECEDENCE
    return fixed, precedence
