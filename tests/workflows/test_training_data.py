from dataclasses import replace

import numpy as np
import pytest

from tests.data.scene_builders import make_dataset, make_texture, write_photo, write_photos
from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import make_train_config
from tfssd.data.chips import open_sample
from tfssd.errors import UserError
from tfssd.workflows.training_data import prepare_training_data


def test_crowd_region_is_neither_object_nor_background(tmp_path):
    sample = write_photo(tmp_path / "a.png", make_texture(64, 64), [(0, 0, 40, 40), (8, 8, 16, 16)])
    is_crowd = np.array([True, False])
    samples = [replace(sample, crowd=is_crowd, difficult=is_crowd), *write_photos(tmp_path, [1])]
    dataset = make_dataset(samples, splits={"train": ["a.png"], "val": ["1.png"]})
    (trained,) = prepare_training_data(dataset, make_train_config()).train_samples
    assert trained.boxes.tolist() == [[8, 8, 16, 16]]
    expected = np.ones((64, 64), bool)
    expected[:40, :40], expected[8:16, 8:16] = False, True
    np.testing.assert_array_equal(open_sample(trained).read_overview(64)[..., 0] > 0, expected)


def test_fine_tuning_inherits_the_record_and_maps_classes(tmp_path):
    samples = write_photos(tmp_path, range(10))
    first = prepare_training_data(make_dataset(samples[:5]), make_train_config())
    assert (len(first.train_samples), first.val_samples) == (4, [])
    init_config = ModelConfig(classes=("airplane",), split_record=first.split_record)
    dataset = make_dataset(samples[5:], ("aircraft",))
    config = make_train_config(class_map={"aircraft": "airplane"}, classes=("aircraft",))
    second = prepare_training_data(dataset, config, init_config=init_config)
    assert second.dataset.classes == ("airplane",)
    assert set(first.split_record["train"]) < set(second.split_record["train"])

    config = make_train_config(class_map={"aircraft": "plane"})
    with pytest.raises(UserError, match="no class 'plane'"):
        prepare_training_data(dataset, config, init_config=init_config)
