import json

import numpy as np
import pytest

from tests.data.scene_builders import make_dataset, make_grid_boxes, make_texture, write_tile
from tests.helpers import UTM, write_file
from tfssd.config.presets import make_train_config
from tfssd.data.chips import open_sample
from tfssd.errors import UserError
from tfssd.workflows.evaluate import evaluate
from tfssd.workflows.training_data import prepare_training_data

SIZE = 2400


def get_visible_mask(samples):
    mask = np.zeros((SIZE, SIZE), bool)
    for sample in samples:
        left, top, right, bottom = sample.window
        mask[top:bottom, left:right] |= open_sample(sample).read_overview(SIZE)[..., 0] > 0
    return mask


def write_area(path, corners):
    ring = [[400_000 + x, 3_000_000 - y] for x, y in (*corners, corners[0])]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    features = [{"type": "Feature", "properties": {}, "geometry": geometry}]
    crs = {"type": "name", "properties": {"name": UTM}}
    return write_file(
        path, json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})
    )


def write_scene(directory, xyxy):
    return make_dataset([write_tile(directory / "a.tif", make_texture(SIZE, SIZE), xyxy)])


@pytest.mark.parametrize("offset", [0, 600, 1200])
def test_unlabelled_three_quarters_are_not_trained_on(tmp_path, offset):
    xyxy = make_grid_boxes(1200, 1200) + offset
    data = prepare_training_data(write_scene(tmp_path, xyxy), make_train_config())
    visible = get_visible_mask(data.dataset.samples)
    assert sum(len(sample.boxes) for sample in data.dataset.samples) == len(xyxy)
    assert visible[offset + 10 : offset + 1180, offset + 10 : offset + 1180].all()
    visible[max(offset - 48, 0) : offset + 1248, max(offset - 48, 0) : offset + 1248] = False
    assert not visible.any()


def test_sparse_fully_labelled_scene_keeps_its_background(tmp_path):
    corners = np.random.default_rng(0).uniform(0, SIZE - 20, (15, 2))
    dataset = write_scene(tmp_path, np.hstack([corners, corners + 20]))
    assert get_visible_mask(
        prepare_training_data(dataset, make_train_config()).dataset.samples
    ).all()


def test_area_limits_training_pixels_and_boxes(tmp_path):
    area = write_area(tmp_path / "area.geojson", [(0, 0), (2000, 0), (0, 2000)])
    dataset = write_scene(tmp_path, [(x, 100, x + 20, 120) for x in range(50, 2300, 100)])
    samples = prepare_training_data(dataset, make_train_config(area=area)).dataset.samples
    assert sum(len(sample.boxes) for sample in samples) == 19
    visible, distance = get_visible_mask(samples), np.indices((SIZE, SIZE)).sum(axis=0)
    assert visible[distance < 1995].all() and not visible[distance > 2005].any()

    outside = write_area(tmp_path / "outside.geojson", [(5000, 0), (6000, 0), (6000, 900)])
    with pytest.raises(UserError, match="covers no labelled image"):
        prepare_training_data(dataset, make_train_config(area=outside))


@pytest.mark.parametrize("split", ["test", "all"])
def test_detections_on_unlabelled_ground_are_not_scored(tmp_path, split):
    xyxy = make_grid_boxes(1200, 1200)
    rows = [
        {"image": "a.tif", "label": "a", "score": 0.9, "box": box}
        for box in np.vstack([xyxy, xyxy[:100] + np.array([1260, 0, 1260, 0])]).tolist()
    ]
    dataset, results = (
        write_scene(tmp_path, xyxy),
        write_file(tmp_path / "r.json", json.dumps(rows)),
    )
    metrics = evaluate(dataset, detections=results, split=split)
    assert (metrics["precision"], metrics["recall"]) == (1, 1)
    area = write_area(tmp_path / "area.geojson", [(0, 0), (SIZE, 0), (SIZE, SIZE), (0, SIZE)])
    assert evaluate(dataset, detections=results, split="all", area=area)["precision"] == 0.9
