from dataclasses import replace

import pytest

from tests.helpers import make_sample
from tfssd.config.presets import make_train_config
from tfssd.modeling.build import make_model_config
from tfssd.training.calibration import (
    calibrate_fine_tuning_rate,
    calibrate_for_few_objects,
    calibrate_model_config,
    calibrate_step_count,
)


def make_squares(*sizes, image_size=(600, 600)):
    return make_sample([(0, 0, size, size) for size in sizes], size=image_size)


def calibrate(samples, *arguments, **settings):
    config = make_train_config(*arguments, **settings)
    return calibrate_model_config(make_model_config(["a"], config), samples, config)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([40] * 10, 0.7),  # the small objects reach their target size
        ([24] * 10, 1),
        ([16] * 300, 1.25),
        ([16] * 10, 1),  # few objects are enlarged less
        ([8] * 10, 1.5),
        ([8] * 2 + [16] * 8, 1),
        ([40] * 5 + [480] * 5, 0.3),  # and long ones are shrunk more
        ([40] * 5 + [2240] * 5, 0.15),
        ([40] * 150 + [560] * 150, 0.4),  # the large ones must fit into a crop
        ([40] * 150 + [2240] * 150, 0.3),  # but not at the expense of the small ones
        ([2] * 10, 2),
    ],
)
def test_working_scale(sizes, expected):
    assert calibrate([make_squares(*sizes)], "fast", crop=224).scale == expected


@pytest.mark.parametrize(("size", "expected"), [(100, 0.7), (20, 1), (896, 0.25)])
def test_fine_tuning_keeps_the_trained_scale_if_the_objects_fit(size, expected):
    trained, config = calibrate([make_squares(40)], "fast"), make_train_config("fast", crop=224)
    assert calibrate_model_config(trained, [make_squares(size)], config).scale == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([0] * 10, 0.0002), ([0] * 500, 0.001), ([0] * 3000, 0.004), ([0, 1], 0.002), ([1], 0.004)],
)
def test_fine_tuning_rate_rises_with_the_objects_and_the_untrained_classes(labels, expected):
    samples = [make_sample([(0, 0, 9, 9)] * len(labels), labels)]
    assert calibrate_fine_tuning_rate(make_train_config(), samples, {0}).learning_rate == expected


@pytest.mark.parametrize(
    ("object_count", "settings", "expected"),
    [
        (100, {}, (4, 0.7, 1.8, 1000)),
        (100, {"batch_size": 8}, (8, 0.7, 1.8, 500)),
        (100, {"weights": "random"}, (8, 0.85, 1.2, 500)),
        (100, {"max_zoom": 1}, (4, 0.85, 1, 1000)),
        (100, {"preset": "gpu"}, (32, 0.7, 1.4, 500)),
        (201, {}, (8, 0.85, 1.2, 700)),
    ],
)
def test_few_objects_change_only_the_defaults(object_count, settings, expected):
    samples = [make_squares(*[40] * object_count)]
    config = calibrate_for_few_objects(make_train_config(**settings), samples, settings)
    config = calibrate_step_count(config, samples)
    assert (config.batch_size, config.min_zoom, config.max_zoom, config.steps) == expected


def test_explicit_scale_is_kept():
    assert calibrate([make_squares(40)], "fast", scale=1.5).scale == 1.5


def test_object_sizes_are_measured_at_the_median_resolution():
    samples = [
        replace(make_squares(40 / resolution), resolution=(resolution, resolution))
        for resolution in (0.5, 1, 2)
    ]
    model_config = calibrate(samples, "fast")
    assert (model_config.meters_per_pixel, model_config.object_sizes) == (1, (40, 40))


@pytest.mark.parametrize(("preset", "expected"), [("cpu", 18), ("paper", 30)])
def test_first_anchor_size(preset, expected):
    model_config = calibrate([make_squares(36)], "ssd", preset)
    assert (model_config.anchor_sizes[:2], model_config.scale) == ((expected, 60), 0.5)


@pytest.mark.parametrize(
    ("object_count", "expected"), [(5, 200), (100, 500), (2_000, 3_000), (50_000, 20_000)]
)
def test_step_count(object_count, expected):
    samples = [make_squares(*[40] * object_count)]
    assert calibrate_step_count(make_train_config(), samples).steps == expected
    assert calibrate_step_count(make_train_config(minutes=1), samples).steps is None
