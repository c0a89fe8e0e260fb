import numpy as np
import pytest

from tfssd.structures import box_pairs
from tfssd.structures.boxes import compute_intersection


@pytest.mark.parametrize("group_count", [1, 30], ids=["k-d tree", "exhaustive"])
def test_pairs_equal_those_of_a_full_comparison(group_count, monkeypatch):
    monkeypatch.setattr(box_pairs, "MAX_PAIRS_PER_BATCH", 500)
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 300, (2, 400, 2))
    first, second = np.concatenate([corners, corners + 2 ** rng.uniform(0, 8, corners.shape)], -1)
    first_groups = rng.integers(group_count + 1, size=400)  # the last has no counterpart
    second_groups = rng.integers(group_count, size=400)
    is_same_group = first_groups[:, None] == second_groups
    expected = np.argwhere((compute_intersection(first[:, None], second) > 0) & is_same_group)
    pairs = box_pairs.find_intersecting_pairs(first, second, first_groups, second_groups)
    assert len(expected) > 100
    assert sorted(pairs.tolist()) == expected.tolist()
