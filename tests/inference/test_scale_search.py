import gc
import math
import weakref
from itertools import islice

import numpy as np
import pytest

from tests.helpers import write_raster
from tests.inference.painted import RectangleFinder, assert_finds, paint, write_area
from tfssd.imaging.loader import open_image
from tfssd.imaging.source import ArrayImageSource, ImageSource
from tfssd.inference.detector import MAX_LOOKAHEAD_SOURCES, Detector


class SizeSensitiveRuntime(RectangleFinder):
    """Scores a square by the distance of its size from 32 pixels, in octaves.

    It also reports false positives, at a fixed number per network pixel.
    """

    def __init__(self, false_positive_score=0.0, **model_config):
        super().__init__(**model_config)
        self.false_positive_score = false_positive_score

    def __call__(self, images):
        (xyxy,), _ = super().__call__(images)
        sizes = (xyxy[:, 2:] - xyxy[:, :2]).max(axis=1)
        scores = 0.95 * np.exp(-0.35 * np.log2(sizes / 32) ** 2)
        xs, ys = (np.arange(200, length, 90) for length in images.shape[2:0:-1])
        corners = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
        xyxy = np.vstack([xyxy, np.hstack([corners - 20, corners])])
        scores = np.append(scores, np.full(len(corners), self.false_positive_score))
        return np.float32(xyxy[None]), np.float32(scores[None, :, None])

    def count_pixels(self):
        return sum(map(math.prod, self.shapes))


class PeriodicScene(ImageSource):
    """A million pixels per side, with a square of 16 pixels in each cell of 100."""

    name, width, height = "scene", 10**6, 10**6

    def read(self, window, size):
        x, y = (
            np.linspace(window[axis], window[axis + 2], size[axis], endpoint=False) % 100 < 16
            for axis in (0, 1)
        )
        return np.dstack([np.uint8(np.outer(y, x)) * 250] * 3)


def make_image(factor, size=(800, 600)):
    """Return six squares that suit the runtime at scale 1 / factor, and their boxes."""
    xyxy = [(x, y, x + 32, y + 32) for x in (100, 380, 660) for y in (120, 440)]
    xyxy = np.round(np.multiply(xyxy, factor)).astype(int)
    return paint([round(length * factor) for length in size], xyxy), xyxy


@pytest.mark.parametrize("factor", [0.25, 0.5, 1, 2, 4])
def test_single_image_is_searched_in_a_few_passes(factor):
    runtime, (image, xyxy) = SizeSensitiveRuntime(), make_image(factor)
    detector = Detector(runtime, scale="auto")
    assert_finds(detector(image), xyxy, pixels=factor)
    assert detector.explain_scale(image).startswith(f"scale {1 / factor:g}, chosen by a search")
    assert runtime.count_pixels() < 7 * 800 * 600


@pytest.mark.parametrize(("factor", "expected"), [(1, 2), (2, 1), (4, 0.5)])
def test_search_is_relative_to_the_profile_origin(factor, expected):
    detector = Detector(SizeSensitiveRuntime(profile_origin=-1), scale="auto")
    assert detector.get_scale(make_image(factor)[0]) == expected


@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_search_on_100_images_adds_under_a_fifth(factor):
    images = [make_image(factor)[0]] * 100
    runtime, fixed_runtime = SizeSensitiveRuntime(), SizeSensitiveRuntime()
    actual = list(Detector(runtime, scale="auto").detect_all(images))
    expected = Detector(fixed_runtime, scale=1 / factor)(images[0])
    assert [list(detections) for detections in actual] == [list(expected)] * 100
    assert runtime.count_pixels() < 1.2 * 100 * fixed_runtime.count_pixels()


@pytest.mark.parametrize("factor", [0.85, 1, 1.2])
def test_false_positives_and_small_size_differences_keep_scale_one(factor):
    detector = Detector(SizeSensitiveRuntime(false_positive_score=0.7), scale="auto")
    images = [make_image(factor)[0]] * 30
    next(detector.detect_all(images))
    assert detector.get_scale(images[0]) == 1


@pytest.mark.parametrize("container", [list, iter])
def test_objects_are_found_among_background_images(container):
    image, xyxy = make_image(0.5)
    images = [np.zeros_like(image)] * 98 + [image] * 2
    detector = Detector(SizeSensitiveRuntime(), scale="auto")
    assert_finds(list(detector.detect_all(container(images)))[-1], xyxy, pixels=1)
    assert detector.get_scale(image) == 2


def test_empty_input_is_reported_and_the_next_call_searches_again():
    detector, blank = Detector(SizeSensitiveRuntime(), scale="auto"), paint((800, 600), [])
    assert len(detector(blank)) == 0
    assert detector.explain_scale(blank).startswith("scale 1, since the search found nothing")
    detector(image := make_image(2)[0])
    assert detector.get_scale(image) == 0.5


def test_each_ground_resolution_has_its_own_scale(tmp_path):
    paths = []
    for index, (factor, resolution) in enumerate([(0.5, 1), (2, 0.25), (0.5, 1.02)]):
        pixels = make_image(factor)[0].transpose(2, 0, 1)
        transform = resolution, 0, 400_000, 0, -resolution, 3_285_000
        paths.append(write_raster(tmp_path / f"{index}.tif", pixels, transform))
    detector = Detector(SizeSensitiveRuntime(), scale="auto")
    scales = [detector.get_scale(image) for image, _ in detector.try_detect_all(paths)]
    assert scales == [2, 0.5, 2]


def test_work_on_a_huge_scene_is_bounded():
    runtime = SizeSensitiveRuntime()
    assert Detector(runtime, scale="auto").get_scale(PeriodicScene()) == 2
    assert runtime.count_pixels() < 40e6


def test_only_the_area_is_sampled(tmp_path):
    pixels = np.tile(make_image(2)[0], (2, 2, 1))
    pixels[:300, :400] = make_image(0.5)[0]
    path = write_raster(tmp_path / "scene.tif", pixels.transpose(2, 0, 1))
    area = write_area(tmp_path / "area.geojson", open_image(path), (0, 0, 400, 300))
    assert Detector(SizeSensitiveRuntime(), scale="auto", area=area).get_scale(path) == 2
    assert Detector(SizeSensitiveRuntime(), scale="auto").get_scale(path) == 0.5


def test_fixed_size_network_is_searched_on_its_input_size():
    runtime = SizeSensitiveRuntime(architecture="ssd", scale=0.5)
    assert Detector(runtime, scale="auto").get_scale(make_image(1)[0]) == 2
    assert set(runtime.shapes) == {(300, 300)}


def test_iterator_is_read_ahead_by_a_bounded_amount_and_released():
    references = []

    def generate_sources():
        for _ in range(1000):
            source = ArrayImageSource(make_image(0.25)[0])
            references.append(weakref.ref(source))
            yield source

    results = Detector(SizeSensitiveRuntime(), scale="auto").detect_all(generate_sources())
    assert len(list(islice(results, 20))) == 20
    gc.collect()
    assert len(references) == MAX_LOOKAHEAD_SOURCES
    assert all(reference() is None for reference in references[:15])
