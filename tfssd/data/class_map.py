"""Applying a class map, from a dataset's class names to a model's."""

from collections.abc import Mapping, Sequence

from tfssd.errors import UserError
from tfssd.structures.dataset import (
    Dataset,
    get_labels_by_name,
    map_class_name,
    normalize_class_name,
)


def select_mapped_classes(
    dataset: Dataset, class_map: Mapping[str, str], classes: Sequence[str] | None
) -> Dataset:
    """Rename the dataset's classes, then keep `classes`, which may be old names or new ones."""
    dataset = dataset.rename_classes(class_map)
    if not classes:
        return dataset
    labels = get_labels_by_name(dataset.classes)
    return dataset.select_classes(
        [
            name if normalize_class_name(name) in labels else map_class_name(name, class_map)
            for name in classes
        ]
    )


def check_class_map(class_map: Mapping[str, str], model_classes: Sequence[str]) -> None:
    """Raise UserError if `class_map` maps to a name that the model lacks."""
    for dataset_name, model_name in class_map.items():
        if normalize_class_name(model_name) not in get_labels_by_name(model_classes):
            raise UserError(
                f"class_map has {dataset_name}={model_name}, but the model has no class "
                f"{model_name!r}: write dataset name=model name, with one of "
                f"{', '.join(model_classes)}"
            )
