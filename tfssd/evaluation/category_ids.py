"""Resolving the class numbers of a results file, which tools count from 0 or from 1."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from tfssd.errors import UserError
from tfssd.structures.dataset import Dataset, normalize_class_name
from tfssd.utils.logging import log


def resolve_category_ids(
    path: Path, dataset: Dataset, category_ids: Collection[str], votes: Counter[tuple[str, str]]
) -> dict[str, str]:
    """Return a class name for each of `category_ids`.

    The dataset's own ids apply unless the boxes contradict them: Ultralytics writes a class's
    index plus 1, whatever ids the labels have.

    Args:
        path: The results file, for messages.
        dataset: The labels.
        category_ids: The numbers in the file.
        votes: How many detections lie on a labelled object, by category id and the object's class.
    """
    own = dict(dataset.class_numbers)
    names = [own[key] for key in sorted(own, key=lambda key: (len(key), key))] or dataset.classes
    numberings = {
        "the dataset's own ids": own,
        "class indices counted from 1": {str(i): name for i, name in enumerate(names, 1)},
        "class indices counted from 0": {str(i): name for i, name in enumerate(names)},
    }
    numberings = {title: ids for title, ids in numberings.items() if ids.keys() >= {*category_ids}}
    remedy = "write class names in category_id"
    if not numberings:
        unknown = min(set(category_ids) - own.keys())
        raise UserError(
            f"{path} has category_id {unknown}, which is no class of {dataset.root}: {remedy}"
        )

    def count_agreements(title: str) -> int:
        return sum(
            count
            for (category_id, name), count in votes.items()
            if normalize_class_name(numberings[title][category_id]) == normalize_class_name(name)
        )

    first, best = next(iter(numberings)), max(numberings, key=count_agreements)
    is_own = numberings[first] is own
    if is_own and 2 * count_agreements(first) >= count_agreements(best):
        if 4 * count_agreements(first) < votes.total():
            log.warning("%s: most boxes on objects have another class: check category_id", path)
        return own
    if 2 * count_agreements(best) <= votes.total():
        raise UserError(
            f"{path}: category_id does not fit the classes of {dataset.root}, whether counted "
            f"from 0 or from 1: {remedy}"
        )
    log.warning("%s: category_id is read as %s, which its boxes agree with", path, best)
    return numberings[best]
