"""The state that format readers share while a dataset is parsed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfssd.data.formats.image_lookup import ImageLookup
from tfssd.data.formats.parsing import ImageRecord, parse_path
from tfssd.errors import UserError
from tfssd.imaging.loader import is_image
from tfssd.structures.dataset import Diagnostic


class ParseContext:
    """A dataset's files and read options, and the records and diagnostics parsed so far."""

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root, self.files = root, files
        self.images = [file for file in files if is_image(file)]
        self.lookup = ImageLookup(self.images)
        self._image_set = set(self.images)

        self.named_file: Path | None = None  # the label file that the user named
        self.config_file: Path | None = None  # the YOLO YAML file that the user named
        self.covers_all_images = True  # False if the labels are for a subset of `images`
        self.class_field: str | None = None
        self.layer_name: str | None = None

        self.classes: list[str] = []  # if the format defines their order
        self.class_numbers: dict[str, str] = {}  # if the format defines their ids
        self.records: list[ImageRecord] = []
        self.declared_splits: dict[str, list[Path]] | None = None  # from a YOLO YAML file
        self.diagnostics: list[Diagnostic] = []

    @property
    def has_errors(self) -> bool:
        return any(diagnostic.fatal for diagnostic in self.diagnostics)

    def get_files(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def get_relative_path(self, file: Path) -> Path:
        """Return the part of `file` below the root. Only that part can name a split."""
        return file.relative_to(self.root) if file.is_relative_to(self.root) else Path(file.name)

    def add_warning(self, kind: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(kind, message))

    def add_error(self, kind: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(kind, message, fatal=True))

    @contextmanager
    def collect_errors(self, kind: str = "unreadable labels") -> Iterator[None]:
        """Record a UserError and continue, so that `inspect` can list every error."""
        try:
            yield
        except UserError as error:
            self.add_error(kind, str(error))

    def resolve_image_path(self, label_file: Path, text: object) -> Path:
        """Return the image that `text`, a path inside `label_file`, refers to. It may not exist."""
        path = parse_path(text) if isinstance(text, str) else Path()
        if path.name in ("", "..") or "\0" in str(path):
            raise UserError(f"{label_file} has the image path {text!r}: set it to a file name")
        directories = label_file.parent, self.root, self.root / "images"
        candidates = [directory / path for directory in directories]
        for candidate in candidates:
            if candidate in self._image_set:
                return candidate
        # An absolute path may be stale, so a copy inside the dataset takes precedence over it.
        if not path.is_absolute():
            for candidate in candidates:
                if is_image(candidate) and candidate.is_file():
                    return rebase_path(candidate, self.root)
        # instances_train2017.json refers to the directory train2017.
        parts = path.relative_to(path.anchor).parent.parts
        query = Path(label_file.parent, *label_file.stem.split("_"), *parts, f"{path.name}.json")
        if image := self.lookup.find_image(query):
            return image
        if is_image(path) and path.is_absolute() and path.is_file():
            return path
        return label_file.with_name(path.name)


def rebase_path(path: Path, root: Path) -> Path:
    """Return `path` as a listing of `root` spells it, or as an absolute path if it is outside."""
    absolute_path, absolute_root = (Path(os.path.normpath(p.absolute())) for p in (path, root))
    if absolute_path.is_relative_to(absolute_root):
        return root / absolute_path.relative_to(absolute_root)
    return absolute_path
