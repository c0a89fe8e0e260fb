"""Scoring a model or a results file on a split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tfssd.data.chips import MAX_UNCUT_SIZE
from tfssd.data.class_map import check_class_map, select_mapped_classes
from tfssd.data.labelled_area import exclude_unlabelled_ground, restrict_to_layer
from tfssd.data.loader import load_dataset
from tfssd.data.split_record import find_trained_samples
from tfssd.data.splits import MIN_SCENE_SIZE_TO_INFER_AREA, get_split_samples, with_splits
from tfssd.errors import UserError
from tfssd.evaluation.evaluator import Evaluation, detect_samples, relabel_detections
from tfssd.evaluation.matching import has_polygons
from tfssd.evaluation.results import read_results
from tfssd.evaluation.voc_metrics import compute_voc_metrics
from tfssd.inference.detector import Detector
from tfssd.inference.postprocessing import EVAL_SCORE_THRESHOLD
from tfssd.structures.dataset import Dataset, Sample, get_labels_by_name, normalize_class_name
from tfssd.structures.detections import Detections
from tfssd.utils.logging import log
from tfssd.workflows.model_splits import get_run_data_options, get_version1_splits

if TYPE_CHECKING:
    import keras

MIN_RELIABLE_OBJECT_COUNT = 20


def evaluate(
    data: str | Path | Dataset,
    model: "str | Path | keras.Model | None" = None,
    *,
    detections: str | Path | None = None,
    split: str = "test",
    classes: Sequence[str] | None = None,
    class_map: Mapping[str, str] | None = None,
    area: str | Path | None = None,
    iou: float = 0.5,
    inclusive: bool = False,
    score: float | None = None,
    scale: float | Literal["auto"] | None = None,
    bands: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Score a model or a results file, and return what `tfssd evaluate --json` prints.

    Args:
        data: A dataset, or the path of one.
        model: A run directory, a `.keras` file, an export or a Keras model. By default, the
            shipped model. Test images that it was trained on are left out.
        detections: A results file to score instead of a model.
        split: "train", "val", "test" or "all".
        classes: The classes to score. By default, all that the model has.
        class_map: The model's class name by the dataset's. By default, that of the model's run.
        area: A vector layer whose polygons are the labelled ground. By default, that of the
            model's run if `data` is its dataset; otherwise it is inferred from the boxes.
        iou: The least IoU of a true positive.
        inclusive: Add 1 to box sizes, as the Pascal VOC devkit does.
        score: The threshold for precision and recall. By default, the model's own.
        scale: The factor by which images are enlarged for the model, or "auto".
        bands: A raster's red, green and blue bands, or one band, counted from 1.
    """
    evaluation = run_evaluation(
        data,
        model,
        detections=detections,
        split=split,
        classes=classes,
        class_map=class_map,
        area=area,
        iou=iou,
        inclusive=inclusive,
        score=score,
        scale=scale,
        bands=bands,
    )
    return evaluation.compute_metrics()


def run_evaluation(
    data: str | Path | Dataset,
    model: "str | Path | keras.Model | None" = None,
    *,
    detections: str | Path | None = None,
    split: str = "test",
    classes: Sequence[str] | None = None,
    class_map: Mapping[str, str] | None = None,
    area: str | Path | None = None,
    iou: float = 0.5,
    inclusive: bool = False,
    score: float | None = None,
    scale: float | Literal["auto"] | None = None,
    bands: Sequence[int] | None = None,
) -> Evaluation:
    """Return the detections and matches that `evaluate`, with the same parameters, summarizes."""
    if model is not None and detections is not None:
        raise UserError(f"Received model={model} and detections={detections}: give only one")
    if not 0 < iou <= 1:
        raise UserError(f"iou must be above 0 and at most 1, but is {iou}")
    if score is not None and not 0 <= score <= 1:
        raise UserError(f"score must be from 0 to 1, but is {score}")
    dataset = load_dataset(data)
    run_class_map, run_area = get_run_data_options(model, dataset)
    class_map = run_class_map if class_map is None else class_map
    detector = Detector(model, scale=scale, bands=bands) if detections is None else None
    if detector and class_map is not run_class_map:
        check_class_map(class_map, detector.classes)

    mapped = _divide_dataset(dataset, split, area or run_area, detector, model)
    dataset = select_mapped_classes(mapped, class_map, classes)
    mapped = mapped.rename_classes(class_map)
    if detector:
        dataset = _select_model_classes(dataset, detector.classes)
    samples, trained_count, excluded_count = _select_samples(dataset, split, detector)

    if detector:
        results = detect_samples(detector, samples, detector.classes)
        threshold, bands = detector.score, detector.bands
    else:
        assert detections is not None
        results, threshold = read_results(Path(detections), mapped, samples), EVAL_SCORE_THRESHOLD
    threshold = threshold if score is None else score
    relabelled = relabel_detections(results, dataset.classes)
    metrics = compute_voc_metrics(
        samples, relabelled, dataset.classes, iou=iou, inclusive=inclusive
    )
    if metrics.object_count < MIN_RELIABLE_OBJECT_COUNT:
        log.warning(
            "the %s split has only %d object(s), so each one moves recall by %.2f",
            *(split, metrics.object_count, 1 / metrics.object_count),
        )
    if has_polygons(results) and not any(sample.has_rotated_boxes for sample in samples):
        log.warning("the detections are rotated but the labels are upright, which lowers their IoU")
    deselected = set(mapped.classes) - set(dataset.classes)
    unscored = _count_other_classes(results, [*metrics.curves, *deselected], threshold)
    return Evaluation(
        *(samples, relabelled, dataset.classes, metrics, iou, threshold),
        bands=tuple(bands) if bands else None,
        value_range=detector.model_config.value_range if detector else None,
        unscored_detections=unscored,
        trained_count=trained_count,
        excluded_count=excluded_count,
    )


