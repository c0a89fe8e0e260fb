"""The `tfssd` command. Each command imports what it needs when it runs, to keep `--help` quick."""

import sys

import typer

from tfssd.cli import data, demo, detect, evaluate, export, train
from tfssd.constants import VERSION
from tfssd.errors import UserError, format_error

app = typer.Typer(
    help=f"Object detection for aerial and satellite images (version {VERSION}).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(demo.demo, data.download, data.inspect, data.convert, train.train),
    *(evaluate.evaluate, detect.detect, export.export, evaluate.compare),
):
    app.command()(command)


def main() -> None:
    from tfssd.process import configure_process

    configure_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="tfssd")
    except (UserError, OSError) as error:
        sys.exit(f"error: {format_error(error)}")
