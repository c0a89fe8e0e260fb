import numpy as np
import pytest

from tests.helpers import UTM, write_image, write_raster
from tests.imaging.rasters import RAMP, run_gdal, run_gdaltransform
from tfssd.imaging.loader import open_image

PIXELS = np.array([(0, 0), (13.5, 47), (80, 60)])


def add_control_points(tmp_path, points, crs):
    options = [value for point in points for value in ("-gcp", *point)]
    image = write_image(tmp_path / "a.png")
    run_gdal("gdal_translate", "-a_srs", crs, *options, image, tmp_path / "a.tif")
    return tmp_path / "a.tif"


def test_resolution_is_in_meters_for_geographic_crs(tmp_path):
    transform = 1e-5, 0, 10, 0, -1e-5, 60
    path = write_raster(tmp_path / "a.tif", np.uint8(RAMP), transform, "EPSG:4326")
    assert open_image(path).resolution == pytest.approx((0.558, 1.114), abs=1e-3)


@pytest.mark.parametrize("grid_size", [2, 4])
def test_control_points_agree_with_gdaltransform(tmp_path, grid_size):
    points = [
        (x, y, 5e5 + 2 * x + 0.3 * y + x * x / 400, 3e6 - 2 * y + x * y / 500)
        for x in np.linspace(0, 80, grid_size)
        for y in np.linspace(0, 60, grid_size)
    ]
    path = add_control_points(tmp_path, points, UTM)
    georeference, expected = open_image(path).georeference, run_gdaltransform(path, PIXELS)
    np.testing.assert_allclose(georeference.to_map(PIXELS), expected, rtol=0, atol=1e-3)
    np.testing.assert_allclose(georeference.to_pixels(expected, UTM), PIXELS, atol=0.01)


def test_control_points_across_antimeridian(tmp_path):
    points = [(0, 0, 179.996, 0), (80, 0, -179.996, 0), (0, 60, 179.996, -0.006)]
    source = open_image(add_control_points(tmp_path, points, "EPSG:4326"))
    assert source.resolution == pytest.approx((11.13, 11.06), abs=0.01)


def test_collinear_control_points_give_no_georeference(tmp_path):
    points = [(x, x, 5e5 + x, 3e6 - x) for x in (0, 10, 20)]
    assert open_image(add_control_points(tmp_path, points, UTM)).georeference is None
