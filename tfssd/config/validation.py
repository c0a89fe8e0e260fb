"""Field types and error reporting for the pydantic configs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError

from tfssd.errors import UserError

Fraction = Annotated[float, Field(ge=0, le=1)]
PathText = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, PurePath) else value)
]


@contextmanager
def report_validation_errors(field_kind: str) -> Iterator[None]:
    """Raise pydantic's first error as a `UserError` that names the field and its value."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        if first["type"] == "unexpected_keyword_argument":
            raise UserError(f"Unknown {field_kind} {name!r}") from error
        message = f"Invalid {field_kind} {name}={first['input']!r}: {first['msg']}"
        raise UserError(message) from error
