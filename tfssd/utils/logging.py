"""Messages and progress bars, on standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

log = logging.getLogger("tfssd")


@cache
def get_console() -> Any:
    from rich.console import Console

    return Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


@contextmanager
def show_progress(title: str, *, enabled: bool = True) -> Iterator[Callable[..., None]]:
    """Yield `update(fraction, note)`. The progress bar is shown only on a terminal."""
    if not (enabled and get_console().is_terminal):
        yield lambda fraction, note="": None
        return
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=get_console(), transient=True, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=1)
        yield lambda fraction, note="": bar.update(
            task, completed=fraction, description=f"{title} {note}"
        )
