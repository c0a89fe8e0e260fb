import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from tests.helpers import UTM, write_file, write_image, write_raster
from tests.imaging.rasters import RAMP, make_ground, run_gdal
from tfssd.errors import UserError
from tfssd.imaging import gdal_dataset, row_cache
from tfssd.imaging.loader import open_image

WORLD_FILE = "2\n0\n0\n-2\n500001\n2999999\n"  # refers to the center of the first pixel


def write_sidecars(path, suffix):
    write_file(path.with_suffix(suffix), WORLD_FILE)
    write_file(path.with_suffix(".prj"), rasterio.CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))


def get_origin(path):
    return open_image(path).georeference.to_map(np.zeros(2), UTM).tolist()


@pytest.mark.parametrize("values", [(RAMP * 9 + 300).astype(np.uint16), np.float32(RAMP / 900 - 1)])
def test_windows_share_one_stretch(tmp_path, values):
    source = open_image(write_raster(tmp_path / "a.tif", values))
    overview = source.read_overview(200)
    np.testing.assert_allclose(overview[0, :, 1], np.linspace(0, 255, 200), atol=2)
    np.testing.assert_array_equal(source.read((150, 0, 200, 50), (50, 50)), overview[:50, 150:])


def test_16_bit_png_is_stretched(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([RAMP[0].astype(np.uint16)] * 3))
    assert open_image(tmp_path / "a.png").read_overview(200)[0, -1].tolist() == [255] * 3


def test_nodata_nan_and_alpha_are_invalid(tmp_path):
    is_empty = RAMP < 50
    rgba = np.uint8(np.concatenate([RAMP] * 3 + [~is_empty * 255]))
    for path in (
        write_raster(tmp_path / "nan.tif", np.float32(np.where(is_empty, np.nan, RAMP))),
        write_raster(tmp_path / "nodata.tif", np.int16(np.where(is_empty, -99, RAMP)), nodata=-99),
        write_raster(tmp_path / "alpha.tif", rgba, photometric="RGB", alpha="YES"),
    ):
        source = open_image(path)
        np.testing.assert_array_equal(source.read_mask(source.window, (200, 100)), ~is_empty[0])
        pixels = source.read_overview(200)
        assert not pixels[:, :50].any() and 100 < pixels[0, 125, 0] < 150


@pytest.mark.parametrize("water_width", [0, 150, 192])
def test_infrared_tagged_as_alpha_is_data(tmp_path, water_width):
    bands = np.uint8(np.concatenate([make_ground(), make_ground(1)[:1]]) / 8)
    bands[3, :, :water_width] = 0
    write_raster(tmp_path / "a.tif", bands, photometric="RGB", alpha="YES")
    Image.fromarray(bands.transpose(1, 2, 0)).save(tmp_path / "a.png")
    for source in (open_image(tmp_path / "a.tif"), open_image(tmp_path / "a.png")):
        np.testing.assert_array_equal(source.read_overview(192), bands[:3].transpose(1, 2, 0))
        assert source.read_mask(source.window, (192, 192)) is None


def test_multispectral_raster_requires_bands(tmp_path):
    values = np.uint8(np.ones((5, 9, 9)) * np.arange(1, 6)[:, None, None])
    path = write_raster(tmp_path / "a.tif", values)
    with pytest.raises(UserError, match="--bands"):
        open_image(path).read_overview(9)
    assert open_image(path, (5, 3, 2)).read_overview(9)[0, 0].tolist() == [5, 3, 2]


def test_raster_over_pixel_limit_is_refused(tmp_path):
    vrt = '<VRTDataset rasterXSize="2000000" rasterYSize="2000000"><VRTRasterBand/></VRTDataset>'
    with pytest.raises(UserError, match="cut it into parts"):
        open_image(write_file(tmp_path / "a.vrt", vrt))


@pytest.mark.parametrize(
    ("name", "suffix"), [("a.jpg", ".jgw"), ("a.png", ".wld"), ("a.tif", ".tfw")]
)
def test_world_file_with_prj(tmp_path, name, suffix):
    path = write_image(tmp_path / name)
    write_sidecars(path, suffix)
    assert get_origin(path) == pytest.approx([500_000, 3_000_000], abs=1e-3)
    assert open_image(path).resolution == pytest.approx((2, 2), abs=0.01)
    write_file(path.with_suffix(".prj"), "not a CRS")
    assert open_image(path).georeference is None


