"""The steps of an ablation row. Rerunning a command resumes it."""

import argparse
import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import tfssd
from tfssd.cli.options import parse_overrides
from tfssd.config.presets import VARIANTS, make_train_config
from tfssd.data.convert import convert_dataset
from tfssd.errors import DivergedError
from tfssd.evaluation.evaluator import Evaluation
from tfssd.evaluation.tables import format_comparison, write_comparison
from tfssd.inference.writers import ImageResult, build_json_rows
from tfssd.process import configure_process
from tfssd.storage.run_directory import RunDirectory, read_log
from tfssd.utils.file_io import atomic_write, read_json, write_json
from tfssd.workflows.compare import compare_runs
from tfssd.workflows.evaluate import run_evaluation

ROWS = ("ssd", "ssd-fl", "cbam-fl", "dc-cbam-fl")
RATE_FACTORS = (1 / 3, 1, 3)
SEARCH_STEP_FRACTION = 0.06  # of a row's steps, for each rate
NEAR_BEST_FRACTION = 0.9  # of the best trial's score


def main(*rows: str) -> None:
    parser = argparse.ArgumentParser(
        description=f"Train, score, time and export {', '.join(rows)}."
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, help="default: runs/PRESET")
    parser.add_argument("--results", type=Path, help="for the small files; default: OUT/results")
    parser.add_argument("--beside", type=Path, nargs="*", default=[], help="other results files")
    parser.add_argument("--set", action="append", help="a setting for every row, as name=value")
    arguments = parser.parse_args()
    configure_process()
    out = arguments.out or Path("runs", arguments.preset)
    results = arguments.results or out / "results"
    # Mining learns nothing from an image with no objects, and focal loss would.
    settings = {"preset": arguments.preset, "negatives": False} | parse_overrides(arguments.set)
    try:
        if not (voc := out / "voc").exists():
            convert_dataset(tfssd.load_dataset(arguments.data), "voc", voc)
        for seed in arguments.seeds:
            for row in rows:
                # The paper gives its rate, so that preset has nothing to search for.
                is_fixed = "learning_rate" in settings or arguments.preset == "paper"
                rate = (
                    {}
                    if is_fixed
                    else {"learning_rate": _search_rate(row, voc, out, results, settings)}
                )
                run_row(
                    voc,
                    out / f"{row}-seed{seed}",
                    results,
                    variant=row,
                    seed=seed,
                    **settings | rate,
                )
        finished = [
            path.parent for row in ROWS for path in sorted(out.glob(f"{row}-seed*/scores.json"))
        ]
        table = compare_runs([*finished, *arguments.beside], voc)
    except tfssd.UserError as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "this script needs no --resume: run the same command again\n")
    write_comparison(table, results)
    print(format_comparison(table))


def _search_rate(row: str, voc: Path, out: Path, results: Path, settings: dict[str, Any]) -> float:
    """Try three rates on val, with the row's loss and no attention."""
    variant = "ssd" if VARIANTS[row]["class_loss"] == "softmax" else "ssd-fl"
    record = results / f"rates-{variant}.json"
    if not record.exists():
        config, scores = make_train_config(variant, **settings), {}
        steps = max(
            1, round(SEARCH_STEP_FRACTION * (config.steps or make_train_config(variant).steps or 0))
        )
        for factor in RATE_FACTORS:
            rate = float(f"{config.learning_rate * factor:.3g}")
            trial = settings | {
                "steps": steps,
                "minutes": None,
                "validations": 1,
                "learning_rate": rate,
            }
            try:
                run = tfssd.train(
                    voc, out / "search" / f"{variant}-{rate}", resume=True, variant=variant, **trial
                )
                scores[rate] = read_log(RunDirectory(run).log)["val_map50"][-1]
            except DivergedError:
                scores[rate] = 0.0
        write_json(record, {"steps": steps, "val_map50": scores})
    return select_learning_rate(read_json(record)["val_map50"])


def select_learning_rate(scores: dict[str, float]) -> float:
    """Return the highest rate that scores near the best, since short trials favor low rates."""
    min_score = NEAR_BEST_FRACTION * max(scores.values())
    rates = [float(rate) for rate, score in scores.items() if score >= min_score]
    return max(rates) if min_score else min(rates)


def run_row(voc: Path, directory: Path, results: Path, **settings: Any) -> None:
    run = RunDirectory(tfssd.train(voc, directory, resume=True, **settings))
    if os.environ["KERAS_BACKEND"] == "tensorflow" and not (directory / "savedmodel").exists():
        tfssd.export_model(directory, "savedmodel", directory / "savedmodel")
    if not (directory / "scores.json").exists():
        evaluation = run_evaluation(voc, directory)
        _save_detections(evaluation, directory / "detections.json.gz")
        write_json(directory / "scores.json", evaluation.compute_metrics())
    record = {key: value for key, value in run.read_record().items() if key != "data"}
    write_json(results / directory.name / "settings.json", record | {"commit": describe_commit()})
    for name in ("log.csv", "scores.json", "detections.json.gz"):
        shutil.copyfile(directory / name, results / directory.name / name)


def _save_detections(evaluation: Evaluation, path: Path) -> None:
    pairs = zip(evaluation.samples, evaluation.detections, strict=True)
    rows = build_json_rows(
        [ImageResult(Path(sample.id), detections) for sample, detections in pairs]
    )
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(gzip.compress(json.dumps(rows).encode()))


def describe_commit() -> str | None:
    if not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parent
    ).stdout.strip()
