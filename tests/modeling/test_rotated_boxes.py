from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import tfssd
from tests.rotated_helpers import make_rectangle, rectangles
from tfssd.modeling import rotated_boxes
from tfssd.modeling.transfer import replace_heads
from tfssd.structures.polygons import compute_geometry_iou, get_hulls


def flatten(corners):
    return corners.reshape(8).astype(np.float32)


@pytest.mark.parametrize("degrees", [0, 30, 44.9, 45.1, 90, 135, -170])
@pytest.mark.parametrize("width", [10, 40])
def test_offsets_can_express_every_rectangle(degrees, width):
    corners, angle = make_rectangle(50, 60, width, 10, degrees), np.radians(degrees)
    hull = get_hulls(corners[None]).astype(np.float32)
    log_hull, elongation = np.log(hull[0, 2:] - hull[0, :2]), np.log(width / 10) / 2
    offsets = [
        np.log(width * 10) / 2 - log_hull.mean(),
        elongation * np.cos(2 * angle) - (log_hull[0] - log_hull[1]) / 2,
        elongation * np.sin(2 * angle),
        np.cos(4 * angle) - 1,
        np.sin(4 * angle),
    ]
    decoded = np.reshape(rotated_boxes.decode_rotated_boxes(hull, np.float32([offsets])), (1, 4, 2))
    assert compute_geometry_iou(decoded, corners[None]) == pytest.approx(1, abs=1e-3)


@given(rectangles, rectangles)
def test_loss_terms_do_not_depend_on_the_corner_order(corners, prediction):
    def compute_terms(target):
        probiou = rotated_boxes.compute_probiou(flatten(prediction), flatten(target))
        return [probiou, *rotated_boxes.compute_orientations(flatten(target))]

    for reordered in (np.roll(corners, 1, axis=0), corners[::-1]):
        np.testing.assert_allclose(compute_terms(reordered), compute_terms(corners), atol=2e-3)


def test_probiou_matches_the_numerical_hellinger_distance():
    from scipy.stats import multivariate_normal

    first, second = make_rectangle(0, 0, 20, 6, 20), make_rectangle(3, 1, 16, 8, 50)
    grid = np.dstack(np.meshgrid(*[np.arange(-30, 30, 0.25)] * 2))
    # A uniform density has a third of its corners' covariance.
    densities = (
        multivariate_normal(c.mean(axis=0), np.cov(c.T, bias=True) / 3).pdf(grid)
        for c in (first, second)
    )
    expected = 1 - np.sqrt(1 - np.sqrt(np.multiply(*densities)).sum() * 0.25**2)
    actual = rotated_boxes.compute_probiou(flatten(first), flatten(second))
    assert float(actual) == pytest.approx(expected, abs=1e-4)


def test_heads_transfer_between_upright_and_rotated_models():
    upright = tfssd.build_model(["a", "b"], "fast", weights="random", width=0.125)
    rotated = replace_heads(upright, replace(upright.model_config, rotated=True), seed=1)
    restored = replace_heads(rotated, upright.model_config, seed=2)
    images = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype(np.float32)
    expected, outputs = upright(images), rotated(images)
    np.testing.assert_allclose(outputs["scores"], expected["scores"], atol=1e-6)
    np.testing.assert_allclose(outputs["offsets"][..., :4], expected["offsets"], atol=1e-5)
    np.testing.assert_allclose(restored(images)["boxes"], expected["boxes"], atol=1e-3)


def test_ssd_refuses_rotated_boxes():
    with pytest.raises(tfssd.UserError, match="upright boxes only"):
        tfssd.build_model(["a"], "ssd", rotated=True)
