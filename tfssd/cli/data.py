"""Commands that need a dataset but no model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tfssd.cli.options import Bands, ClassField, Data, Json, Labels, Layer, parse_bands, print_json


def download(
    name: Annotated[str, Argument(help="nwpu-vhr10")],
    directory: Annotated[Path, Argument(help="A new or empty directory.")],
    url: Annotated[str | None, Option(help="A mirror of the same archive.")] = None,
) -> None:
    """Download a public dataset, verify its checksum and extract it."""
    from tfssd.data.download import download_dataset

    download_dataset(name, directory, url=url)


def inspect(
    data: Data,
    labels: Labels = None,
    class_field: ClassField = None,
    layer: Layer = None,
    sheet: Annotated[
        Path | None, Option(help="Draw labelled samples into this image file.")
    ] = None,
    bands: Bands = None,
    as_json: Json = False,
) -> None:
    """Count a dataset's objects and list its problems. Exits with 1 if any would stop training."""
    from tfssd.data.inspection import format_inspection, inspect_dataset
    from tfssd.data.loader import parse_dataset
    from tfssd.utils.outputs import check_image_output

    if sheet:
        check_image_output(sheet, "sample sheet")
    dataset = parse_dataset(data, labels=labels, class_field=class_field, layer=layer)
    report = inspect_dataset(dataset, parse_bands(bands))
    if as_json:
        print_json(report)
    else:
        print(format_inspection(report))
    if report["errors"]:
        raise Exit(1)
    if sheet:
        from tfssd.visualization.sheets import save_sample_sheet

        save_sample_sheet(dataset, sheet, parse_bands(bands))


def convert(
    data: Data,
    to: Annotated[str, Option(help="voc, coco, yolo, yolo-obb or dota.")],
    out: Annotated[Path, Option(help="A new or empty directory.")],
    labels: Labels = None,
    class_field: ClassField = None,
    layer: Layer = None,
) -> None:
    """Copy a dataset into another label format."""
    from tfssd.data.convert import convert_dataset
    from tfssd.data.loader import load_dataset

    dataset = load_dataset(data, labels=labels, class_field=class_field, layer=layer)
    convert_dataset(dataset, to, out)
