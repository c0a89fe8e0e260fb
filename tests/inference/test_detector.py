import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import write_raster
from tests.inference.painted import RectangleFinder, assert_finds, paint, write_area
from tfssd.errors import UserError
from tfssd.imaging.loader import open_image
from tfssd.inference.detector import Detector
from tfssd.structures import boxes


def sample_disjoint_boxes(seed, size, max_size):
    rng, xyxy = np.random.default_rng(seed), np.zeros((0, 4), int)
    for _ in range(400):
        sizes = np.exp(rng.uniform(np.log(12), np.log(max_size), 2)).astype(int)
        corner = rng.integers(0, size - sizes)
        box = np.concatenate([corner, corner + sizes])
        if not boxes.compute_intersection(xyxy, box + np.array([-4, -4, 4, 4])).any():
            xyxy = np.vstack([xyxy, box])
    return xyxy


@pytest.mark.parametrize(
    ("model_config", "size", "max_size"),
    [
        ({"scale": 1.0}, (3300, 1700), 900),
        ({"architecture": "ssd", "largest_image": 300}, (900, 700), 200),
    ],
)
@given(seed=st.integers(0, 1000))
def test_tiling_detects_each_object_once_and_untruncated(model_config, size, max_size, seed):
    xyxy = sample_disjoint_boxes(seed, np.array(size), max_size)
    assert_finds(Detector(RectangleFinder(**model_config))(paint(size, xyxy)), xyxy)


def test_dense_objects_are_not_merged_across_tiles():
    xyxy = [(x, y, x + 20, y + 20) for x in range(0, 3980, 26) for y in range(0, 400, 26)]
    assert_finds(Detector(RectangleFinder(scale=0.5))(paint((4000, 420), xyxy)), xyxy, 1.5)


def test_fixed_size_network_resizes_small_images_and_tiles_large_ones():
    runtime = RectangleFinder(architecture="ssd", scale=0.4, max_image_size=1000)
    assert_finds(Detector(runtime)(paint((900, 600), [(90, 60, 180, 120)])), [(90, 60, 180, 120)])
    assert len(runtime.shapes) == 1
    assert_finds(
        Detector(runtime)(paint((5000, 100), [(4000, 40, 4012, 52)])), [(4000, 40, 4012, 52)], 3
    )
    assert set(runtime.shapes) == {(300, 300)}


def test_raster_is_resampled_to_the_model_resolution(tmp_path):
    pixels = paint((640, 320), [(100, 100, 140, 120)]).transpose(2, 0, 1)
    path = write_raster(tmp_path / "a.tif", pixels, (1e-5, 0, 10, 0, -1e-5, 60), "EPSG:4326")
    runtime = RectangleFinder(meters_per_pixel=0.559)
    assert_finds(Detector(runtime)(path), [(100, 100, 140, 120)], 1)
    Detector(runtime, scale=0.5)(path)
    assert runtime.shapes == [(640, 640), (160, 320)]
    with pytest.raises(UserError, match="--scale"):
        Detector(RectangleFinder(meters_per_pixel=0.001))(path)


def test_tiles_on_nodata_or_outside_the_area_are_skipped(tmp_path):
    xyxy = [(100, 10, 130, 40), (900, 10, 930, 40), (2000, 10, 2030, 40)]
    pixels = paint((6000, 64), xyxy).transpose(2, 0, 1).copy()
    pixels[:, :, 2200:] = 0
    path, runtime = write_raster(tmp_path / "a.tif", pixels, nodata=0), RectangleFinder()
    assert_finds(Detector(runtime)(path), xyxy)
    assert len(runtime.shapes) == 2
    area = write_area(tmp_path / "area.geojson", open_image(path), (0, 0, 500, 64))
    assert_finds(Detector(runtime, area=area)(path), xyxy[:1])
    assert len(runtime.shapes) == 3


@pytest.mark.parametrize("array", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8)])
def test_invalid_array_is_rejected(array):
    with pytest.raises(UserError, match="uint8"):
        Detector(RectangleFinder())(array)


@pytest.mark.parametrize("scale", [0, 17, float("nan"), "2", "automatic"])
def test_invalid_scale_is_rejected(scale):
    with pytest.raises(UserError, match=f"not {scale!r}"):
        Detector(RectangleFinder(), scale=scale)


@pytest.mark.parametrize("scale", [None, "auto"])
def test_unreadable_source_keeps_its_index_among_the_results(tmp_path, scale):
    image = paint((64, 64), [(10, 10, 30, 30)])
    sources = iter([image, tmp_path / "missing.png", image])
    outcomes = Detector(RectangleFinder(), scale=scale).try_detect_all(sources)
    assert [isinstance(result, UserError) for _, result in outcomes] == [False, True, False]


def test_geodataframe_is_in_the_raster_crs(tmp_path):
    path = write_raster(tmp_path / "a.tif", paint((64, 64), [(10, 20, 30, 60)]).transpose(2, 0, 1))
    detections = Detector(RectangleFinder())(path)
    frame = detections[detections.names == "a"].to_geodataframe()
    assert frame.crs.to_epsg() == 32617
    assert frame[["label", "score"]].values.tolist() == [["a", pytest.approx(0.9)]]
    assert frame.total_bounds.tolist() == [400_005, 3_284_970, 400_015, 3_284_990]
    assert detections[:0].to_geodataframe().shape == (0, 3)
