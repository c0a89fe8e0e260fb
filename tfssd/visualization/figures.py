"""Matplotlib figures without pyplot, which would select a backend for the whole process."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font

from tfssd.utils.file_io import atomic_write
from tfssd.utils.outputs import PNG_COMMENT_KEY, get_image_marker
from tfssd.visualization.fonts import select_font


def create_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def get_font_families(texts: Iterable[str]) -> list[str]:
    """Return the fallback list of font families that renders all of `texts`."""
    font_paths = dict.fromkeys(select_font(text)[0] for text in ("", *texts))
    return [_register_font(path) for path in font_paths]


@cache
def _register_font(path: Path) -> str:
    fontManager.addfont(path)  # Matplotlib's font cache omits fonts that were installed later
    return get_font(path).family_name


def escape_text(text: str) -> str:
    """Escape a user's text: math markup, missing glyphs, and the underscore that hides a label."""
    text = select_font(text)[1].replace("$", r"\$")
    return f"\u200b{text}" if text.startswith("_") else text


def save_figure(figure: Figure, path: Path) -> None:
    metadata = {PNG_COMMENT_KEY: get_image_marker("figure")} if path.suffix == ".png" else None
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110, metadata=metadata)
