import numpy as np
import pytest

from tests.helpers import make_detections
from tfssd.errors import UserError

DETECTIONS = make_detections(np.arange(12), [0.9, 0.8, 0.7], [1, 0, 1], ("harbor", "ship"))


def test_names_compare_elementwise():
    ships = DETECTIONS[DETECTIONS.names == "ship"]
    assert list(ships) == [("ship", 0.9, [0, 1, 2, 3]), ("ship", 0.7, [8, 9, 10, 11])]
    assert len(ships[ships.names == "harbor"].names) == 0


@pytest.mark.parametrize(
    ("index", "scores"),
    [([2, 0], [0.7, 0.9]), ([], []), ([False, True, False], [0.8]), (slice(1), [0.9])],
)
def test_valid_index_selects_rows(index, scores):
    assert DETECTIONS[index].scores.tolist() == scores


@pytest.mark.parametrize(
    "index", [0, np.int64(1), True, False, None, "ship", (0, 1), [[0]], [0.5], [True, False]]
)
def test_scalar_or_misshapen_index_is_rejected(index):
    with pytest.raises(IndexError, match="boolean mask of length 3"):
        DETECTIONS[index]


def test_geodataframe_needs_a_georeference():
    with pytest.raises(UserError, match="georeferenced"):
        DETECTIONS.to_geodataframe()
