"""Matching a label file to the image with the same stem."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from tfssd.errors import UserError
from tfssd.imaging.loader import is_image

# A directory name, and its occurrence number within the path.
type Component = tuple[str, int]


def normalize_file_name(name: str) -> str:
    """Ignore case and Unicode composition, as the file systems of Windows and macOS do."""
    return unicodedata.normalize("NFC", name).casefold()


def get_image_stem(label_file: Path) -> str:
    """Return "a" for both a.xml and a.jpg.xml."""
    name = Path(label_file.stem)
    return name.stem if is_image(name) else label_file.stem


class ImageLookup:
    def __init__(self, images: Iterable[Path]) -> None:
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            self._images_by_stem[normalize_file_name(image.stem)].append(image)
        self._indexes = {
            stem: _DirectoryIndex(candidates)
            for stem, candidates in self._images_by_stem.items()
            if len(candidates) > 1
        }

    def has_image(self, label_file: Path) -> bool:
        return normalize_file_name(get_image_stem(label_file)) in self._images_by_stem

    def find_image(self, label_file: Path, *, declared_name: str = "") -> Path | None:
        """Return the image with the stem of `label_file` that shares most directories with it.

        `declared_name`, the image name inside the label file, decides between a.jpg and a.png.
        """
        stem = get_image_stem(label_file)
        key = normalize_file_name(stem)
        if key not in self._indexes:
            return next(iter(self._images_by_stem.get(key, ())), None)
        names = frozenset(
            name
            for name in map(normalize_file_name, (declared_name, label_file.stem))
            if name.startswith(key)
        )
        matches = self._indexes[key].find_best_matches(label_file.parent, names, stem)
        if len(matches) > 1:
            raise UserError(
                f"{label_file} could label {matches[0]} or {matches[1]}: move it beside its image"
            )
        return matches[0]


class _DirectoryIndex:
    """An inverted index from directory names to images of one stem, so no query scans them all."""

    def __init__(self, images: list[Path]) -> None:
        self._components = {image: _get_components(image.parent) for image in images}
        self._by_directory: dict[Path, list[Path]] = defaultdict(list)
        self._by_component: dict[Component, set[Path]] = defaultdict(set)
        for image, components in self._components.items():
            self._by_directory[image.parent].append(image)
            for component in components:
                self._by_component[component].add(image)
        self._cache: dict[object, list[Path]] = {}

    def find_best_matches(self, directory: Path, names: frozenset[str], stem: str) -> list[Path]:
        if directory in self._by_directory:
            return self._select_best(self._by_directory[directory], (), names, stem)
        # A component that no image has, or that every image has, selects nothing.
        components = tuple(
            component
            for component in _get_components(directory)
            if 0 < len(self._by_component.get(component, ())) < len(self._components)
        )
        key = components, names, stem
        if key not in self._cache:
            self._cache[key] = self._select_best(self._find_candidates(components), *key)
        return self._cache[key]

    def _find_candidates(self, components: tuple[Component, ...]) -> Iterable[Path]:
        """Return the images that have the largest number of `components`."""
        postings = sorted((self._by_component[component] for component in components), key=len)
        for count in range(len(postings), 0, -1):
            intersections = (set.intersection(*subset) for subset in combinations(postings, count))
            if candidates := set[Path]().union(*intersections):
                return candidates
        return self._components

    def _select_best(
        self,
        candidates: Iterable[Path],
        components: tuple[Component, ...],
        names: frozenset[str],
        stem: str,
    ) -> list[Path]:
        images_by_rank = defaultdict(list)
        for image in candidates:
            is_named = normalize_file_name(image.name) in names
            depth = len(self._components[image])
            has_same_order = components == tuple(
                component for component in self._components[image] if component in components
            )
            images_by_rank[is_named, -depth, has_same_order, image.stem == stem].append(image)
        return sorted(images_by_rank[max(images_by_rank)])


def _get_components(directory: Path) -> list[Component]:
    counts = Counter[str]()
    components = []
    for name in directory.parts:
        counts[name] += 1
        components.append((name, counts[name]))
    return components
