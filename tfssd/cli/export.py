"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tfssd.cli.options import Imports, Model


def export(
    format: Annotated[str, Option(help="savedmodel, onnx, openvino or litert.")],
    out: Annotated[Path, Option(help="A new directory, or a .onnx or .tflite file.")],
    model: Model = None,
    int8: Annotated[bool, Option("--int8", help="Quantize, calibrating on --data.")] = False,
    data: Annotated[
        Path | None, Option(help="A dataset, or a directory of typical images.")
    ] = None,
    imports: Imports = None,
) -> None:
    """Export a model."""
    from tfssd.export.exporter import export_model

    export_model(model, format, out, int8=int8, data=data)
