"""Errors that a user can correct."""

from importlib import import_module
from typing import Any


class UserError(Exception):
    """One line that names the invalid file or value, and the remedy."""


class DivergedError(UserError):
    """Training reached NaN."""


def import_optional(module: str, extra: str) -> Any:
    """Import a module that comes with one of the package's extras."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{error.name} is not installed: run `pip install '.[{extra}]'` in the tfssd directory"
        ) from error


def format_error(error: BaseException) -> str:
    return " ".join(str(error).split())
