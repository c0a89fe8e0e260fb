"""The `detect` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tfssd.cli import options
from tfssd.cli.options import Bands, Json, Model, Scale


def detect(
    # str, because Path would collapse the double slash of /vsizip//absolute/a.zip.
    sources: Annotated[
        list[str], Argument(help="Images, rasters, directories or GDAL /vsi paths.")
    ],
    model: Model = None,
    score: Annotated[float | None, Option(help="Threshold. Default: the model's own.")] = None,
    out: Annotated[Path | None, Option(help="A .json, .csv, .geojson, .gpkg or .shp file.")] = None,
    draw: Annotated[Path | None, Option(help="Draw the boxes into this directory.")] = None,
    voc: Annotated[Path | None, Option(help="Write VOC XML into this directory.")] = None,
    scale: Scale = None,
    bands: Bands = None,
    area: Annotated[Path | None, Option(help="Search only this map layer's polygons.")] = None,
    classes: options.Classes = None,
    counts: Annotated[
        Path | None, Option(help="A .csv file of class counts, by polygon of --area or by image.")
    ] = None,
    area_field: Annotated[
        str | None, Option(help="The field of --area that names its polygons in --counts.")
    ] = None,
    crops: Annotated[
        Path | None, Option(help="A .jpg or .png sheet of detections, least confident first.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace tfssd's earlier map layers and VOC files.")
    ] = False,
    as_json: Json = False,
    imports: options.Imports = None,
) -> None:
    """Detect objects. Exits with 1 if any image could not be read."""
    from tfssd.inference.writers import build_json_rows
    from tfssd.workflows.detect import detect_files, format_summary

    results, failures = detect_files(
        sources,
        model,
        out=out,
        draw=draw,
        voc=voc,
        counts=counts,
        area_field=area_field,
        crops=crops,
        overwrite=overwrite,
        score=score,
        scale=options.parse_scale(scale),
        bands=options.parse_bands(bands),
        area=area,
        classes=options.parse_classes(classes, None),
    )
    if as_json:
        options.print_json(build_json_rows(results))
    else:
        print(format_summary(results, list_boxes=not (out or draw or voc or counts or crops)))
    if failures:
        raise Exit(1)
