"""Lookup in the plain dicts that hold variants, architectures, backbones and attention layers."""

from collections.abc import Mapping

from tfssd.errors import UserError


def look_up[T](registry: Mapping[str, T], name: str, kind: str) -> T:
    if name not in registry:
        raise UserError(f"Unknown {kind} {name!r}: choose from {', '.join(registry)}")
    return registry[name]
