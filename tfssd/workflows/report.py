"""An evaluation as files."""

from pathlib import Path
from typing import Any

from tfssd.evaluation.error_analysis import compute_confusion_matrix, find_worst_errors
from tfssd.evaluation.evaluator import Evaluation
from tfssd.imaging.value_range import estimate_value_range
from tfssd.utils.file_io import write_csv, write_json
from tfssd.utils.logging import log
from tfssd.utils.outputs import check_image_output, check_json_output, check_text_output
from tfssd.visualization.figures import save_figure
from tfssd.visualization.scores import plot_confusion, plot_precision_recall
from tfssd.visualization.sheets import save_error_sheet

CONFUSION_HEADER = "labelled \\ detected"


def check_report_outputs(directory: Path) -> None:
    """Raise UserError unless `write_report` would replace only its own earlier files."""
    check_json_output(directory / "scores.json", "report", ("map50", "map50_voc07", "max_recall"))
    check_text_output(directory / "confusion.csv", "report", CONFUSION_HEADER)
    check_image_output(directory / "precision_recall.png", "figure")
    check_image_output(directory / "confusion.png", "figure")
    check_image_output(directory / "mistakes.jpg", "error sheet")


def write_report(evaluation: Evaluation, metrics: dict[str, Any], directory: Path) -> None:
    check_report_outputs(directory)
    write_json(directory / "scores.json", metrics)
    save_figure(plot_precision_recall(evaluation.scores), directory / "precision_recall.png")
    matrix, names = compute_confusion_matrix(evaluation), [*evaluation.classes, "(nothing)"]
    rows = ([name, *row] for name, row in zip(names, matrix.tolist(), strict=True))
    write_csv(directory / "confusion.csv", [CONFUSION_HEADER, *names], rows)
    save_figure(plot_confusion(matrix, names), directory / "confusion.png")
    if all(sample.path.exists() for sample in evaluation.samples):
        errors = find_worst_errors(evaluation)
        paths = list(dict.fromkeys(sample.path for sample in evaluation.samples))
        value_range = estimate_value_range(paths, evaluation.bands, evaluation.value_range)
        save_error_sheet(errors, directory / "mistakes.jpg", evaluation.bands, value_range)
    log.info("wrote the report to %s", directory)
