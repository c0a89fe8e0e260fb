"""Two minutes of training on 20 labelled images, beside another checkout of tfssd.

Each draw takes 20 images from the train split, and each model is scored on the dataset's own split.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import tfssd
from benchmarks.workers import ROOT
from tfssd.data.convert import convert_dataset
from tfssd.data.splits import samples_in, with_splits
from tfssd.utils.text_table import format_table

IMAGE_COUNT, DRAW_COUNT, MINUTES = 20, 3, 2


def run_command(checkout: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "tfssd", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.check_output(command, cwd=checkout, env=environment, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.few_labels", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--baseline", type=Path, nargs="*", default=[], help="other checkouts")
    parser.add_argument(
        "--work", type=Path, required=True, help="keeps the runs, for another split"
    )
    parser.add_argument("--split", default="val")
    arguments = parser.parse_args()
    dataset = with_splits(tfssd.load_dataset(arguments.data))
    samples = samples_in(dataset, "train")
    scores: dict[Path, list[float]] = {path.resolve(): [] for path in (ROOT, *arguments.baseline)}
    work = arguments.work.resolve()
    for draw in range(DRAW_COUNT):
        if not (data := work / f"data{draw}").exists():
            indices = np.random.default_rng(draw).choice(len(samples), IMAGE_COUNT, replace=False)
            subset = replace(dataset, samples=tuple(samples[index] for index in indices), splits={})
            convert_dataset(subset, "voc", data)
        for checkout, values in scores.items():
            if not (run := work / f"{checkout.name}{draw}").exists():
                run_command(checkout, "train", data, "--out", run, "--minutes", MINUTES)
            options = "--model", run, "--split", arguments.split, "--json"
            metrics = run_command(ROOT, "evaluate", arguments.data.resolve(), *options)
            values.append(json.loads(metrics)["map50"])
    rows = [
        [str(checkout), f"{np.mean(values):.3f}", ", ".join(f"{value:.3f}" for value in values)]
        for checkout, values in scores.items()
    ]
    print(format_table(["checkout", "mAP50", "by draw"], rows))


if __name__ == "__main__":
    main()
