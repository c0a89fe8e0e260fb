"""Selecting the class field of a table: a CSV file or the attributes of a map layer."""

from collections.abc import Collection
from pathlib import Path

from tfssd.data.formats.context import ParseContext
from tfssd.errors import UserError

CLASS_FIELDS = ("label", "class", "class_name", "classname", "category", "name", "type")
_NON_CLASS_FIELDS = {"", "id", "fid", "difficult", "image_path"}


def normalize_field_name(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def select_class_field(file: Path, fields: Collection[str], context: ParseContext) -> str | None:
    """Return one of the normalized `fields`, or None if all objects are of one unnamed class."""
    candidates = sorted(set(fields) - _NON_CLASS_FIELDS)
    if context.class_field is not None:
        if (field := normalize_field_name(context.class_field)) not in fields:
            raise UserError(
                f"{file} has no field {context.class_field!r}: "
                f"set --class-field to one of {candidates}"
            )
        return field
    for field in CLASS_FIELDS:
        if field in fields:
            return field
    if candidates:
        raise UserError(
            f"{file} has no class field among {', '.join(candidates)}: "
            "select one with --class-field"
        )
    context.add_warning("no class field", f"{file} has no class field: the class is {file.stem!r}")
    return None
