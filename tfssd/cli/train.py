"""The `train` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tfssd.cli import options
from tfssd.cli.options import Bands, Classes, ClassMap, Data, Labels


def train(
    data: Data,
    out: Annotated[Path, Option(help="The run directory.")],
    variant: Annotated[
        str | None, Option(help="fast (the default), ssd, ssd-fl, cbam-fl or dc-cbam-fl.")
    ] = None,
    preset: Annotated[
        str | None, Option(help="cpu, paper (SSD) or gpu (fast). Default: by the hardware.")
    ] = None,
    classes: Classes = None,
    more_classes: options.MoreClasses = None,
    class_map: ClassMap = None,
    area: Annotated[Path | None, Option(help="A map layer of the labelled ground.")] = None,
    rotated: Annotated[
        bool, Option("--rotated", help="Predict rotated boxes (fast only).")
    ] = False,
    steps: Annotated[int | None, Option(help="The number of updates.")] = None,
    minutes: Annotated[float | None, Option(help="A time budget, instead of --steps.")] = None,
    seed: int | None = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    init: Annotated[
        str | None, Option(help="Fine-tune this model; vhr10 is the shipped one.")
    ] = None,
    weights: Annotated[str | None, Option(help="A local file of ImageNet weights.")] = None,
    labels: Labels = None,
    class_field: options.ClassField = None,
    layer: options.Layer = None,
    bands: Bands = None,
    overrides: Annotated[
        list[str] | None, Option("--set", help="Any setting, as name=value. May be repeated.")
    ] = None,
    imports: options.Imports = None,
) -> None:
    """Train a detector."""
    from tfssd.data.loader import load_dataset

    settings: dict[str, Any] = {
        "variant": variant,
        "preset": preset,
        "classes": options.parse_classes(classes, more_classes),
        "class_map": options.parse_class_map(class_map),
        "area": area,
        "rotated": rotated or None,
        "steps": steps,
        "minutes": minutes,
        "seed": seed,
        "init": init,
        "weights": weights,
        "bands": options.parse_bands(bands),
    }
    settings = {name: value for name, value in settings.items() if value is not None}
    settings |= options.parse_overrides(overrides)
    # First, so that its errors do not wait for TensorFlow's import.
    dataset = load_dataset(data, labels=labels, class_field=class_field, layer=layer)
    from tfssd.workflows.train import train

    train(dataset, out, resume=resume, **settings)
