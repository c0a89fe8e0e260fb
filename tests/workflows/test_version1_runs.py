"""The expected splits and fingerprints are those that release f363e74 stores for these files."""

import hashlib
import json

import pytest

from tests.data.scene_builders import make_grid_boxes, make_texture, write_photo
from tests.helpers import build_voc_object, build_voc_xml, write_file
from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import make_train_config
from tfssd.data.loader import load_dataset
from tfssd.data.splits import samples_in, with_splits
from tfssd.data.version1_splits import draw_version1_splits
from tfssd.storage.run_directory import RunDirectory
from tfssd.workflows.model_splits import get_split_record, get_version1_splits
from tfssd.workflows.training_data import prepare_training_data


def write_voc_dataset(directory, image_count, size):
    """Objects fill only a quarter of each image, which version 1 took for fully labelled."""
    for index in range(image_count):
        xyxy = make_grid_boxes(size // 2, size // 2, step=size // 12, size=size // 20)
        objects = [build_voc_object("ab"[index % 4 == 0], box) for box in xyxy.tolist()]
        write_file(directory / f"{index}.xml", build_voc_xml(*objects))
        write_photo(directory / f"{index}.jpg", make_texture(size, size, index))
    return directory


def compute_digest(splits):
    text = json.dumps({name: sorted(ids) for name, ids in splits.items()}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


CASES = [
    (
        12,
        120,
        "c49491dbdfa8cc59",
        "c52db28e21ab7a1ae2a7723b211cabec777424e7bfab4a6d63c1dac39bc17654",
    ),
    (
        1,
        1200,
        "09b493910f9f898d",
        "10e2ed2d001cb14f5bf4343cdb6ecfaf294925e0f2d606214083f6259b1cf04f",
    ),
    (
        4,
        2100,
        "c0169c7fe0ca3110",
        "cd57853de845ae861ecdcae39e94b7764697c3d0b86189b198cba22b103cf7d1",
    ),
]


@pytest.mark.parametrize(("image_count", "size", "split_digest", "fingerprint"), CASES)
def test_version1_run_keeps_its_split(
    tmp_path, monkeypatch, image_count, size, split_digest, fingerprint
):
    dataset = load_dataset(write_voc_dataset(tmp_path / "data", image_count, size))
    saved = draw_version1_splits(dataset)
    assert compute_digest(saved) == split_digest

    run, model_config = RunDirectory(tmp_path / "run"), ModelConfig(classes=dataset.classes)
    write_file(run.path / "split.json", json.dumps(saved))
    write_file(
        run.path / "settings.json", json.dumps({"format_version": 1, "fingerprint": fingerprint})
    )
    monkeypatch.setattr(run, "read_model_config", lambda: model_config)
    resumed = prepare_training_data(dataset, make_train_config(), resumed_run=run)
    assert resumed.fingerprint == fingerprint
    scored = with_splits(dataset, get_version1_splits(dataset, model_config, run.path))
    assert {sample.id for sample in samples_in(scored, "test")} == set(saved["test"])

    # Fine-tuning holds out none of the old run's training objects.
    tuned = with_splits(dataset, record=get_split_record(dataset, model_config, run.path))
    assert not get_objects(scored, "train") & get_objects(tuned, "test")
    assert get_objects(scored, "train") <= get_objects(tuned, "train")
    assert get_objects(scored, "test") == get_objects(tuned, "test")


def get_objects(dataset, split):
    return {(s.path, *box) for s in samples_in(dataset, split) for box in s.boxes.tolist()}
