"""The peers' side of each benchmark. Runs in the peers' environment."""

import os
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.workers import serve
from tfssd.utils.telemetry import disable_telemetry

Job = Callable[[], float]
YOLO_EXPORT_SIZE = (448, 640)  # its native padded size for a typical image


def _select_memory_format(model: object, run_job: Job) -> Job:
    import torch

    if next(model.parameters()).is_cuda:  # tensor cores use this layout
        model.to(memory_format=torch.channels_last)
        return run_job
    seconds = {}
    for layout in (torch.contiguous_format, torch.channels_last):
        model.to(memory_format=layout)
        run_job()
        start = time.perf_counter()
        run_job()
        seconds[layout] = time.perf_counter() - start
    model.to(memory_format=min(seconds, key=seconds.get))
    return run_job


def make_training_job(data: str, batch_size: int, steps: int, **changes: object) -> Job:
    """The batch is built in advance, so the peer's input pipeline is not timed."""
    import torch

    from benchmarks.peers.torchvision_ssd import Trainer

    torch.backends.cudnn.benchmark = True
    trainer = Trainer(data, batch_size=batch_size, frozen_stages=0, clip_norm=None, **changes)
    batch = trainer.batch(0)
    step = _select_memory_format(trainer.model, lambda: trainer.step(batch, 1e-5))
    return lambda: batch_size * len([step() for _ in range(steps)])


def make_detection_job(weights: str, classes: int, images: list[str], score: float) -> Job:
    import torch

    from benchmarks.peers.torchvision_ssd import build_ssd, detect

    model = build_ssd(classes, score_thresh=score).eval()
    model.load_state_dict(torch.load(weights))
    _select_memory_format(model, lambda: detect(model, images[0]))
    return lambda: len([detect(model, image) for image in images])


def _export_yolo_to_openvino(model: object, directory: Path, calibration: list[str]) -> Path:
    """Export through ONNX, because Ultralytics' own OpenVINO export needs an older torch."""
    import cv2
    import nncf
    import openvino
    import torch
    import yaml

    network, size = model.model.fuse().eval(), YOLO_EXPORT_SIZE
    network.model[-1].export, network.model[-1].format = True, "openvino"
    torch.onnx.export(network, (torch.zeros(1, 3, *size),), directory / "model.onnx", verbose=False)
    graph = openvino.Core().read_model(directory / "model.onnx")
    if calibration:
        inputs = [
            cv2.dnn.blobFromImage(cv2.imread(path), 1 / 255, size[::-1]) for path in calibration
        ]
        graph = nncf.quantize(graph, nncf.Dataset(inputs), subset_size=len(inputs))
    out = directory / "yolo_openvino_model"
    openvino.save_model(graph, out / "model.xml", compress_to_fp16=False)
    metadata = {
        "task": "detect",
        "stride": 32,
        "batch": 1,
        "imgsz": list(size),
        "names": model.names,
    }
    (out / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return out


def make_yolo_job(classes: int, images: list[str], runtime: str, streams: bool = False) -> Job:
    """The model is untrained, so it detects nothing and its postprocessing has no cost.

    With `streams`, it reads the images as one source, which it prefetches, on one or two threads.
    """
    directory = tempfile.TemporaryDirectory()
    # Ultralytics sends no analytics when offline, and writes its settings to YOLO_CONFIG_DIR.
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    os.environ["YOLO_CONFIG_DIR"] = directory.name
    import torch
    import ultralytics
    import yaml

    from tfssd.utils.environment import CPU_COUNT

    source = Path(ultralytics.__file__).parent / "cfg/models/26/yolo26.yaml"
    config = Path(directory.name, "yolo26n.yaml")
    config.write_text(yaml.safe_dump(yaml.safe_load(source.read_text()) | {"nc": classes}))
    model = ultralytics.YOLO(config)
    if runtime != "native":
        path = _export_yolo_to_openvino(
            model, Path(directory.name), images[:16] if runtime == "int8" else []
        )
        model = ultralytics.YOLO(path, task="detect")

    size = 640 if runtime == "native" else YOLO_EXPORT_SIZE

    def detect_source(detector: Any, paths: list[str]) -> int:
        source = Path(directory.name, f"{id(detector)}.txt")
        source.write_text("\n".join(paths))
        return len(list(detector.predict(source, imgsz=size, verbose=False, stream=True)))

    def run_threads(detectors: list[Any]) -> float:
        count = len(detectors)
        with ThreadPoolExecutor(count) as pool:
            return sum(pool.map(detect_source, detectors, (images[i::count] for i in range(count))))

    if streams:
        detectors = [model, ultralytics.YOLO(path, task="detect")]
        jobs = [partial(run_threads, detectors[:count]) for count in (1, 2)]
        return min(jobs, key=lambda job: min(timeit.repeat(job, number=1, repeat=2)))

    def run_job(keep_alive: object = directory) -> float:
        torch.set_num_threads(CPU_COUNT)  # Ultralytics leaves one core idle
        return len([model.predict(image, imgsz=size, verbose=False) for image in images])

    return run_job


def make_sahi_job(**options: Any) -> Job:
    from benchmarks.peers.sahi_scene import make_sliced_detection_job

    return make_sliced_detection_job(**options)


if __name__ == "__main__":
    disable_telemetry()
    serve(
        {
            "training": make_training_job,
            "detection": make_detection_job,
            "yolo": make_yolo_job,
            "sahi": make_sahi_job,
        }
    )
