"""The classes that a serialized model may name: Keras's own, and those that the user imported."""

from collections.abc import Iterator
from typing import Any

import keras

from tfssd.errors import UserError

KERAS_PACKAGES = (
    *("keras.layers", "keras.initializers", "keras.regularizers", "keras.constraints"),
    *("keras.activations", "keras.dtype_policies", "keras.ops", "keras.src.ops"),
    *("keras.src.applications", "keras.src.layers", "keras.src.models"),
)
KERAS_ROOT_CLASSES = ("Sequential", "DTypePolicy", "FloatDTypePolicy")
# These run serialized code, or read the files that their config names.
UNSAFE_LAYERS = (
    *("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"),
    *("IndexLookup", "IntegerLookup", "StringLookup", "TextVectorization"),
)
DATA_MARKERS = (
    *("__keras_tensor__", "__tensor__", "__numpy__"),
    *("__tuple__", "__slice__", "__ellipsis__", "__bytes__"),
)


def resolve_classes(keras_config: Any, subject: str) -> dict[str, Any]:
    """Return the `custom_objects` for `keras_config`. Raises UserError for any other object."""
    custom_objects = {}
    for entry in _find_serialized_objects(keras_config):
        class_name, module = entry["class_name"], str(entry.get("module"))
        name = str(entry["config"] if class_name == "function" else entry.get("registered_name"))
        if class_name in UNSAFE_LAYERS or class_name == "__lambda__":
            raise UserError(
                f"{subject} has a {class_name}, which could run code from a model file: "
                "replace it by a keras.Layer subclass or by keras.ops calls"
            )
        is_builtin = module.startswith(KERAS_PACKAGES) or (
            module == "keras" and class_name in KERAS_ROOT_CLASSES
        )
        if class_name in DATA_MARKERS or is_builtin or keras.saving.get_registered_object(name):
            continue
        layer_class = _find_imported_layer(class_name, module)
        if layer_class is None:
            raise UserError(
                f"{subject} uses {name} from module {module}, which is not registered: import "
                "the module that defines it, or pass --import MODULE_OR_FILE"
            )
        custom_objects[name] = layer_class
    return custom_objects


def _find_serialized_objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        if "class_name" in value and "config" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _find_serialized_objects(item)


def _find_imported_layer(class_name: str, module: str) -> type | None:
    """Return the last defined layer class of that name, preferably from that module."""
    candidates = [
        layer_class
        for layer_class in _find_subclasses(keras.Layer)
        if layer_class.__name__ == class_name and not layer_class.__module__.startswith("keras.")
    ]
    # A class that was saved from a script has the module __main__.
    candidates.sort(key=lambda layer_class: layer_class.__module__ == module)
    return candidates[-1] if candidates else None


def _find_subclasses(base: Any) -> Iterator[type]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _find_subclasses(subclass)
