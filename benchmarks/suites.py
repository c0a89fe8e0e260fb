"""The benchmarks. Each returns a table as {row: {column: value}}."""

import json
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import tfssd
from benchmarks.workers import LARGE_HEAP, ROOT, Worker, format_spread, measure_alternately
from tfssd.data.splits import samples_in, with_splits
from tfssd.evaluation.evaluator import detect_samples
from tfssd.evaluation.voc_metrics import compute_voc_metrics
from tfssd.imaging.loader import open_image
from tfssd.storage.model_paths import PRETRAINED_MODEL_PATH, find_keras_file
from tfssd.structures.boxes import get_bounding_boxes
from tfssd.structures.dataset import Dataset, Sample
from tfssd.utils.environment import CPU_COUNT
from tfssd.workflows.evaluate import run_evaluation

Table = dict[str, dict[str, Any]]
PEER, TUNED_PEER = "torchvision", "torchvision, our allocator"
TIMED_IMAGE_COUNT, SCORE = 8, 0.25
SCENE_SCORE = 0.1  # below this, SAHI swaps its default merging for plain NMS
SAHI_BATCH_SIZE = 8  # enough for tfssd's streams to run the batch
# A child's peak memory starts at its parent's, so a small process is the parent.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
EXPORTS = {
    "ONNX": ("onnx", False),
    "OpenVINO": ("openvino", False),
    "OpenVINO INT8": ("openvino", True),
}


@dataclass
class BenchmarkContext:
    data: Path
    peer_python: str
    work_directory: Path
    ssd: Path | None
    fast: Path
    peer_minutes: float
    rounds: int
    scale: float
    train_minutes: float | None

    @cached_property
    def dataset(self) -> Dataset:
        return with_splits(tfssd.load_dataset(self.data))

    @cached_property
    def test_samples(self) -> list[Sample]:
        return samples_in(self.dataset, "test")

    @property
    def default_model(self) -> Path | None:
        """`fast` as users name it: a path to the shipped file itself would select Keras."""
        return None if self.fast == PRETRAINED_MODEL_PATH else self.fast

    def start_tfssd(self, job: str, **options: Any) -> Worker:
        return Worker(sys.executable, "ours", job, **options)

    def start_peer(self, job: str, env: dict[str, str] | None = None, **options: Any) -> Worker:
        return Worker(self.peer_python, "peers.jobs", job, env, **options)

    def start_both_peers(self, job: str, **options: Any) -> dict[str, Worker]:
        return {
            PEER: self.start_peer(job, **options),
            TUNED_PEER: self.start_peer(job, LARGE_HEAP, **options),
        }

    def get_export(self, name: str, model: Path, runtime: str) -> Path:
        digest = zlib.crc32(find_keras_file(model).read_bytes())  # so that no stale export is timed
        path, (model_format, int8) = (
            self.work_directory / f"{name} {digest:08x} {runtime}",
            EXPORTS[runtime],
        )
        if not path.exists():
            tfssd.export_model(
                model, model_format, path, int8=int8, data=self.dataset if int8 else None
            )
        return path

    def list_model_paths(self) -> dict[str, Path]:
        paths = {}
        for name, model in (("dc-cbam-fl", self.ssd), ("fast", self.fast)):
            if model:
                paths[f"{name}, Keras"] = find_keras_file(model)
                paths |= {
                    f"{name}, {runtime}": self.get_export(name, model, runtime)
                    for runtime in EXPORTS
                }
        return paths


def measure_training(context: BenchmarkContext) -> Table:
    """Images per second: float32, batch 4, nothing frozen."""
    options = {"data": context.data, "batch_size": 4, "steps": 1}
    workers = context.start_both_peers("training", **options) | {
        "tfssd": context.start_tfssd("training", **options)
    }
    return measure_alternately(workers, context.rounds, (PEER, TUNED_PEER))


def measure_gpu_training(context: BenchmarkContext) -> Table:
    """Images per second in training on a GPU: batch 32, nothing frozen, random weights."""
    options = {"data": context.data, "batch_size": 32, "weights": "random"}
    peer = partial(context.start_peer, "training", device="cuda", steps=20, **options)
    workers = {PEER: peer(), f"{PEER}, bfloat16": peer(precision="mixed_bfloat16")}
    tfssd_worker = {
        "tfssd": context.start_tfssd("training", steps=100, **options)
    }  # far more than its prefetch depth
    return measure_alternately(workers | tfssd_worker, context.rounds, workers)


def measure_memory(context: BenchmarkContext) -> Table:
    """Images per second and peak memory: the input pipeline alone, and training at batch 32."""
    table = {}
    for name, copies in (("input pipeline", 1), ("input pipeline, ten times the images", 10)):
        table |= measure_alternately(
            {name: context.start_tfssd("input_pipeline", data=context.data, copies=copies)}, 3
        )
    worker = context.start_tfssd("training", data=context.data, batch_size=32, steps=1)
    return table | measure_alternately({"training at batch 32": worker}, 1)


