"""Measure the accuracy and the cost of `detect --scale auto` on resized and grayscale images."""

import argparse
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
from PIL import Image

import tfssd
from tfssd.data.splits import samples_in, with_splits
from tfssd.evaluation.voc_metrics import compute_voc_metrics
from tfssd.imaging.loader import open_image
from tfssd.inference.postprocessing import EVAL_SCORE_THRESHOLD
from tfssd.inference.runtimes.interface import Runtime
from tfssd.inference.runtimes.loader import open_runtime
from tfssd.process import configure_process
from tfssd.structures.dataset import Sample
from tfssd.structures.detections import Detections
from tfssd.utils.logging import log
from tfssd.utils.text_table import format_table
from tfssd.workflows.detect import detect_files

VARIANTS = {  # the resize factor and the Pillow mode
    "original": (1, "RGB"),
    "enlarged 2×": (2, "RGB"),
    "shrunk 2×": (0.5, "RGB"),
    "grayscale": (1, "L"),
}
TIMED_IMAGE_COUNT = 100


def write_variant(
    samples: Sequence[Sample], directory: Path, factor: float, mode: str
) -> list[Sample]:
    """Write the converted images, and return their samples."""
    if (factor, mode) == (1, "RGB"):
        return list(samples)
    directory.mkdir()
    converted = []
    for index, sample in enumerate(samples):
        path, source = directory / f"{index}.jpg", open_image(sample.path)
        width, height = round(sample.width * factor), round(sample.height * factor)
        image = Image.fromarray(source.read(source.window, sample.size)).convert(mode)
        image.resize((width, height), Image.Resampling.BICUBIC).save(path, quality=95)
        boxes = sample.boxes * np.tile((width / sample.width, height / sample.height), 2)
        converted.append(replace(sample, path=path, width=width, height=height, boxes=boxes))
    return converted


def run_detection(
    paths: Sequence[Path], runtime: Runtime, scale: float | str, score: float | None = None
) -> tuple[list[Detections], float, float]:
    """Return the detections, the scale that `detect` reported, and the elapsed seconds."""
    handler = BufferingHandler(capacity=1000)
    log.handlers, start = [handler], time.perf_counter()
    results, errors = detect_files(paths, runtime, scale=scale, score=score)
    seconds = time.perf_counter() - start
    if errors:
        raise errors[0]
    messages = "\n".join(record.getMessage() for record in handler.buffer)
    reported_scale = float(re.findall(r"^scale ([\d.]+),", messages, re.MULTILINE)[0])
    return [result[1] for result in results], reported_scale, seconds


def measure_map50(
    samples: Sequence[Sample], runtime: Runtime, scale: float | str
) -> tuple[str, float]:
    """Return the formatted mAP50 and the scale in use."""
    paths = [sample.path for sample in samples]
    detections, reported_scale, _ = run_detection(paths, runtime, scale, EVAL_SCORE_THRESHOLD)
    map50 = compute_voc_metrics(samples, detections, runtime.model_config.classes).map50
    return f"{map50:.3f}", reported_scale


def copy_timed_images(samples: Sequence[Sample], directory: Path) -> list[Path]:
    directory.mkdir()
    return [
        shutil.copyfile(sample.path, directory / f"{index}{sample.path.suffix}")
        for index, sample in enumerate(islice(cycle(samples), TIMED_IMAGE_COUNT))
    ]


def measure_search_overhead(paths: Sequence[Path], runtime: Runtime, rounds: int) -> str:
    """Return the median time that "auto" adds to detection at the scale that it selects."""
    ratios = []
    for _ in range(rounds):
        _, scale, auto_seconds = run_detection(paths, runtime, "auto")
        ratios.append(auto_seconds / run_detection(paths, runtime, scale)[2])
    return f"{np.median(ratios) - 1:+.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scale_robustness", description=__doc__
    )
    parser.add_argument("data", type=Path, help="a dataset of photos with the model's classes")
    parser.add_argument("--model", help="default: the pretrained model")
    parser.add_argument("--split", default="val")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.5, 0.71, 1])
    parser.add_argument("--rounds", type=int, default=1, help="of each timing")
    arguments = parser.parse_args()
    configure_process()
    dataset, runtime = (
        with_splits(tfssd.load_dataset(arguments.data)),
        open_runtime(arguments.model),
    )
    if dataset.classes != runtime.model_config.classes:
        parser.error(f"the data has the classes {dataset.classes}, which are not the model's")
    samples = samples_in(dataset, arguments.split)

    with tempfile.TemporaryDirectory() as temporary_name:
        directory, rows = Path(temporary_name), []
        for name, (factor, mode) in VARIANTS.items():
            variant = write_variant(samples, directory / name, factor, mode)
            map50, scale = measure_map50(variant, runtime, "auto")  # also warms up the runtime
            paths = copy_timed_images(variant, directory / f"{name}, timed")
            overhead = measure_search_overhead(paths, runtime, arguments.rounds)
            rows.append([name, map50, f"{scale:g}", overhead])
        header = ["images", "mAP50", "scale", f"search time, {TIMED_IMAGE_COUNT} images"]
        print(format_table(header, rows), end="\n\n", flush=True)

        paths, rows = copy_timed_images(samples, directory / "timed"), []
        for scale in arguments.scales:
            map50, _ = measure_map50(samples, runtime, scale)
            seconds = [run_detection(paths, runtime, scale)[2] for _ in range(arguments.rounds)]
            rows.append([f"{scale:g}", map50, f"{len(paths) / np.median(seconds):.1f}"])
        print(format_table(["scale", "mAP50", "images per second"], rows))


if __name__ == "__main__":
    main()
