"""Validation during training, which selects the score threshold and `best.keras`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import keras
import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.config.train_config import TrainConfig
from tfssd.data.chips import open_sample
from tfssd.evaluation.evaluator import detect_samples
from tfssd.evaluation.voc_metrics import compute_voc_metrics
from tfssd.imaging.loader import open_image
from tfssd.inference.detector import Detector
from tfssd.inference.runtimes.loader import open_keras_model
from tfssd.modeling.layers.detection_decoder import get_model_config, set_model_config
from tfssd.storage.checkpoint import TrainingProgress
from tfssd.storage.event_files import EventWriter
from tfssd.storage.model_files import save_model
from tfssd.storage.run_directory import RunDirectory
from tfssd.structures.dataset import Sample
from tfssd.structures.detections import Detections
from tfssd.training.trainer import Trainer
from tfssd.utils.logging import log
from tfssd.utils.types import Array
from tfssd.visualization.drawing import draw_overview

MAP75_WEIGHT = 0.25  # mAP50 alone saturates, and then ignores how tight the boxes are
# With fewer val objects the score is too noisy to select a model, so the last one is the best.
MIN_RELIABLE_OBJECT_COUNT = 50
PRIOR_THRESHOLD = 0.35
PREVIEW_COUNT, PREVIEW_SIZE = 4, 512
# All validations together see this fraction of the training pixels, each at a third of the cost.
BUDGET_FRACTION, MIN_BUDGET_PIXELS = 0.05, 12_000_000
LAST_VALIDATION_FRACTION = 0.7  # of the budget
TRAINING_PIXELS_PER_SECOND = 800_000  # on 2 cores; a constant, so that a resumed run agrees


def choose_threshold(best_f1_threshold: float, object_count: int) -> float:
    """Move the threshold of the best val F1 toward `PRIOR_THRESHOLD` if val has few objects."""
    weight = min(1, object_count / MIN_RELIABLE_OBJECT_COUNT)
    return round(weight * best_f1_threshold + (1 - weight) * PRIOR_THRESHOLD, 4)


def select_validation_samples(
    samples: Sequence[Sample], config: TrainConfig, model_config: ModelConfig
) -> tuple[list[Sample], list[Sample]]:
    """Return the samples of the intermediate validations and of the last, within their budget."""
    pixel_counts = np.array(
        [math.prod(model_config.get_network_size(s.size, s.resolution)) for s in samples]
    )
    if config.minutes:
        training_pixels = 60 * config.minutes * TRAINING_PIXELS_PER_SECOND
    else:
        training_pixels = (config.steps or 0) * config.batch_size * config.crop**2
    budget = max(BUDGET_FRACTION * training_pixels, MIN_BUDGET_PIXELS)
    if config.validations * pixel_counts.sum() <= budget:
        return list(samples), list(samples)
    # Images without objects come last, so that a small subset still has a score.
    order = sorted(
        np.random.default_rng(0).permutation(len(samples)),
        key=lambda index: bool(samples[index].difficult.all()),
    )

    def select_within(max_pixels: float) -> list[Sample]:
        count = max(1, int(np.searchsorted(pixel_counts[order].cumsum(), max_pixels, "right")))
        return [samples[index] for index in sorted(order[:count])]

    last_pixels = min(pixel_counts.sum(), LAST_VALIDATION_FRACTION * budget)
    intermediate_pixels = (budget - last_pixels) / max(1, config.validations - 1)
    return select_within(min(intermediate_pixels, last_pixels)), select_within(last_pixels)


class Validator:
    def __init__(
        self, trainer: Trainer, model: keras.Model, samples: Sequence[Sample], run: RunDirectory
    ) -> None:
        """`model` receives the trainer's weights, and is scored and saved."""
        self.trainer, self.model, self.run = trainer, model, run
        self._intermediate_samples, self._last_samples = select_validation_samples(
            samples, trainer.config, get_model_config(model)
        )
        self._uses_all_samples = len(self._intermediate_samples) == len(samples)
        if not self._uses_all_samples:
            log.info(
                "validation scores %d of %d val images during the run, and %d at its end",
                *(len(self._intermediate_samples), len(samples), len(self._last_samples)),
            )

    @cached_property
    def detector(self) -> Detector:
        return Detector(open_keras_model(self.model, follows_updates=True))

    def __call__(self, progress: TrainingProgress, events: EventWriter) -> dict[str, float]:
        self.trainer.assign_eval_weights(self.model)
        is_last = progress.validations >= self.trainer.config.validations
        samples = self._last_samples if is_last else self._intermediate_samples
        object_count = sum(int((~sample.difficult).sum()) for sample in samples)
        metrics, threshold, fitness = {}, PRIOR_THRESHOLD, progress.best
        if object_count:
            classes = get_model_config(self.model).classes
            detections = detect_samples(self.detector, samples, classes)
            voc_metrics = compute_voc_metrics(samples, detections, classes)
            map75 = compute_voc_metrics(samples, detections, classes, iou=0.75).map50
            metrics = {"val_map50": voc_metrics.map50, "val_map75": map75}
            threshold = choose_threshold(voc_metrics.best_threshold, object_count)
            if object_count >= MIN_RELIABLE_OBJECT_COUNT and self._uses_all_samples:
                fitness = (1 - MAP75_WEIGHT) * voc_metrics.map50 + MAP75_WEIGHT * map75
            previews = self._draw_previews(samples, detections, threshold)
            events.add_images(progress.step, "val_detections", previews)
        model_config = replace(get_model_config(self.model), score_threshold=threshold)
        set_model_config(self.model, model_config)
        save_model(self.model, self.run.last)
        if fitness >= progress.best:
            progress.best = fitness
            save_model(self.model, self.run.best)
        return metrics

    def _draw_previews(
        self, samples: Sequence[Sample], detections: Sequence[Detections], threshold: float
    ) -> list[Array]:
        model_config = get_model_config(self.model)
        indices = [index for index, sample in enumerate(samples) if len(sample.labels)]
        previews = []
        for index in indices[:: max(1, len(indices) // PREVIEW_COUNT)][:PREVIEW_COUNT]:
            sample = samples[index]
            confident = detections[index][detections[index].scores >= threshold]
            confident = confident.scale_and_shift((1, 1), (-sample.window[0], -sample.window[1]))
            source = open_sample(
                sample, source=open_image(sample.path, model_config.bands, model_config.value_range)
            )
            previews.append(draw_overview(source, confident, PREVIEW_SIZE))
        return previews