def measure_loader(context: BenchmarkContext) -> Table:
    """Images per second of `fast`'s augmentation at batch 32, by the number of cores."""
    start = partial(context.start_tfssd, "batch_loader", data=context.data)
    workers = {
        "1 core": start(use_processes=False, core_count=1),
        f"{CPU_COUNT} threads": start(use_processes=False, core_count=CPU_COUNT),
        f"{CPU_COUNT} processes": start(use_processes=True, core_count=CPU_COUNT),
    }
    return measure_alternately(workers, context.rounds, ["1 core"])


def measure_detection(context: BenchmarkContext) -> Table:
    """Images per second, one at a time, from JPEG file to final boxes."""
    weights, classes = context.work_directory / "torchvision.pt", len(context.dataset.classes)
    if not weights.exists():
        train = ["-m", "benchmarks.peers.torchvision_ssd", context.data, "--weights-only"]
        train += ["--minutes", str(context.peer_minutes), "--out", context.work_directory]
        subprocess.run([context.peer_python, *train], check=True, cwd=ROOT)
    images = [
        sample.path
        for sample in context.test_samples[
            :: max(1, len(context.test_samples) // TIMED_IMAGE_COUNT)
        ]
    ]
    paths = context.list_model_paths()
    workers = context.start_both_peers(
        "detection", weights=weights, classes=classes, images=images, score=SCORE
    )
    for name, runtime in (("native", "native"), ("OpenVINO", "float32"), ("OpenVINO INT8", "int8")):
        workers[f"YOLO26n, {name}"] = context.start_peer(
            "yolo", runtime=runtime, classes=classes, images=images
        )
    for name, path in paths.items():
        workers[name] = context.start_tfssd("detection", model=path, images=images, score=SCORE)
    return measure_alternately(workers, context.rounds, (PEER, TUNED_PEER))


def measure_directory(context: BenchmarkContext) -> Table:
    """Images per second on all test images, from JPEG file to final boxes, with streams."""
    images, map50s = [sample.path for sample in context.test_samples], {}
    options = {"classes": len(context.dataset.classes), "images": images, "streams": True}
    workers = {"YOLO26n, OpenVINO INT8": context.start_peer("yolo", runtime="int8", **options)}
    baselines, int8 = list(workers), context.get_export("fast", context.fast, "OpenVINO INT8")
    for name, model, scale in (
        ("default runtime", context.default_model, 1),
        *(("OpenVINO INT8", int8, scale) for scale in dict.fromkeys((1, context.scale))),
    ):
        row = f"fast, {name}, scale {scale:g}"
        workers[row] = context.start_tfssd(
            "directory", model=model, images=images, score=SCORE, scale=scale
        )
        map50s[row] = round(tfssd.evaluate(context.dataset, model, scale=scale)["map50"], 3)
    table = measure_alternately(workers, context.rounds, baselines)
    return {name: row | {"mAP50": map50s.get(name, "")} for name, row in table.items()}


def measure_validation(context: BenchmarkContext) -> Table:
    """The share of a training run that validation and its checkpoints take."""
    import keras

    from tfssd.data.synthetic import write_scenes

    class ValidationTimer(keras.callbacks.Callback):
        seconds = 0.0

        def on_train_batch_end(self, *_: object, **__: object) -> None:
            self.step_end = time.perf_counter()

        def on_epoch_end(self, *_: object, **__: object) -> None:
            self.seconds += time.perf_counter() - self.step_end

    table = {}
    with tempfile.TemporaryDirectory() as directory:
        write_scenes(scenes := Path(directory, "scenes"), 100, size=(1000, 1000))
        for name, data in (("1,000-pixel scenes", scenes), ("VHR-10", context.data)):
            timer, start = ValidationTimer(), time.perf_counter()
            tfssd.train(
                data, Path(directory, name), minutes=context.train_minutes, callbacks=[timer]
            )
            seconds = time.perf_counter() - start
            table[name] = {"seconds": round(seconds), "share": f"{timer.seconds / seconds:.1%}"}
            print(name, table[name], file=sys.stderr)
    return table


def measure_quantization(context: BenchmarkContext) -> Table:
    """Test accuracy in float32 and INT8."""
    table = {}
    for name, path in context.list_model_paths().items():
        if name.endswith(("Keras", "INT8")):
            metrics = tfssd.evaluate(context.dataset, path)
            table[name] = {key: round(metrics[key], 4) for key in ("map50", "map50_95")}
    return table


def measure_scene(context: BenchmarkContext) -> Table:
    """Megapixels per second on a GeoTIFF mosaic of test images: `fast`, OpenVINO INT8."""
    from benchmarks.mosaic import write_mosaic

    model, classes, table = (
        context.get_export("fast", context.fast, "OpenVINO INT8"),
        context.dataset.classes,
        {},
    )
    image_detections = detect_samples(
        tfssd.Detector(model, scale=context.scale), context.test_samples, classes
    )
    detections_by_id = {
        sample.id: detections[detections.scores >= SCENE_SCORE]
        for sample, detections in zip(context.test_samples, image_detections, strict=True)
    }
    for seed, size in enumerate((10_000, 20_000)):
        path = context.work_directory / f"scene{size}" / "scene.tif"
        mosaic_samples = write_mosaic(context.test_samples, classes, path, size, seed)
        names = "tfssd", "SAHI", "SAHI, batched", "tfssd, a tenth of the area"
        output_paths = {name: context.work_directory / f"{name}.json" for name in names}
        options = {"model": model, "path": path, "score": SCENE_SCORE, "scale": context.scale}
        corners = (0.3 + np.array([[0, 0], [1, 1]]) * 0.1**0.5) * size
        area = get_bounding_boxes(open_image(path).georeference.to_map(corners)).tolist()
        starters = (
            partial(context.start_tfssd, "scene"),
            partial(context.start_peer, "sahi", batch_size=1),
            partial(context.start_peer, "sahi", batch_size=SAHI_BATCH_SIZE),
            partial(context.start_tfssd, "scene", area=area),
        )
        workers = {
            name: start(out=output_paths[name], **options)
            for name, start in zip(names, starters, strict=True)
        }
        image_metrics = compute_voc_metrics(
            mosaic_samples, [detections_by_id[sample.id] for sample in mosaic_samples], classes
        )
        for name, row in measure_alternately(
            workers, context.rounds, names[:3], warm_up=False
        ).items():
            scores = run_evaluation(path, detections=output_paths[name], split="all").scores
            row |= {
                "mAP50": round(scores.map50, 4),
                "mAP50 per image": round(image_metrics.map50, 4),
            }
            table[f"{name}, {size:,}²"] = row
    return table


def measure_commands(context: BenchmarkContext) -> Table:
    """Seconds, start-up included."""

    def time_command(*arguments: object, rounds: int = context.rounds) -> dict[str, str]:
        command = [sys.executable, "-m", "tfssd", *map(str, arguments)]
        return _measure_seconds(
            lambda: subprocess.run(command, check=True, capture_output=True), rounds
        )

    table = {"--help": time_command("--help"), "inspect": time_command("inspect", context.data)}
    for count, rounds in ((100_000, context.rounds), (1_000_000, 1)):
        path = _write_random_results(context, count)
        table[f"evaluate, {count:,} detections"] = time_command(
            "evaluate", context.data, "--detections", path, rounds=rounds
        )
        scoring = partial(tfssd.evaluate, context.dataset, detections=path)
        table[f"the same through `tfssd.evaluate`, {count:,}"] = _measure_seconds(scoring, rounds)
    return table


def measure_start(context: BenchmarkContext) -> Table:
    """Seconds and peak memory for one photo at scale 1, from process start to exit."""
    detect = ["-m", "tfssd", "detect", str(context.test_samples[0].path), "--scale", "1"]
    model_option = ["--model", str(context.fast)] if context.default_model else []
    commands = {
        "import tensorflow": ["-c", "import tensorflow"],
        "tfssd detect": [*detect, *model_option],
        "tfssd detect, on Keras": [*detect, "--model", str(find_keras_file(context.fast))],
    }
    seconds, gigabytes = {name: [] for name in commands}, {}
    for name in list(commands) * context.rounds:
        launcher = [sys.executable, "-c", LAUNCHER_SCRIPT, sys.executable, *commands[name]]
        elapsed, kibibytes = map(float, subprocess.check_output(launcher).split())
        seconds[name].append(elapsed)
        gigabytes[name] = round(kibibytes * 1024 / 1e9, 2)
    return {
        name: {
            "seconds": format_spread(values),
            "of the import": format_spread(
                np.divide(values, seconds["import tensorflow"]).tolist()
            ),
            "peak GB": gigabytes[name],
        }
        for name, values in seconds.items()
    }


def _measure_seconds(function: Callable[[], object], rounds: int) -> dict[str, str]:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return {"seconds": format_spread(times)}


def _write_random_results(context: BenchmarkContext, count: int) -> Path:
    rng, path = np.random.default_rng(0), context.work_directory / f"random{count}.json"
    corners = rng.uniform(0, 700, (count, 2))
    columns = (
        rng.choice([sample.id for sample in context.test_samples], count),
        rng.choice(context.dataset.classes, count),
        rng.random(count).round(5),
        np.hstack([corners, corners + rng.uniform(20, 150, (count, 2))]).round(2),
    )
    keys, rows = (
        ("image", "label", "score", "box"),
        zip(*(column.tolist() for column in columns), strict=True),
    )
    path.write_text(json.dumps([dict(zip(keys, row, strict=True)) for row in rows]))
    return path


SUITES = {
    "training": measure_training,
    "gpu": measure_gpu_training,
    "memory": measure_memory,
    "loader": measure_loader,
    "detection": measure_detection,
    "directory": measure_directory,
    "validation": measure_validation,
    "quantisation": measure_quantization,
    "scene": measure_scene,
    "start": measure_start,
    "commands": measure_commands,
}
