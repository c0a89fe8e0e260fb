"""Arguments that several commands share."""

import importlib
import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tfssd.errors import UserError


def import_user_modules(names: list[str] | None) -> None:
    """Import modules, given by name or path, that define custom layers or register parts."""
    for name in names or ():
        path = Path(name)
        directory, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
        sys.path.insert(0, str(directory.absolute()))
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"--import {name} failed: {error}") from error


Imports = Annotated[
    list[str] | None,
    Option(
        "--import",
        help="A module or .py file that defines the model's custom layers. May be repeated.",
        callback=import_user_modules,
    ),
]
Data = Annotated[Path, Argument(help="A dataset directory, a label file or a labelled raster.")]
Labels = Annotated[
    Path | None, Option(help="A label file or directory, if DATA has none or several.")
]
ClassField = Annotated[
    str | None, Option(help="The map layer field or CSV column that holds the class name.")
]
Layer = Annotated[str | None, Option(help="The layer to read from a GeoPackage with several.")]
Model = Annotated[
    Path | None, Option(help="A run directory, .keras file or export. Default: the shipped model.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Split = Annotated[str, Option(help="train, val, test or all.")]
Classes = Annotated[list[str] | None, Option(help="Only these classes, separated by commas.")]
ClassMap = Annotated[
    list[str] | None, Option(help="Rename classes, as dataset_name=model_name, comma-separated.")
]
MoreClasses = Annotated[list[str] | None, Argument(hidden=True, metavar="")]
Bands = Annotated[str | None, Option(help="A raster's red, green and blue bands, as in 3,2,1.")]
Scale = Annotated[
    str | None, Option(help="The factor to enlarge images by, or auto to search for it.")
]


def parse_classes(
    options: list[str] | None, extra_words: list[str] | None
) -> tuple[str, ...] | None:
    """`--classes a,b`, `--classes a b` and `--classes a --classes b` are equivalent."""
    if extra_words and not options:
        raise UserError(f"unexpected argument {extra_words[0]!r}: quote a path that has spaces")
    words = [*(options or ()), *(extra_words or ())]
    return tuple(name.strip() for word in words for name in word.split(",")) or None


def parse_bands(option: str | None) -> tuple[int, ...] | None:
    try:
        return tuple(map(int, option.split(","))) if option else None
    except ValueError as error:
        raise UserError(f"--bands takes numbers such as 3,2,1, not {option!r}") from error


def parse_scale(option: str | None) -> float | Literal["auto"] | None:
    if option is None:
        return None
    try:
        return "auto" if option.lower() == "auto" else float(option)
    except ValueError as error:
        raise UserError(f"--scale takes a number or auto, but received {option!r}") from error


def parse_overrides(assignments: list[str] | None) -> dict[str, Any]:
    """Parse `name=value` pairs. A value is JSON, or else a string."""
    overrides = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes name=value, not {assignment!r}")
        try:
            overrides[name.replace("-", "_")] = json.loads(text)
        except ValueError:
            overrides[name.replace("-", "_")] = text
    return overrides


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def parse_class_map(options: list[str] | None) -> dict[str, str] | None:
    """Parse comma-separated `dataset name=model name` pairs."""
    class_map: dict[str, str] = {}
    for pair in (pair for option in options or () for pair in option.split(",")):
        dataset_name, _, model_name = (part.strip(" \"'") for part in pair.partition("="))
        if not (dataset_name and model_name):
            raise UserError(f"--class-map takes dataset_name=model_name, but received {pair!r}")
        if class_map.setdefault(dataset_name, model_name) != model_name:
            raise UserError(f"--class-map maps {dataset_name!r} to two classes")
    return class_map or None
