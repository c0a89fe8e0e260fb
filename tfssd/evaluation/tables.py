"""Metrics as text and CSV."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfssd.inference.postprocessing import EVAL_SCORE_THRESHOLD
from tfssd.utils.file_io import write_csv, write_json, write_text
from tfssd.utils.outputs import check_json_output, check_output_file, check_text_output
from tfssd.utils.text_table import format_table

Row = dict[str, Any]

SMALLEST_THIRD_TITLE = "mAP50, smallest third"


def format_metrics(metrics: Row) -> str:
    rows = [
        [name, entry["objects"], f"{entry['ap']:.3f}", f"{entry['ap_voc07']:.3f}"]
        for name, entry in metrics["classes"].items()
    ]
    text = (
        f"{format_table(['class', 'objects', 'AP', 'AP (VOC07)'], rows)}\n\n"
        f"mAP{metrics['iou'] * 100:g} {metrics['map50']:.3f} (VOC07 {metrics['map50_voc07']:.3f}), "
        f"mAP50-95 {metrics['map50_95']:.3f}, on {metrics['images']} images"
        f"{', by polygon IoU' if metrics['rotated'] else ''}\n"
        f"recall {metrics['recall']:.3f} and precision {metrics['precision']:.3f} "
        f"at score {metrics['score_threshold']:g}"
    )
    if unscored := metrics["unscored_detections"]:
        counts = ", ".join(f"{name} {count}" for name, count in unscored.items())
        text += f"\ndetections of classes that have no labelled object, not in mAP: {counts}"
    return text


def format_comparison(rows: list[Row]) -> str:
    """Return one column per detector, in percent, with each change from the first detector."""

    def format_row(title: str, key: str, show: Callable[[Any], str] = "{:.1%}".format) -> list[str]:
        cells = ("" if row.get(key) is None else show(row[key]).rstrip("%") for row in rows)
        return [title, *cells]

    def format_change(key: str) -> list[str]:
        cells = (
            "{:+.1f} [{:+.1f}, {:+.1f}]".format(
                *(100 * value for value in (row[f"{key}_change"], *row[f"{key}_interval"]))
            )
            for row in rows[1:]
        )
        return ["  change [95% interval]", "", *cells]

    lines = [
        *(
            [name, *(f"{100 * row['classes'][name]:.1f}" for row in rows)]
            for name in rows[0]["classes"]
        ),
        format_row("mAP50", "map50"),
        format_change("map50"),
        format_row("mAP50-95", "map50_95"),
        *(
            format_row(f"mAP50, COCO {size}", f"map50_{size}")
            for size in ("small", "medium", "large")
        ),
        format_row(SMALLEST_THIRD_TITLE, "map50_smallest_third"),
        format_change("map50_smallest_third"),
        format_row(f"recall at score {EVAL_SCORE_THRESHOLD}", "recall"),
        format_change("recall"),
        format_row("frames/s", "fps", "{:.2f}".format),
        format_row("parameters", "parameters", "{:,}".format),
        format_row("seeds", "seeds", str),
    ]
    return format_table(["", *(row["name"] for row in rows)], lines)


def check_comparison_outputs(directory: Path) -> None:
    """Raise UserError unless `write_comparison` would replace only its own earlier files."""

    def is_comparison_table(path: Path) -> bool:
        lines = path.read_text(encoding="utf-8").splitlines()
        is_table = all(line.startswith("|") for line in lines if line)
        return is_table and any(SMALLEST_THIRD_TITLE in line for line in lines)

    check_text_output(directory / "table.csv", "comparison", "name,map50,map50_voc07,")
    check_output_file(directory / "table.md", "comparison", is_comparison_table)
    check_json_output(directory / "table.json", "comparison", ("name", "map50_by_seed"))


def write_comparison(rows: list[Row], directory: Path) -> None:
    check_comparison_outputs(directory)
    flat_rows = list(map(_flatten_row, rows))
    columns = list(dict.fromkeys(key for row in flat_rows for key in row))
    write_csv(directory / "table.csv", columns, (map(row.get, columns) for row in flat_rows))
    write_text(directory / "table.md", format_comparison(rows) + "\n")
    write_json(directory / "table.json", rows)


def _flatten_row(row: Row) -> Row:
    flat_row = {key: value for key, value in row.items() if not isinstance(value, list | dict)}
    for key, value in row.items():
        if key.endswith(("_interval", "_range")):
            flat_row[f"{key}_low"], flat_row[f"{key}_high"] = value
    return flat_row | {f"ap {name}": ap for name, ap in row["classes"].items()}
