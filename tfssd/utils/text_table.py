"""Markdown tables that are also aligned in a terminal."""

import re
from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[re.sub(r"([|<])", r"\\\1", str(cell)) for cell in row] for row in [header, *rows]]
    first_width, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
    lines = [[name.ljust(first_width), *map(str.rjust, values, widths)] for name, *values in cells]
    lines.insert(1, ["-" * first_width, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
