"""Several detectors on one split, as rows of the paper's Table 1."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfssd.data.labelled_area import restrict_to_layer
from tfssd.data.loader import load_dataset
from tfssd.data.split_record import find_trained_samples
from tfssd.data.splits import get_split_samples, with_splits
from tfssd.errors import UserError
from tfssd.evaluation import bootstrap
from tfssd.evaluation.evaluator import Evaluation
from tfssd.inference.detector import Detector
from tfssd.inference.postprocessing import EVAL_SCORE_THRESHOLD
from tfssd.storage.model_paths import find_keras_file
from tfssd.storage.run_directory import RunDirectory
from tfssd.structures.dataset import Dataset
from tfssd.utils.logging import log
from tfssd.utils.types import Array
from tfssd.workflows.evaluate import run_evaluation
from tfssd.workflows.model_splits import get_run_data_options, get_version1_splits

TIMED_IMAGE_COUNT, TIMING_ROUND_COUNT = 8, 5
AVERAGED_KEYS = ("map50", "map50_voc07", "map50_95", "map50_small", "map50_medium", "map50_large")


def compare_runs(
    paths: Sequence[Path],
    data: str | Path | Dataset | None = None,
    *,
    split: str = "test",
    labels: Path | None = None,
    class_field: str | None = None,
    layer: str | None = None,
) -> list[dict[str, Any]]:
    """Return one row of metrics per detector. Runs that differ only by seed share a row.

    So do results files whose paths differ only in a `-seedN` suffix.

    Args:
        paths: Run directories and results files. Changes are measured from the first.
        data: The dataset. By default, the one that the first run was trained on.
        split: "train", "val", "test" or "all".
        labels: A label file or directory, if `data` has none or several.
        class_field: As for `load_dataset`.
        layer: As for `load_dataset`.
    """
    runs = [RunDirectory(path) for path in paths if not path.is_file()]
    if not (data or runs):
        raise UserError("Results files need labels to be scored on: give --data")
    dataset = load_dataset(
        data or runs[0].read_record()["data"], labels=labels, class_field=class_field, layer=layer
    )
    classes = runs[0].read_model_config().classes if runs else None
    for run in runs:
        if run.read_splits() != runs[0].read_splits() or run.read_model_config().classes != classes:
            raise UserError(
                f"{run.path} and {runs[0].path} differ in their splits or classes: "
                "score each with `tfssd evaluate`"
            )
    if runs:
        dataset = _prepare_dataset(dataset, runs, split)
    evaluate_path = partial(
        run_evaluation,
        dataset,
        split=split,
        classes=classes,
        class_map={},
        score=EVAL_SCORE_THRESHOLD,
    )

    groups: dict[object, list[Path]] = defaultdict(list)
    for path in paths:
        key = _remove_seed_suffix(path) if path.is_file() else _get_run_group(RunDirectory(path))
        groups[key].append(path)
    rows, resamples, detectors = [], [], {}
    for index, group in enumerate(groups.values()):
        evaluations = [
            evaluate_path(detections=path) if path.is_file() else evaluate_path(path)
            for path in group
        ]
        name = _get_row_name(group[0], list(groups.values()))
        rows.append({"name": name, **_compute_mean_metrics(evaluations)})
        resamples.append(_resample_metrics(evaluations))
        if not group[0].is_file():
            from tfssd.storage.model_files import load_model

            model = load_model(find_keras_file(group[0]))
            rows[-1]["parameters"], detectors[index] = model.count_params(), Detector(model)
    for row, resample in zip(rows[1:], resamples[1:], strict=True):
        for key, values in resample.items():
            row[f"{key}_change"] = row[key] - rows[0][key]
            row[f"{key}_interval"] = bootstrap.compute_interval(values - resamples[0][key])
    for index, rates in _measure_frame_rates(detectors, evaluations[0]).items():
        rows[index] |= {"fps": float(np.median(rates)), "fps_range": [min(rates), max(rates)]}
    return rows


def _prepare_dataset(dataset: Dataset, runs: Sequence[RunDirectory], split: str) -> Dataset:
    """Divide `dataset` as the runs did, so that every row is scored on the same samples."""
    class_map, area = get_run_data_options(runs[0].path, dataset)
    dataset, model_config = dataset.rename_classes(class_map), runs[0].read_model_config()
    if split == "all":
        samples = restrict_to_layer(dataset.samples, area) if area else dataset.samples
        return replace(dataset, samples=tuple(samples))
    saved = get_version1_splits(dataset, model_config, runs[0].path)
    dataset = with_splits(dataset, saved, record=model_config.split_record, area=area)
    if split != "test":
        return dataset
    keys = {key for run in runs for key in run.read_model_config().split_record.get("train", ())}
    trained = find_trained_samples(get_split_samples(dataset, split), {"train": sorted(keys)})
    if trained:
        log.warning("%d test image(s) are left out because a run was trained on them", len(trained))
    test_ids = set(dataset.splits["test"]) - {sample.id for sample in trained}
    return replace(dataset, splits={**dataset.splits, "test": sorted(test_ids)})


def _remove_seed_suffix(path: Path) -> Path:
    return path.with_stem(re.sub(r"(?<=.)-seed\d+$", "", path.stem))


def _get_run_group(run: RunDirectory) -> object:
    """Return a key that is equal for runs of one network and one config, apart from the seed."""
    model_config = run.read_model_config()
    return replace(run.read_config(), seed=0), model_config.backbone, model_config.attention


def _get_row_name(path: Path, groups: list[list[Path]]) -> str:
    def get_short_name(path: Path) -> str:
        if path.is_file():
            return _remove_seed_suffix(path).stem
        return RunDirectory(path).read_config().variant

    is_unique = sum(get_short_name(group[0]) == get_short_name(path) for group in groups) == 1
    return get_short_name(path) if is_unique else str(path)


def _compute_mean_metrics(evaluations: list[Evaluation]) -> dict[str, Any]:
    by_seed = [evaluation.compute_metrics() for evaluation in evaluations]
    weights = np.ones((1, len(evaluations[0].samples)))
    small_maps = [
        bootstrap.compute_weighted_map(evaluation.scores.matches, weights, small_only=True)
        for evaluation in evaluations
    ]
    means = {
        key: None if by_seed[0][key] is None else float(np.mean([row[key] for row in by_seed]))
        for key in (*AVERAGED_KEYS, "recall")
    }
    return means | {
        "map50_smallest_third": float(np.mean(small_maps)),
        "seeds": len(by_seed),
        "map50_by_seed": [row["map50"] for row in by_seed],
        "classes": {
            name: float(np.mean([row["classes"][name]["ap"] for row in by_seed]))
            for name in by_seed[0]["classes"]
        },
    }


def _resample_metrics(evaluations: list[Evaluation]) -> dict[str, Array]:
    weights = bootstrap.draw_resample_weights(len(evaluations[0].samples))
    metric_functions: dict[str, Any] = {
        "map50": bootstrap.compute_weighted_map,
        "map50_smallest_third": partial(bootstrap.compute_weighted_map, small_only=True),
        "recall": partial(bootstrap.compute_weighted_recall, threshold=EVAL_SCORE_THRESHOLD),
    }
    return {
        key: np.mean([compute(e.scores.matches, weights) for e in evaluations], axis=0)
        for key, compute in metric_functions.items()
    }


def _measure_frame_rates(
    detectors: dict[int, Detector], evaluation: Evaluation
) -> dict[int, list[float]]:
    """Time file to boxes, one image at a time. Rows are interleaved, so that drift affects all."""
    paths = list(dict.fromkeys(sample.path for sample in evaluation.samples))[:TIMED_IMAGE_COUNT]
    rates: dict[int, list[float]] = defaultdict(list)
    for _ in range(1 + TIMING_ROUND_COUNT):
        for index, detector in detectors.items():
            start = time.perf_counter()
            for path in paths:
                detector(path)
            rates[index].append(len(paths) / (time.perf_counter() - start))
    return {index: values[1:] for index, values in rates.items()}  # the first round compiles
