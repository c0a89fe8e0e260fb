"""Plots of an evaluation, and of a comparison."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from tfssd.evaluation.voc_metrics import DetectionMetrics
from tfssd.utils.types import Array
from tfssd.visualization.figures import create_figure, escape_text, get_font_families

LEGEND_ROW_COUNT = 20
LINE_STYLES = ("-", "--", ":", "-.")


def plot_precision_recall(metrics: DetectionMetrics) -> Figure:
    column_count = math.ceil(len(metrics.curves) / LEGEND_ROW_COUNT) or 1
    column_width = 1.2 + 0.09 * max(map(len, metrics.curves), default=0)  # inches
    figure = create_figure(6 + column_count * column_width, 5)
    axes = figure.subplots()
    axes.set_prop_cycle(cycler(linestyle=LINE_STYLES) * rcParams["axes.prop_cycle"])
    for name, curve in metrics.curves.items():
        axes.step(curve.recall, curve.envelope, label=f"{escape_text(name)} {curve.ap:.3f}")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.01))
    figure.legend(
        title="AP",
        loc="outside right upper",
        ncols=column_count,
        prop={"family": get_font_families(metrics.curves)},
    )
    return figure


def plot_confusion(matrix: Array, names: Sequence[str]) -> Figure:
    families = get_font_families(names)
    figure_size = min(3 + 0.4 * len(names), 20)
    figure, labels = create_figure(figure_size, figure_size), list(map(escape_text, names))
    axes = figure.subplots()
    row_fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(matrix):
        color = "white" if row_fractions[row, column] > 0.6 else "black"
        axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=color)
    axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", family=families)
    axes.set_yticks(range(len(names)), labels, family=families)
    axes.set(xlabel="detected", ylabel="labelled")
    return figure


def plot_comparison(rows: Sequence[Mapping[str, Any]], published: Mapping[str, float]) -> Figure:
    """Plot the mAP50 of `tfssd compare`'s rows, published values, and confidence intervals."""
    figure, names = create_figure(10, 3.2), [escape_text(row["name"]) for row in rows]
    map_axes, change_axes = figure.subplots(1, 2, sharey=True)
    map_axes.barh(names, [row["map50"] for row in rows], label="measured")
    published_values = [published.get(row["name"], np.nan) for row in rows]
    map_axes.plot(published_values, range(len(rows)), "kD", label="paper, on its own data")
    families = get_font_families(row["name"] for row in rows)
    map_axes.tick_params(axis="y", labelfontfamily=families)
    map_axes.set(xlabel="mAP50", xlim=(0, 1))
    map_axes.invert_yaxis()
    for index, row in enumerate(rows[1:], 1):
        change_axes.plot(row["map50_interval"], (index, index), "C0")
        change_axes.plot(row["map50_change"], index, "C0o")
    change_axes.axvline(0, color="gray")
    change_axes.set_xlabel(f"change from {names[0]}, with its 95% interval", family=families)
    figure.legend(loc="outside upper left", ncols=2)
    return figure
