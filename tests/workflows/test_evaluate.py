import json
from dataclasses import replace

import pytest

from tests.data.scene_builders import make_dataset, write_photos
from tests.helpers import make_detections, write_file
from tfssd.cli.evaluate import evaluate as evaluate_command
from tfssd.config.model_config import ModelConfig
from tfssd.data.split_record import build_split_record
from tfssd.data.splits import with_splits
from tfssd.errors import UserError
from tfssd.workflows import evaluate as workflow


class ConstantDetector:
    """Finds the one object of `write_photos` and one ship. Its "model" is a ModelConfig."""

    score, bands = 0.5, None

    def __init__(self, model, **options):
        self.model_config, self.classes = model, model.classes

    def with_score_threshold(self, score):
        return self

    def detect_all(self, sources):
        return (
            make_detections([(8, 8, 24, 24)] * 2, [1, 1], [0, 1], self.classes) for _ in sources
        )


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """A model config, and the dataset of 30 images that it records."""
    monkeypatch.setattr(workflow, "Detector", ConstantDetector)
    dataset = with_splits(make_dataset(write_photos(tmp_path, range(30))))
    return ModelConfig(classes=("a", "ship"), split_record=build_split_record(dataset)), dataset


def test_training_images_are_never_scored_as_test(trained):
    model, dataset = trained
    train_ids, test_ids = dataset.splits["train"], dataset.splits["test"]
    splits = {"train": train_ids[3:], "val": [], "test": [*train_ids[:3], *test_ids]}
    metrics = workflow.evaluate(replace(dataset, splits=splits), model)
    assert (metrics["images"], metrics["excluded_images"]) == (len(test_ids), 3)
    assert workflow.evaluate(dataset, model, split="all")["trained_images"] == len(train_ids)
    with pytest.raises(UserError, match="trained on every test image"):
        workflow.evaluate(replace(dataset, splits=splits | {"test": train_ids[:3]}), model)


def test_class_map_and_unscored_detections(trained):
    model, dataset = trained
    renamed = replace(dataset, classes=("aircraft",))
    with pytest.raises(UserError, match="--class-map"):
        workflow.evaluate(renamed, model)
    metrics = workflow.evaluate(renamed, model, class_map={"aircraft": "a"})
    assert metrics["map50"] == 1
    assert metrics["unscored_detections"] == {"ship": len(dataset.splits["test"])}


def test_report_replaces_only_its_own_files(scenes, tmp_path):
    row = {"image": "scene000.jpg", "label": "tank", "score": 1, "box": [0, 0, 9, 9]}
    results = write_file(tmp_path / "results.json", json.dumps([row]))
    for _ in range(2):
        evaluate_command(scenes, detections=results, report=tmp_path / "report")
    user_file = write_file(tmp_path / "other/scores.json", '{"mine": 1}')
    with pytest.raises(UserError, match="not tfssd's report"):  # before DATA is read
        evaluate_command(tmp_path / "absent", detections=results, report=user_file.parent)
