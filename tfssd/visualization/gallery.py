"""The paper's Figure 10, and attention maps."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from tfssd.errors import UserError
from tfssd.imaging.loader import open_image
from tfssd.inference.detector import Detector
from tfssd.inference.preprocessing import Preprocessor
from tfssd.modeling.attention_gates import compute_attention_gates
from tfssd.storage.model_files import load_model
from tfssd.visualization.drawing import draw_overview
from tfssd.visualization.figures import create_figure, escape_text, get_font_families

OVERVIEW_SIZE = 600


def plot_side_by_side(runs: Sequence[Path], images: Sequence[Path]) -> Figure:
    """Plot detections, with a row for each image and a column for each run."""
    figure = create_figure(3.5 * len(runs), 3 * len(images))
    grid = figure.subplots(len(images), len(runs), squeeze=False)
    for column, run in zip(grid.T, runs, strict=True):
        column[0].set_title(escape_text(run.name), family=get_font_families([run.name]))
        detector = Detector(run)
        for axes, path in zip(column, images, strict=True):
            source = open_image(path, detector.bands, detector.model_config.value_range)
            axes.imshow(draw_overview(source, detector(source), OVERVIEW_SIZE))
            axes.set_axis_off()
    return figure


def plot_attention(run: Path, image: Path) -> Figure:
    """Plot each CBAM layer's spatial gate over the image, and its channel gate."""
    model = load_model(run)
    config = model.model_config
    source, preprocessor = open_image(image, config.bands, config.value_range), Preprocessor(config)
    pixels = preprocessor.read(source, preprocessor.list_views(source)[0]).pixels
    if pixels is None or not (gates := compute_attention_gates(model, pixels)):
        raise UserError(f"{run} has no CBAM layer, or the first tile of {image} is nodata")
    figure = create_figure(9, 3.5 * len(gates))
    rows = figure.subplots(len(gates), 2, squeeze=False)
    for (left, right), (name, (channel, spatial)) in zip(rows, gates.items(), strict=True):
        extent = left.imshow(pixels).get_extent()
        figure.colorbar(left.imshow(spatial, alpha=0.6, extent=extent, cmap="magma"))
        left.set(title=f"{name}: spatial gate", xticks=[], yticks=[])
        right.plot(sorted(channel))
        right.set(title=f"{name}: channel gate", xlabel="channels, sorted", ylim=(0, 1.02))
    return figure
