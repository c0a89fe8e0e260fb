import os
import shutil
import warnings

import numpy as np
import pytest

from tests.helpers import run_python, write_file
from tfssd.visualization import fonts
from tfssd.visualization.drawing import draw_caption
from tfssd.visualization.figures import save_figure
from tfssd.visualization.scores import plot_confusion


@pytest.fixture(autouse=True)
def system_fonts(monkeypatch, tmp_path):
    """A broken font file, and one that has glyphs which DejaVu Sans lacks."""
    stix = shutil.copy(fonts.get_default_font().with_name("STIXGeneralItalic.ttf"), tmp_path)
    paths = [write_file(tmp_path / "broken.ttf", "text"), tmp_path / stix]
    monkeypatch.setattr(fonts, "list_system_fonts", lambda: paths)
    fonts._find_best_font.cache_clear()
    yield paths
    fonts._find_best_font.cache_clear()


def test_font_falls_back_to_system_font_then_to_escapes(system_fonts):
    assert fonts.select_font("höhe корабль") == (fonts.get_default_font(), "höhe корабль")
    assert fonts.select_font("a\U0001d49c") == (system_fonts[1], "a\U0001d49c")
    assert fonts.select_font("ö油") == (fonts.get_default_font(), r"ö\u6cb9")


def test_captions_without_glyphs_stay_distinct():
    images = np.zeros((2, 30, 120, 3), np.uint8)
    for image, text in zip(images, ("油罐", "飞机"), strict=True):
        draw_caption(image, text, (0, 0), (255, 255, 255))
    assert (images[0] != images[1]).sum() > 200


def test_plot_has_no_missing_glyphs(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Matplotlib warns of each missing glyph
        figure = plot_confusion(np.eye(3, dtype=int), ["油罐", "\U0001d49c", "_$a^$"])
        save_figure(figure, tmp_path / "a.png")
    assert figure.axes[0].get_yticklabels()[0].get_text() == r"\u6cb9\u7f50"


def test_drawing_and_plotting_need_no_home_directory(tmp_path):
    script = """
import pathlib, sys, numpy
from tfssd.visualization import drawing, figures
image = numpy.zeros((30, 90, 3), "uint8")
drawing.draw_caption(image, "\\u6cb9", (0, 0), (255, 255, 255))
drawing.save_image(image, pathlib.Path(sys.argv[1], "a.jpg"))
figures.save_figure(figures.create_figure(1, 1), pathlib.Path(sys.argv[1], "b.png"))
"""
    environment = {"PATH": os.environ["PATH"], "HOME": os.devnull}
    run_python("-c", script, tmp_path, env=environment)
    assert (tmp_path / "a.jpg").exists() and (tmp_path / "b.png").exists()
