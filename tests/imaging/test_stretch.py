import numpy as np
import pytest
from PIL import Image

from tests.helpers import write_file, write_image, write_raster
from tests.imaging.rasters import make_ground, make_sea
from tfssd.imaging.loader import open_image
from tfssd.imaging.stretch import ValueSample
from tfssd.imaging.value_range import estimate_value_range


def compute_percentiles(values):
    return tuple(np.percentile(values, (0.5, 99.5)).tolist())


def assert_range_close(actual, expected, tolerance=0.05):
    np.testing.assert_allclose(actual, expected, atol=tolerance * (expected[1] - expected[0]))


def read_pixels(path, value_range=None):
    return open_image(path, value_range=value_range).read_overview(192)


def test_clean_images_keep_percentile_stretch():
    coast, ships, saturated_ships = make_sea(), make_sea(), make_sea()
    coast[..., :40] = 1.5 * make_ground()[..., :40]
    wide_coast = np.concatenate([make_sea() + np.linspace(0, 60, 192), make_ground()], axis=1)
    for top in range(10, 180, 40):
        ships[:, top : top + 6, 50:80] = np.random.default_rng(top).normal(4000, 200, (6, 30))
        saturated_ships[:, top : top + 6, 50:80] = 65535
    speckle = np.float32(np.random.default_rng(0).exponential(0.01, (1, 192, 192)))
    speckle[:, 50:70, 50:70] = 1
    for values in (make_ground(), make_sea(), coast, wide_coast, ships, saturated_ships, speckle):
        assert ValueSample(values).value_range == pytest.approx(compute_percentiles(values))


@pytest.mark.parametrize("row_count", [2, 20, 110])
def test_cloud_does_not_change_stretch(row_count):
    values = make_ground()
    expected = compute_percentiles(values[:, row_count:])
    values[:, :row_count] = np.random.default_rng(0).uniform(7000, 9000, (row_count, 192))
    assert_range_close(ValueSample(values).value_range, expected)


def test_large_image_keeps_exact_percentiles_and_ignores_cloud():
    values = make_ground(size=1100)
    expected = compute_percentiles(values)
    assert ValueSample(values).value_range == expected
    values[:, :15] = 9000 + values[:, :15]
    assert_range_close(ValueSample(values).value_range, expected)


def test_cloud_over_fine_texture_does_not_change_stretch():
    values = np.float32(np.random.default_rng(0).uniform(300, 1500, (3, 192, 192)))
    values[:, 50:70, 50:70] = 9000
    assert_range_close(ValueSample(values).value_range, (300, 1500))


def test_translucent_cloud_edge_barely_changes_stretch():
    ground = make_ground()
    opacity = np.clip((45 - np.hypot(*(np.indices((192, 192)) - 60))) / 15, 0, 1)
    values = np.float32(ground * (1 - opacity) + 9000 * opacity)
    assert_range_close(ValueSample(values).value_range, compute_percentiles(ground), 0.25)


@pytest.mark.parametrize("column_count", [2, 160])
@pytest.mark.parametrize("fill_value", [0, -9999, 4095, 65535, -3.4e38, 3.4e38])
def test_undeclared_fill_does_not_change_stretch(tmp_path, fill_value, column_count):
    values = make_ground()
    expected = compute_percentiles(values[..., column_count:])
    values[..., :column_count] = fill_value
    assert_range_close(open_image(write_raster(tmp_path / "a.tif", values)).value_range, expected)


@pytest.mark.parametrize("make_values", [make_ground, make_sea])
def test_hot_pixels_do_not_change_stretch(make_values):
    values, rng = make_values(), np.random.default_rng(1)
    expected = compute_percentiles(values)
    is_hot = rng.random(values.shape) < 0.01
    values[is_hot] = rng.uniform(30_000, 60_000, is_hot.sum())
    assert_range_close(ValueSample(values).value_range, expected, 0.1)


def test_nodata_in_one_band_is_excluded(tmp_path):
    values = np.uint16(make_ground())
    expected = compute_percentiles(values)
    values[1, :, :30] = 2100  # too close to the data to pass for undeclared fill
    values[0, 0, 0] = 2200
    source = open_image(write_raster(tmp_path / "a.tif", values, nodata=2100))
    assert_range_close(source.value_range, expected)
    assert source.read_mask(source.window, (192, 192)).all()


def test_real_images_keep_their_stretch_under_cloud(shared):
    paths = sorted((shared / "nwpu-vhr10/positive image set").glob("*.jpg"))[::50]
    assert len(paths) > 10
    for path in paths:
        values = 200 + 12 * np.float32(Image.open(path).convert("RGB")).transpose(2, 0, 1)
        values = values[:, ::2, ::2]
        assert_range_close(ValueSample(values).value_range, compute_percentiles(values))
        values[:, :8] = np.random.default_rng(0).uniform(11_000, 14_000, values[0, :8].shape)
        assert_range_close(ValueSample(values).value_range, compute_percentiles(values[:, 8:]), 0.1)


@pytest.fixture
def chips(tmp_path):
    arrays = [make_sea(), make_sea(1), *map(make_ground, range(4))]
    return [
        write_raster(tmp_path / f"{index}.tif", np.uint16(values))
        for index, values in enumerate(arrays)
    ]


def test_chips_get_stretch_of_their_mosaic(chips, tmp_path):
    expected = compute_percentiles([make_sea(), make_sea(1), *map(make_ground, range(4))])
    broken = write_file(tmp_path / "broken.tif", "text")
    value_range = estimate_value_range([*chips, broken, write_image(tmp_path / "a.jpg")])
    assert_range_close(value_range, expected, 0.01)
    assert {open_image(path, value_range=value_range).value_range for path in chips} == {
        value_range
    }
    assert read_pixels(chips[0], value_range).max() < 20


def test_featureless_image_fits_unless_it_is_varied_and_clipped():
    noise = np.float32(np.random.default_rng(0).random((3, 64, 64)))
    assert ValueSample(20 + 100 * noise).fits((300, 1500))  # water
    assert ValueSample(8000 + 2000 * noise).fits((300, 1500))  # cloud
    assert not ValueSample(2000 + 8000 * noise).fits((300, 1500))


def test_8_bit_data_have_no_value_range(tmp_path):
    values = np.uint8(make_ground() / 20)
    paths = [write_raster(tmp_path / "a.tif", values), write_image(tmp_path / "a.jpg")]
    assert estimate_value_range(paths) is None
    np.testing.assert_array_equal(read_pixels(paths[0], (0, 50)), values.transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("gain", "dtype"), [(16, np.uint16), (1 / 10, np.uint16), (1e-4, np.float32)]
)
def test_other_sensor_gets_own_stretch(chips, tmp_path, gain, dtype):
    other_paths = [
        write_raster(tmp_path / f"other{seed}.tif", dtype(make_ground(seed) * gain))
        for seed in range(2)
    ]
    stored_range = estimate_value_range(chips)
    assert_range_close(estimate_value_range(chips + other_paths), stored_range)
    np.testing.assert_array_equal(
        read_pixels(other_paths[0], stored_range), read_pixels(other_paths[0])
    )
    assert estimate_value_range(other_paths, None, stored_range) == estimate_value_range(
        other_paths
    )
    assert estimate_value_range(chips[:3], None, stored_range) == stored_range
