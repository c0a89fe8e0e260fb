from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import build_voc_object, build_voc_xml, make_sample, write_file
from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import make_train_config
from tfssd.data import augmentation
from tfssd.data.augmentation import CropSource, Example
from tfssd.data.examples import TrainingExamples
from tfssd.data.loader import load_dataset
from tfssd.data.pipeline import build_training_pipeline
from tfssd.data.sample_cache import SampleCache
from tfssd.data.sampler import ExampleSampler


@given(st.integers(0, 10_000), st.floats(0.5, 2))
def test_boxes_follow_their_pixels(seed, zoom):
    image, box = np.zeros((150, 200, 3), np.uint8), np.array([120.0, 30, 170, 50])
    image[30:50, 120:170, 0] = 190
    transform = augmentation.sample_crop_transform(
        np.random.default_rng(seed), (200, 150), zoom, 128, box
    )
    source = CropSource(image, box[None], np.array([7]))
    crop = augmentation.augment_example([source], [transform], [np.eye(3)], [1], 128)
    rows, columns = np.nonzero(crop.image[..., 0].astype(int) - crop.image[..., 1] > 95)
    assert crop.labels.tolist() == [7]
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(crop.boxes[0], expected, atol=0.8)


@pytest.mark.parametrize("shape", ["ellipse", "triangle"])
@given(st.integers(0, 10_000))
def test_rotated_boxes_are_tight(shape, seed):
    image, box, outlines = np.zeros((200, 200, 3), np.uint8), np.array([70.0, 90, 131, 111]), None
    if shape == "ellipse":
        cv2.ellipse(image, (100, 100), (30, 10), 0, 0, 360, (190, 0, 0), -1)
    else:
        outlines = np.array([[[-1, -1], [1, -1], [-1, 1]]])
        cv2.fillPoly(image, [np.array([[70, 90], [130, 90], [70, 110]])], (190, 0, 0))
    rng, center = np.random.default_rng(seed), np.array([100.0, 100])
    transform = augmentation.add_random_rotation(rng, np.eye(3)[:2], 1, center)
    source = CropSource(image, box[None], np.array([0]), outlines)
    crop = augmentation.augment_example([source], [transform], [np.eye(3)], [1], 200)
    rows, columns = np.nonzero(crop.image[..., 0].astype(int) - crop.image[..., 1] > 60)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(crop.boxes[0], expected, atol=1.5)


def test_all_eight_symmetries_occur():
    rng = np.random.default_rng(0)
    transforms = {augmentation.sample_dihedral_transform(rng, 10).tobytes() for _ in range(100)}
    assert len(transforms) == 8


def test_color_shift_tints_gray_and_grayscale_removes_color():
    rng = np.random.default_rng(0)
    assert np.ptp(augmentation.sample_color_matrix(rng, 0, 0) @ [100, 100, 100]) < 1e-9
    assert np.ptp(augmentation.sample_color_matrix(rng, 0.3, 0) @ [100, 100, 100]) > 1
    assert np.ptp(augmentation.sample_color_matrix(rng, 0.3, 1) @ [200, 50, 0]) < 1e-9


def test_object_count_is_bounded():
    sizes = np.arange(1.0, 2001)
    boxes = np.column_stack([0 * sizes, 0 * sizes, sizes, sizes])
    example = augmentation.limit_objects(Example(None, boxes, np.arange(2000)))
    assert example.labels.tolist() == list(range(2000 - 1024, 2000))


def test_mosaic_boxes_cover_their_objects(tmp_path):
    pixels = np.full((300, 400, 3), 50, np.uint8)
    pixels[140:170, 180:220] = 250
    Image.fromarray(pixels).save(tmp_path / "a.png")
    write_file(tmp_path / "a.xml", build_voc_xml(build_voc_object(box=(180, 140, 220, 170))))
    config = make_train_config("fast", mosaic=1, balance=1, blur=1)
    examples = TrainingExamples(load_dataset(tmp_path).samples, config, ModelConfig(classes=("a",)))
    (image,), targets = examples.make_batch(range(1))
    is_inside, boxes = np.zeros(image.shape[:2], bool), targets["boxes"][targets["labels"] == 0]
    for left, top, right, bottom in boxes.round().astype(int):
        is_inside[top:bottom, left:right] = True
    assert len(boxes) == 4
    assert (is_inside != (image[..., 1] > 140)).sum() < 0.1 * is_inside.sum()


@pytest.mark.parametrize("mosaic", [0, 0.5])
def test_batch_depends_only_on_seed_and_step(scenes, mosaic):
    dataset, config = load_dataset(scenes), make_train_config("fast", mosaic=mosaic)

    def make_examples(**settings):
        model_config = ModelConfig(classes=dataset.classes)
        return TrainingExamples(dataset.samples, replace(config, **settings), model_config)

    images, targets = make_examples().make_batch(range(36, 40))
    uncached = make_examples(cache_gb=0)
    actual = next(build_training_pipeline(uncached, 4, first_step=9).as_numpy_iterator())
    np.testing.assert_equal(actual, (images, targets))
    share = build_training_pipeline(uncached, 4, first_step=8, worker_index=1, worker_count=2)
    np.testing.assert_array_equal(next(iter(share.skip(1)))[0], images[2:])
    assert (make_examples(seed=1).make_batch(range(36, 40))[0] != images).any()


@pytest.mark.parametrize(("balance_images", "expected"), [(False, 0.1), (True, 0.5)])
def test_share_of_crops_from_an_image_with_one_object(balance_images, expected):
    samples = [make_sample([(0, 0, 9, 9)] * count) for count in (9, 1)]
    config = make_train_config("fast", balance=1, mosaic=0, balance_images=balance_images)
    sampler = ExampleSampler(SampleCache(samples, ModelConfig(classes=("a",))), config)
    indices = [sampler.sample_plan(index).sample_indices for index in range(400)]
    assert np.mean(indices) == pytest.approx(expected, abs=0.07)
