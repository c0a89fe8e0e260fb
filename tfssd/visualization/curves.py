"""Loss and validation curves."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfssd.storage.run_directory import RunDirectory, read_log
from tfssd.visualization.figures import create_figure, escape_text, get_font_families, save_figure

LOSS_POINT_COUNT = 100  # the loss of single steps is too noisy to plot


def plot_training(logs: Mapping[str, Path]) -> Figure:
    """Plot the paper's Figure 9 and the validation mAP, from `log.csv` paths by name."""
    figure = create_figure(10, 3.8)
    loss_axes, map_axes = figure.subplots(1, 2)
    for name, path in logs.items():
        log = read_log(path)
        bins = np.array_split(np.arange(len(log["step"])), min(LOSS_POINT_COUNT, len(log["step"])))
        steps, losses = ([log[key][rows].mean() for rows in bins] for key in ("step", "loss"))
        loss_axes.plot(steps, losses, label=escape_text(name))
        is_validated = ~np.isnan(log["val_map50"])
        map_axes.plot(log["step"][is_validated], log["val_map50"][is_validated], marker="o")
    loss_axes.set(xlabel="step", ylabel="training loss", ylim=(0, None))
    map_axes.set(xlabel="step", ylabel="validation mAP50", ylim=(0, 1), xlim=loss_axes.get_xlim())
    loss_axes.legend(prop={"family": get_font_families(logs)})
    return figure


def save_run_curves(run: RunDirectory) -> None:
    save_figure(plot_training({run.read_config().variant: run.log}), run.curves)