def test_sidecars_preserve_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6  # the stored top left corner is the upright top right corner
    path = write_image(tmp_path / "a.jpg", (80, 60), exif=exif)
    expected = open_image(path).read_overview(80)
    run_gdal("gdalinfo", "-stats", path)
    assert (tmp_path / "a.jpg.aux.xml").exists()
    np.testing.assert_array_equal(open_image(path).read_overview(80), expected)
    write_sidecars(path, ".jgw")
    source = open_image(path)
    np.testing.assert_array_equal(source.read_overview(80), expected)
    assert source.georeference.to_map(np.array([60, 0])).tolist() == [500_000, 3_000_000]


@pytest.mark.parametrize("sidecar_owner", ["link", "target"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_symlink_uses_sidecars_of_link_or_target(tmp_path, suffix, sidecar_owner):
    paths = {"target": write_image(tmp_path / f"store/1{suffix}"), "link": tmp_path / f"a{suffix}"}
    paths["link"].symlink_to(paths["target"])
    write_sidecars(paths[sidecar_owner], ".wld")
    assert get_origin(paths["link"]) == pytest.approx([500_000, 3_000_000], abs=1e-3)


def test_non_utf8_raster_name_with_sidecars(tmp_path):
    path = write_image(tmp_path / "a.tif").rename(tmp_path / os.fsdecode(b"h\xf6he.tif"))
    write_sidecars(path, ".tfw")
    assert get_origin(path) == pytest.approx([500_000, 3_000_000], abs=1e-3)


@pytest.mark.parametrize("path_type", [str, Path])
@pytest.mark.parametrize("is_absolute", [True, False])
def test_virtual_path(tmp_path, monkeypatch, path_type, is_absolute):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(write_raster(Path("a.tif"), np.uint8(RAMP)))
    archive_path = tmp_path / "a.zip" if is_absolute else "a.zip"
    source = open_image(path_type(f"/vsizip/{archive_path}/a.tif"))
    np.testing.assert_array_equal(source.read_overview(200)[..., 0], RAMP[0])


def count_bytes_read():
    if not Path("/proc/self/io").exists():
        pytest.skip("the kernel does not report I/O counters")
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("through_vrt", [False, True])
def test_wide_striped_raster_is_decoded_once(tmp_path, monkeypatch, through_vrt):
    # Both limits are scaled down with the raster: one row of tiles exceeds GDAL's cache.
    monkeypatch.setattr(gdal_dataset, "GDAL_CACHE_BYTES", 1 << 20)
    monkeypatch.setattr(row_cache, "MAX_CACHE_BYTES", 16 << 20)
    values = np.random.default_rng(0).integers(0, 255, (1, 600, 10_000), np.uint8)
    path = write_raster(tmp_path / "a.tif", values, compress="zstd", nodata=0)
    file_size = path.stat().st_size
    if through_vrt:
        run_gdal("gdalbuildvrt", tmp_path / "a.vrt", path)
    source = open_image(tmp_path / "a.vrt" if through_vrt else path)

    def check_tile(window):
        left, top, right, bottom = window
        expected = values[0, top:bottom, left:right]
        np.testing.assert_array_equal(source.read_mask(window, (1000, 150)), expected != 0)
        np.testing.assert_array_equal(source.read(window, (1000, 150))[..., 1], expected)

    windows = [(x, y, x + 1000, y + 150) for y in range(0, 450, 140) for x in range(0, 9001, 900)]
    initial_count = count_bytes_read()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check_tile, windows))
    assert 0.9 < (count_bytes_read() - initial_count) / file_size < 1.5
    assert len(source._row_cache._chunks) <= 6  # of the 9 that were decoded


def test_real_rasters(shared):
    paths = list((shared / "geotiff").glob("*.tif"))
    assert paths
    for path in paths:
        pixels = open_image(path).read_overview(256)
        assert pixels.shape[2] == 3 and pixels.any() == (path.name != "all-nodata.tif")


def test_pil_image_is_read_like_its_file(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    path = write_image(tmp_path / "a.jpg", exif=exif)
    with Image.open(path) as image:
        actual = open_image(image).read_overview(100)
    np.testing.assert_array_equal(actual, open_image(path).read_overview(100))
    assert actual.shape == (80, 60, 3)


def test_open_rasterio_dataset_is_read_like_its_file(tmp_path):
    bands = np.random.default_rng(0).integers(300, 1500, (3, 40, 50), np.uint16)
    expected = open_image(path := write_raster(tmp_path / "a.tif", bands))
    with rasterio.open(path) as dataset:
        actual = open_image(dataset)
        np.testing.assert_array_equal(actual.read_overview(50), expected.read_overview(50))
    assert actual.resolution == expected.resolution
    with pytest.raises(UserError, match="is closed"):
        open_image(dataset)
