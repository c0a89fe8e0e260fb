"""tfssd's side of each benchmark."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.workers import serve
from tfssd.process import configure_process

Job = Callable[[], float]


def _load_examples(data: str, copy_count: int = 1, **settings: Any) -> tuple[Any, Any, Any]:
    from tfssd.config.presets import make_train_config
    from tfssd.data.examples import TrainingExamples
    from tfssd.data.loader import load_dataset
    from tfssd.data.splits import samples_in, with_splits
    from tfssd.modeling.build import make_model_config

    dataset = load_dataset(data)
    config = make_train_config(**{"variant": "dc-cbam-fl", "preset": "paper"} | settings)
    model_config = make_model_config(dataset.classes, config)
    samples = samples_in(with_splits(dataset), "train") * copy_count
    examples = TrainingExamples(samples, config, model_config)
    examples.cache.preload()
    return examples, config, model_config


def training(data: str, batch_size: int, steps: int, **settings: Any) -> Job:
    from tfssd.modeling.build import build_network
    from tfssd.training.devices import find_devices
    from tfssd.workflows.train import make_trainer

    devices = find_devices()
    examples, config, model_config = _load_examples(data, batch_size=batch_size, **settings)
    model = build_network(model_config, weights=config.weights)
    trainer, step_counter = make_trainer(model, examples, config, devices), itertools.count()

    def count_images() -> float:
        losses = [trainer.start_step(next(step_counter), 1e-5) for _ in range(steps)]
        float(losses[-1]["loss"])  # waits for the device
        return batch_size * steps

    return count_images


def input_pipeline(data: str, copies: int) -> Job:
    from tfssd.data.pipeline import build_training_pipeline

    examples, config, _ = _load_examples(data, copies)
    first_steps = itertools.count(0, 40)

    def count_images() -> float:
        # A new pipeline each time, so that nothing is prefetched between measurements.
        batches = build_training_pipeline(examples, config.batch_size, first_step=next(first_steps))
        return sum(len(images) for images, _ in batches.take(40))

    return count_images


def batch_loader(data: str, use_processes: bool, core_count: int) -> Job:
    from tfssd.data import batch_loader

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    batch_loader.MAX_POOL_SIZE = core_count
    examples, config, _ = _load_examples(data, variant="fast", preset="gpu", cache_gb=4)

    def count_images() -> float:
        loader = batch_loader.BatchLoader(examples, config.batch_size, use_processes=use_processes)
        count = sum(len(images) for images, _ in itertools.islice(loader, 30 * core_count))
        return count + sum(len(future.result()[0]) for future in loader._futures)

    return count_images


def detection(model: str, images: list[str], score: float) -> Job:
    from tfssd import Detector

    detector = Detector(model, score=score)
    return lambda: len([detector(image) for image in images])


def directory(model: str | None, images: list[str], score: float, scale: float) -> Job:
    from tfssd import Detector

    detector = Detector(model, score=score, scale=scale)
    return lambda: len(list(detector.detect_all(images)))


def scene(
    model: str, path: str, out: str, score: float, scale: float, area: list | None = None
) -> Job:
    import shapely

    from tfssd import Detector
    from tfssd.imaging.loader import open_image
    from tfssd.inference.writers import ImageResult, get_writer

    detector = Detector(model, score=score, scale=scale, area=area and shapely.box(*area))

    def work() -> float:
        opened = open_image(path)
        get_writer(Path(out))(
            [ImageResult(Path(path), detector(opened), opened.georeference)], Path(out)
        )
        return opened.width * opened.height / 1e6

    return work


if __name__ == "__main__":
    configure_process()
    jobs = training, input_pipeline, batch_loader, detection, directory, scene
    serve({job.__name__: job for job in jobs})
