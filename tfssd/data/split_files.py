"""Reading the splits that a dataset's files define."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.image_lookup import normalize_file_name
from tfssd.data.formats.parsing import parse_path
from tfssd.errors import UserError
from tfssd.structures.dataset import Sample
from tfssd.utils.file_io import read_lines

SPLITS = ("train", "val", "test")
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def find_split_name(path: Path) -> str | None:
    """Return "val" for both `instances_val2017.json` and `valid/images`."""
    words = re.findall(r"[a-z]+", path.as_posix().lower())
    return next((SPLIT_ALIASES[word] for word in reversed(words) if word in SPLIT_ALIASES), None)


def find_split_lists(context: ParseContext) -> dict[str, Path]:
    """Return the list files in `splits` or else in VOC's `ImageSets/Main`, by split name."""
    for directory in (("splits",), ("imagesets", "main")):
        list_files = {
            SPLIT_ALIASES.get(file.stem.lower(), file.stem.lower()): file
            for file in context.get_files(".txt")
            if tuple(part.lower() for part in file.parent.parts[-len(directory) :]) == directory
        }
        if list_files.keys() & {*SPLITS, "trainval"}:
            return list_files
    return {}


def read_splits(context: ParseContext, samples: Sequence[Sample]) -> dict[str, list[str]]:
    """Return the sample ids of each split that the dataset defines."""
    if context.declared_splits:
        splits = _convert_declared_splits(context.declared_splits, samples, context)
    elif list_files := find_split_lists(context):
        splits = _read_lists(list_files, samples, context)
    else:
        splits = _group_by_path(samples, context)
    train_ids = set(splits.get("train", ()))
    for split in ("val", "test"):
        if shared_ids := train_ids.intersection(splits.get(split, ())):
            context.add_error(
                "overlapping splits",
                f"{context.root} lists {min(shared_ids)} in both train and {split} "
                f"({len(shared_ids)} in all): keep each image in one split",
            )
    if "train" in splits:
        listed_ids = train_ids.union(*splits.values())
        for sample in samples:
            if sample.id not in listed_ids:
                context.add_warning(
                    "in no split", f"{sample.path} is in no split, so it is left out"
                )
    return splits


def _group_by_path(samples: Sequence[Sample], context: ParseContext) -> dict[str, list[str]]:
    split_by_image = {record.image: record.split for record in context.records}
    splits = {
        split: ids
        for split in SPLITS
        if (ids := [sample.id for sample in samples if split_by_image[sample.path] == split])
    }
    return splits if len(splits) > 1 else {}  # a single train.json defines no split


def _convert_declared_splits(
    declared_splits: dict[str, list[Path]], samples: Sequence[Sample], context: ParseContext
) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for split in SPLITS:
        images = set(declared_splits.get(split, ()))
        ids = [sample.id for sample in samples if sample.path in images]
        # Ultralytics requires `val`, so a dataset without one repeats `train` there.
        if ids and ids == splits.get("train"):
            context.add_warning(
                "repeated split", f"{context.root}: {split} repeats train, so it is not used"
            )
        elif ids or (split == "train" and split in declared_splits):
            splits[split] = ids
    return {} if splits.keys() == {"train"} and len(splits["train"]) == len(samples) else splits


def _read_lists(
    list_files: dict[str, Path], samples: Sequence[Sample], context: ParseContext
) -> dict[str, list[str]]:
    index = ImageIndex([sample.id for sample in samples])
    splits: dict[str, list[str]] = {}
    for split in (*SPLITS, "trainval"):
        if split not in list_files or (split == "trainval" and "train" in splits):
            continue
        file = list_files[split]
        with context.collect_errors("unreadable split"):
            indices = (index.find(line, f"{file} line {n}") for n, line in read_lines(file))
            splits[split] = [samples[i].id for i in dict.fromkeys(indices)]
    if "trainval" in splits:
        val_ids = set(splits.get("val", ()))
        splits["train"] = [id_ for id_ in splits.pop("trainval") if id_ not in val_ids]
    return splits


class ImageIndex:
    """Finds a sample id from a path with more or fewer directories, with or without its suffix."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids
        self._by_id = {sample_id: index for index, sample_id in enumerate(ids)}
        # Keys are path components, ending with the file's name or stem.
        self._by_path: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._by_tail: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, sample_id in enumerate(ids):
            path = Path(normalize_file_name(sample_id))
            for name in {path.name, path.stem}:
                parts = (*path.parent.parts, name)
                self._by_path[parts].append(index)
                for start in range(len(parts)):
                    self._by_tail[parts[start:]].append(index)

    def find(self, text: str, location: str) -> int:
        """Return the index of the id that `text` names. `location` prefixes the error message."""
        if text in self._by_id:
            return self._by_id[text]
        path = parse_path(normalize_file_name(text))
        parts = (*path.parent.parts, path.name if (path.name,) in self._by_tail else path.stem)
        matches = self._by_tail.get(parts)
        for start in range(1, len(parts)):
            matches = matches or self._by_path.get(parts[start:])
        if not matches:
            raise UserError(f"{location}: the dataset has no labelled image {text!r}")
        if len(matches) > 1:
            first, second = (self._ids[index] for index in matches[:2])
            raise UserError(
                f"{location}: {text!r} could be {first} or {second}: give its directory"
            )
        return matches[0]
