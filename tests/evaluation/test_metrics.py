import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import tfssd
from tests.helpers import make_detections, make_sample, write_file
from tfssd.data.chips import split_into_chips
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError
from tfssd.evaluation import bootstrap
from tfssd.evaluation.error_analysis import compute_confusion_matrix, find_worst_errors
from tfssd.evaluation.evaluator import Evaluation
from tfssd.evaluation.tables import format_comparison, write_comparison
from tfssd.evaluation.voc_metrics import compute_voc_metrics
from tfssd.structures import box_pairs
from tfssd.structures.boxes import compute_intersection
from tfssd.workflows.compare import compare_runs

A, B, C, FAR_BOX = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10), (90, 90, 99, 99)


def make_noisy_rows(dataset, noise, seed=0):
    """Two detections of each object, some with the wrong class."""
    rng = np.random.default_rng(seed)
    return [
        {
            "image": str(sample.path),
            "label": dataset.classes[label if rng.random() < 0.9 else 0],
            "score": rng.random(),
            "box": np.sort((box + rng.normal(0, noise, 4)).reshape(2, 2), axis=0).ravel().tolist(),
        }
        for sample in dataset.samples * 2
        for box, label in zip(sample.boxes, sample.labels, strict=True)
    ]


def test_ap_matches_manual_calculation():
    sample = make_sample([A, B, C], difficult=[False, False, True])
    detections = make_detections(
        [A, C, A, FAR_BOX, B], [0.9, 0.8, 0.7, 0.6, 0.5]
    )  # true, ignored, two false, true
    scores = compute_voc_metrics([sample], [detections], ("a",))
    assert scores.map50 == 0.5 * 1 + 0.5 * 0.5
    assert scores.map50_voc07 == pytest.approx((6 * 1 + 5 * 0.5) / 11)
    assert scores.compute_precision_and_recall(0.65) == (0.5, 0.5)
    assert scores.best_threshold == 0.8
    assert compute_voc_metrics([sample], [make_detections([], [])], ("a",)).map50 == 0


def test_errors_match_manual_calculation():
    classes, sample = ("a", "b"), make_sample([A, B, C], [0, 0, 1])
    detections = [make_detections([A, B, FAR_BOX, C], [0.9, 0.8, 0.7, 0.1], [0, 1, 0, 1], classes)]
    evaluation = Evaluation(
        [sample], detections, classes, compute_voc_metrics([sample], detections, classes), 0.5, 0.5
    )
    assert compute_confusion_matrix(evaluation).tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 0]]
    captions = [error.caption for error in find_worst_errors(evaluation)]
    assert captions == ["missed a", "missed b", "false b 0.80", "false a 0.70"]


def test_worst_errors_cover_every_class_that_has_any():
    classes, labels = tuple(map(str, range(20))), [0] * 30 + list(range(1, 20))
    samples = [make_sample([A] * len(labels), labels)]
    detections = [
        make_detections([FAR_BOX] * len(labels), np.linspace(1, 0.6, 49), labels, classes)
    ]
    metrics = compute_voc_metrics(samples, detections, classes)
    errors = find_worst_errors(Evaluation(samples, detections, classes, metrics, 0.5, 0.5))
    expected = [[kind, name] for kind in ("missed", "false") for name in classes]
    assert [error.caption.split()[:2] for error in errors] == expected


def read_columns(directory):
    files = sorted(directory.glob("*.txt"))
    return {
        f.stem: np.array([x.split()[1:] for x in f.read_text().splitlines() if x], float)
        for f in files
    }


@pytest.mark.parametrize(("inclusive", "all_points"), [(True, 0.245687), (False, 0.2254)])
def test_padillas_first_example(shared, inclusive, all_points):
    def convert_to_xyxy(xywh):
        return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])

    directory = shared / "evaluation/padilla"
    samples = [
        make_sample(convert_to_xyxy(rows))
        for rows in read_columns(directory / "groundtruths").values()
    ]
    detections = [
        make_detections(convert_to_xyxy(rows[:, 1:]), rows[:, 0])
        for rows in read_columns(directory / "detections").values()
    ]
    scores = compute_voc_metrics(samples, detections, ("a",), iou=0.3, inclusive=inclusive)
    assert scores.map50 == pytest.approx(all_points, abs=5e-5)
    assert not inclusive or scores.map50_voc07 == pytest.approx(0.2684, abs=5e-5)


@pytest.mark.parametrize(("iou", "expected"), [(0.5, (0.8958, 0.8864)), (0.75, (0.5097, 0.4924))])
def test_padillas_voc_example(shared, tmp_path, iou, expected):
    directory = shared / "evaluation/padilla-voc"
    rows = [
        {"image": f"{name}.jpg", "label": "cat", "score": score, "box": box}
        for name, values in read_columns(directory / "dets_xyxy").items()
        for score, *box in values.tolist()
    ]
    results = write_file(tmp_path / "results.json", json.dumps(rows))
    metrics = tfssd.evaluate(directory / "gts_voc", detections=results, split="all", iou=iou)
    assert (metrics["map50"], metrics["map50_voc07"]) == pytest.approx(expected, abs=5e-5)


