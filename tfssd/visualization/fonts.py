"""Fonts for users' text: Matplotlib's DejaVu Sans, then those installed on the system."""

from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def get_default_font() -> Path:
    # Importing Matplotlib is slow, and it needs a writable configuration directory.
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"


def select_font(text: str) -> tuple[Path, str]:
    """Return the font with the most glyphs of `text`, and `text` with the others escaped.

    An escape such as \\u6cb9 keeps two names distinct, where placeholder glyphs would not.
    """
    if text.isascii():
        return get_default_font(), text
    font_path, missing = _find_best_font(frozenset(text))
    escaped = (ascii(character)[1:-1] if character in missing else character for character in text)
    return font_path, "".join(escaped)


@cache
def _find_best_font(characters: frozenset[str]) -> tuple[Path, frozenset[str]]:
    best_path = get_default_font()
    best_missing = _find_missing_glyphs(best_path, characters)
    for path in list_system_fonts() if best_missing else ():
        missing = _find_missing_glyphs(path, characters)
        if len(missing) < len(best_missing):
            best_path, best_missing = path, missing
        if not missing:
            break
    return best_path, best_missing


def _find_missing_glyphs(font_path: Path, characters: frozenset[str]) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):  # not a font that FreeType reads
        font = FT2Font(str(font_path))
        if font.scalable:
            return frozenset(char for char in characters if not font.get_char_index(ord(char)))
    return characters


@cache
def list_system_fonts() -> list[Path]:
    """List the installed fonts, regular sans-serif ones first."""
    from matplotlib.font_manager import findSystemFonts

    paths = [Path(path) for path in findSystemFonts() if "lastresort" not in path.lower()]
    return sorted(
        paths, key=lambda path: ("Regular" not in path.name, "Sans" not in path.name, path)
    )
