"""Downloading public datasets, with checksum verification."""

import hashlib
import http.client
import urllib.request
import zipfile
from pathlib import Path
from typing import NamedTuple

from tfssd.errors import UserError, format_error
from tfssd.utils.file_io import atomic_write, require_empty_directory
from tfssd.utils.logging import log, show_progress

MAX_BYTES = 2 << 30


class Archive(NamedTuple):
    url: str
    md5: str
    terms: str


ARCHIVES = {
    "nwpu-vhr10": Archive(
        "https://huggingface.co/datasets/isaaccorley/vhr10/resolve/"
        "60ecc4be33609184e2224606858cd00b7daba8df/NWPU%20VHR-10%20dataset.zip",
        "6add6751469c12dd8c8d6223064c6c4d",
        "NWPU VHR-10 is by Cheng, Han et al., for research use only: see its readme.txt",
    )
}


def download_dataset(name: str, directory: Path, *, url: str | None = None) -> None:
    if name not in ARCHIVES:
        raise UserError(f"Unknown dataset {name!r}: choose from {', '.join(ARCHIVES)}")
    archive = ARCHIVES[name]
    url = url or archive.url
    require_empty_directory(directory)
    with atomic_write(directory) as temporary_path:
        archive_path = temporary_path.with_name(f"{temporary_path.name}.zip")
        extracted = temporary_path.with_name(f"{temporary_path.name}.files")
        if (digest := _download_file(url, archive_path)) != archive.md5:
            raise UserError(
                f"{url} has MD5 {digest}, not {archive.md5}: try again, or another --url"
            )
        _extract_archive(archive_path, extracted)
        entries = [entry for entry in extracted.iterdir() if entry.name != "__MACOSX"]
        has_single_root = len(entries) == 1 and entries[0].is_dir()
        (entries[0] if has_single_root else extracted).rename(temporary_path)
    log.info("extracted into %s. %s", directory, archive.terms)


def _download_file(url: str, path: Path) -> str:
    """Download `url` to `path`, and return its MD5."""
    digest = hashlib.md5(usedforsecurity=False)
    with path.open("wb") as file, show_progress("downloading") as show:
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                size = int(response.headers.get("Content-Length") or MAX_BYTES)
                while file.tell() <= MAX_BYTES and (chunk := response.read(1 << 20)):
                    digest.update(chunk)
                    file.write(chunk)
                    show(file.tell() / size)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise UserError(f"{url} could not be downloaded: {format_error(error)}") from error
    return digest.hexdigest()


def _extract_archive(archive_path: Path, directory: Path) -> None:
    with zipfile.ZipFile(archive_path) as archive:
        for name in archive.namelist():
            if not (directory / name).resolve().is_relative_to(directory):
                raise UserError(f"Archive member {name!r} points outside the output directory")
        archive.extractall(directory)