def write_random_coco(directory, seed):
    """Dense objects of all sizes with crowd regions, and detections with tied scores."""
    rng, annotations, rows = np.random.default_rng(seed), [], []
    for image_id in range(1, 7):
        for _ in range(25):
            is_crowd, category_id = int(rng.random() < 0.15), int(rng.integers(1, 4))
            box = np.append(rng.integers(0, 200, 2), rng.integers(8, 140, 2) + 60 * is_crowd)
            common = {"image_id": image_id, "category_id": category_id}
            fields = {"id": len(annotations) + 1, "area": int(box[2] * box[3]), "iscrowd": is_crowd}
            annotations.append(common | fields | {"bbox": box.tolist()})
            for _ in range(3):
                size = box[2:] * (0.3 if is_crowd else rng.uniform(0.7, 1.3, 2))
                corner = box[:2] + rng.normal(0, 4, 2)
                rows.append(common | {"bbox": [*corner, *size], "score": round(rng.random(), 2)})
    labels = {
        "info": {},
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "width": 500, "height": 500} for i in range(1, 7)
        ],
        "categories": [{"id": i, "name": f"class{i}"} for i in (1, 2, 3)],
        "annotations": annotations,
    }
    return (
        write_file(directory / "data/labels.json", json.dumps(labels)),
        write_file(directory / "results.json", json.dumps(rows)),
    )


@pytest.mark.parametrize("seed", range(3))
def test_coco_metrics_with_crowd_regions_equal_pycocotools(tmp_path, seed):
    labels_path, results_path = write_random_coco(tmp_path, seed)
    labels = COCO(labels_path)
    reference = COCOeval(labels, labels.loadRes(str(results_path)), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    metrics = tfssd.evaluate(labels_path, detections=results_path, split="all")
    keys = ["map50_95", "coco_map50", "coco_map75"]
    keys += [f"map50_95_{size}" for size in ("small", "medium", "large")]
    assert [metrics[key] for key in keys] == pytest.approx(reference.stats[:6], abs=1e-9)
    assert metrics["map50"] == pytest.approx(reference.stats[1], abs=0.02)


def test_crowd_region_ignores_only_unmatched_detections_of_its_class():
    classes, sample = ("a", "b"), make_sample([A, (0, 0, 60, 60), FAR_BOX], [0, 0, 1])
    sample = replace(sample, crowd=np.array([False, True, False]))
    xyxy = [B, C, A, A, (56, 0, 66, 10), B]
    detections = make_detections(xyxy, [0.9, 0.8, 0.7, 0.6, 0.5, 0.4], [0] * 5 + [1], classes)
    matches = compute_voc_metrics([sample], [detections], classes).matches
    assert matches.is_true_positive.tolist() == [False, False, True, False, False, False]
    assert matches.is_counted.tolist() == [False, False, True, False, True, True]


def test_50000_boxes_need_a_linear_number_of_comparisons(monkeypatch):
    corners = 8.0 * np.indices((250, 200)).reshape(2, -1).T
    xyxy = np.vstack([np.hstack([corners, corners + 6]), [0, 0, 2000, 1600]])
    sample, batch_sizes = make_sample(xyxy, size=(2000, 1600)), []

    def count_comparisons(first, second):
        batch_sizes.append(len(first))
        return compute_intersection(first, second)

    monkeypatch.setattr(box_pairs, "compute_intersection", count_comparisons)
    detections = [make_detections(xyxy, np.ones(len(xyxy)))]
    scores = compute_voc_metrics([sample], detections, ("a",))
    metrics = Evaluation([sample], detections, ("a",), scores, 0.5, 0.5).compute_metrics()
    assert (metrics["map50"], metrics["map50_95"]) == pytest.approx((1, 1))
    assert sum(map(len, (chip.boxes for chip in split_into_chips(sample, 100)))) == len(xyxy)
    assert len(xyxy) < sum(batch_sizes) < 12 * len(xyxy)


def test_image_weight_equals_repeating_the_image():
    samples = [make_sample([A, B]), make_sample([C]), make_sample([A])]
    detections = [
        make_detections([A, FAR_BOX], [0.9, 0.5]),
        make_detections([B, C], [0.8, 0.3]),
        make_detections([A], [1]),
    ]
    matches = compute_voc_metrics(samples, detections, ("a",)).matches
    copies = compute_voc_metrics(
        [samples[i] for i in (0, 1, 1)], [detections[i] for i in (0, 1, 1)], ("a",)
    )
    assert bootstrap.compute_weighted_map(matches, np.array([[1, 2, 0]])) == pytest.approx(
        [copies.map50]
    )


def test_results_files_of_several_seeds_share_a_row(scenes, tmp_path):
    dataset = load_dataset(scenes)
    paths = [
        write_file(tmp_path / f"{name}.json", json.dumps(make_noisy_rows(dataset, noise)))
        for name, noise in (("a-seed0", 2), ("b-seed0", 12), ("a-seed1", 12))
    ]
    first, second = compare_runs(paths, dataset, split="all")
    assert [(row["name"], row["seeds"]) for row in (first, second)] == [("a", 2), ("b", 1)]
    assert first["map50_by_seed"][0] > first["map50"] > first["map50_by_seed"][1] == second["map50"]


def test_comparison_is_paired(scenes, tmp_path):
    dataset = load_dataset(scenes)
    paths = [
        write_file(tmp_path / f"{name}.json", json.dumps(make_noisy_rows(dataset, noise)))
        for name, noise in (("base", 2), ("same", 2), ("worse", 12))
    ]
    base, same, worse = rows = compare_runs(paths, dataset, split="all")
    assert same["map50_interval"] == [0, 0]
    assert (
        worse["map50_interval"][0] < worse["map50"] - base["map50"] < worse["map50_interval"][1] < 0
    )
    assert "+0.0 [+0.0, +0.0]" in format_comparison(rows)

    for _ in range(2):  # the second call replaces the first one's files
        write_comparison(rows, tmp_path / "table")
    for name in ("table.md", "table.csv", "table.json"):
        user_file = write_file(tmp_path / name[6:] / name, "| my notes |")
        with pytest.raises(UserError, match="not tfssd's comparison"):
            write_comparison(rows, user_file.parent)
        assert list(user_file.parent.iterdir()) == [user_file]
