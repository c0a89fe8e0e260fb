import numpy as np
import pytest

import tfssd
from tests.helpers import make_sample
from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import make_train_config
from tfssd.inference.runtimes.loader import open_keras_model
from tfssd.workflows.validation import select_validation_samples

MODEL_CONFIG = ModelConfig(classes=("a",))


def select_counts(sample_count, **settings):
    samples = [make_sample([(1, 1, 9, 9)], size=(1000, 1000)) for _ in range(sample_count)]
    selected = select_validation_samples(samples, make_train_config(**settings), MODEL_CONFIG)
    return tuple(map(len, selected))


def test_validation_stays_within_its_pixel_budget():
    assert select_counts(9, minutes=15) == (9, 9)
    assert select_counts(20, minutes=15) == (5, 20)
    assert select_counts(5000, minutes=15) == (3, 25)
    assert select_counts(5000, steps=1) == (1, 8)


@pytest.mark.slow
def test_one_trace_follows_weight_updates():
    model = tfssd.build_model(["a"], "fast", weights="random", width=0.25)
    runtime = open_keras_model(model, follows_updates=True)
    images = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)
    first_boxes, _ = runtime(images)
    model.set_weights([1.1 * weight for weight in model.get_weights()])
    xyxy, _ = runtime(images)
    np.testing.assert_allclose(xyxy, model(np.float32(images))["boxes"], 1e-4, 0.01)
    assert np.abs(xyxy - first_boxes).max() > 0.1
    assert runtime.function.experimental_get_tracing_count() == 1
