import numpy as np
import pytest
import shapely
from hypothesis import given, settings

from tests.rotated_helpers import make_rectangle, rectangles
from tfssd.structures import polygons


def compute_shapely_iou(first, second):
    # Snapping to a grid keeps GEOS robust for edges that nearly coincide.
    shapes = shapely.polygons([first, second])
    intersection = shapely.intersection(*shapes, grid_size=1e-7).area
    return intersection / (shapely.area(shapes).sum() - intersection)


@settings(max_examples=300)
@given(rectangles, rectangles)
def test_iou_matches_shapely(first, second):
    first, second = first + 20_000, second[::-1] + 20_000
    (actual,) = polygons.compute_geometry_iou(first[None], second[None])
    assert actual == pytest.approx(compute_shapely_iou(first, second), abs=1e-4)


@settings(max_examples=100)
@given(rectangles, rectangles)
def test_saved_model_iou_matches_shapely(first, second):
    from tfssd.export.rotated_nms import compute_polygon_iou

    first, second = first.astype(np.float32).astype(float), second.astype(np.float32).astype(float)
    (actual,) = compute_polygon_iou(first, second[None]).numpy()
    assert actual == pytest.approx(compute_shapely_iou(first, second), abs=1e-4)


def test_fitted_rectangle_has_shapelys_area():
    points = np.random.default_rng(0).normal(5000, 20, (30, 2)) @ [[1, 0.8], [0.5, 1]]
    expected = shapely.minimum_rotated_rectangle(shapely.multipoints(points)).area
    assert shapely.Polygon(polygons.fit_rectangle(points)).area == pytest.approx(expected, 1e-4)


def test_clipping_shortens_a_polygon_along_its_axis():
    inputs = [make_rectangle(x, x, 40, 2, 45) for x in (0, 50, 200)]
    clipped, areas = polygons.clip_polygons(np.array(inputs), 100)
    assert areas == pytest.approx([39, 80, 0], abs=1e-3)
    expected = make_rectangle(50**0.5, 50**0.5, 20, 2, 45), inputs[1]
    assert polygons.compute_geometry_iou(clipped[:2], np.array(expected)) == pytest.approx(1, 1e-3)
