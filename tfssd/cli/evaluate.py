"""The `evaluate` and `compare` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tfssd.cli import options
from tfssd.cli.options import Bands, Classes, Data, Json, Labels, Model, Scale, Split


def evaluate(
    data: Data,
    model: Model = None,
    detections: Annotated[Path | None, Option(help="Score this results file instead.")] = None,
    split: Split = "test",
    iou: Annotated[float, Option(help="The least IoU of a true positive.")] = 0.5,
    inclusive: Annotated[
        bool, Option("--inclusive", help="Add 1 to box sizes, as the Pascal VOC devkit does.")
    ] = False,
    score: Annotated[float | None, Option(help="The threshold for recall and precision.")] = None,
    report: Annotated[
        Path | None, Option(help="Write metrics and plots into this directory.")
    ] = None,
    classes: Classes = None,
    more_classes: options.MoreClasses = None,
    class_map: options.ClassMap = None,
    area: Annotated[
        Path | None, Option(help="A vector layer whose polygons are the labelled ground.")
    ] = None,
    labels: Labels = None,
    class_field: options.ClassField = None,
    layer: options.Layer = None,
    scale: Scale = None,
    bands: Bands = None,
    as_json: Json = False,
    imports: options.Imports = None,
) -> None:
    """Score a model, or any detector's results."""
    from tfssd.data.loader import load_dataset
    from tfssd.evaluation.tables import format_metrics
    from tfssd.workflows.evaluate import run_evaluation

    if report:
        from tfssd.workflows.report import check_report_outputs, write_report

        check_report_outputs(report)
    evaluation = run_evaluation(
        load_dataset(data, labels=labels, class_field=class_field, layer=layer),
        model,
        detections=detections,
        split=split,
        classes=options.parse_classes(classes, more_classes),
        class_map=options.parse_class_map(class_map),
        area=area,
        iou=iou,
        inclusive=inclusive,
        score=score,
        scale=options.parse_scale(scale),
        bands=options.parse_bands(bands),
    )
    metrics = evaluation.compute_metrics()
    if as_json:
        options.print_json(metrics)
    else:
        print(format_metrics(metrics))
    if report:
        write_report(evaluation, metrics, report)


def compare(
    runs: Annotated[list[Path], Argument(help="Run directories, or any detector's results files.")],
    data: Annotated[Path | None, Option(help="Default: what the first run trained on.")] = None,
    split: Split = "test",
    out: Annotated[Path | None, Option(help="Write table.md, .csv and .json here.")] = None,
    labels: Labels = None,
    class_field: options.ClassField = None,
    layer: options.Layer = None,
    as_json: Json = False,
    imports: options.Imports = None,
) -> None:
    """The paper's Table 1, with a bootstrap interval for each difference from the first row."""
    from tfssd.evaluation.tables import (
        check_comparison_outputs,
        format_comparison,
        write_comparison,
    )
    from tfssd.workflows.compare import compare_runs

    if out:
        check_comparison_outputs(out)
    rows = compare_runs(
        runs, data, split=split, labels=labels, class_field=class_field, layer=layer
    )
    if as_json:
        options.print_json(rows)
    else:
        print(format_comparison(rows))
    if out:
        write_comparison(rows, out)