def _divide_dataset(
    dataset: Dataset, split: str, area: str | Path | None, detector: Detector | None, model: object
) -> Dataset:
    if split != "all":
        if not detector:
            return with_splits(dataset, area=area)
        saved = get_version1_splits(dataset, detector.model_config, model)
        return with_splits(dataset, saved, record=detector.model_config.split_record, area=area)
    if area:
        return replace(dataset, samples=tuple(restrict_to_layer(dataset.samples, Path(area))))
    if dataset.splits:  # a dataset that comes divided is scored as it is published
        return dataset
    is_map = dataset.format == "layer" or (len(dataset) == 1 and dataset.samples[0].resolution)
    min_size = MIN_SCENE_SIZE_TO_INFER_AREA if is_map else MAX_UNCUT_SIZE + 1
    return replace(dataset, samples=tuple(exclude_unlabelled_ground(dataset.samples, min_size)))


def _select_samples(
    dataset: Dataset, split: str, detector: Detector | None
) -> tuple[list[Sample], int, int]:
    """Return the samples to score, and the counts of trained samples in them and left out."""
    samples = get_split_samples(dataset, split)
    if all(sample.difficult.all() for sample in samples):
        remedy = "label more objects"
        if split != "all":
            remedy += ", or use --split all, which includes the training images"
        raise UserError(f"The {split} split of {dataset.root} has no objects to score: {remedy}")
    record = detector.model_config.split_record if detector else {}
    trained = set(find_trained_samples(samples, record))
    if split != "test":
        if trained and split != "train":
            log.warning(
                "the model was trained on %d of these %d images", len(trained), len(samples)
            )
        return samples, len(trained), 0
    samples = [sample for sample in samples if sample not in trained]
    if all(sample.difficult.all() for sample in samples):
        raise UserError(
            f"The model was trained on every test image of {dataset.root} that has objects: "
            "score other images, or use --split all"
        )
    if trained:
        log.warning(
            "%d test image(s) are left out because the model was trained on them, such as %s",
            *(len(trained), min(sample.id for sample in trained)),
        )
    return samples, 0, len(trained)


def _select_model_classes(dataset: Dataset, model_classes: Sequence[str]) -> Dataset:
    labels = get_labels_by_name(model_classes)
    missing = [name for name in dataset.classes if normalize_class_name(name) not in labels]
    if len(missing) == len(dataset.classes):
        raise UserError(
            f"{dataset.root} has none of the model's classes ({', '.join(model_classes)}): "
            "map them with --class-map dataset_name=model_name"
        )
    if missing:
        log.warning(
            "not scored, since the model lacks them: %s (see --class-map)", ", ".join(missing)
        )
    return dataset.select_classes([name for name in dataset.classes if name not in missing])


def _count_other_classes(
    results: Sequence[Detections], classes: Sequence[str], threshold: float
) -> dict[str, int]:
    """Count the detections that reach `threshold` and are of none of `classes`."""
    counts = Counter(str(name) for d in results for name in d[d.scores >= threshold].names)
    labels = get_labels_by_name(classes)
    return {name: n for name, n in counts.most_common() if normalize_class_name(name) not in labels}
