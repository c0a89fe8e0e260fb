import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, write_file
from tfssd.errors import UserError
from tfssd.utils.file_io import atomic_write, read_json, write_json

WRITE_TO_MOUNT_POINTS = """
import sys
from pathlib import Path
from tfssd.utils.file_io import atomic_write, require_empty_directory, write_text
root = Path(sys.argv[1])
require_empty_directory(root / "directory")
with atomic_write(root / "directory") as temporary_path:
    write_text(temporary_path / "a.txt", "directory content")
write_text(root / "file", "file content")
"""


@pytest.mark.parametrize("parent_mode", ["rw", "ro"])
def test_atomic_write_to_bind_mounts(tmp_path, parent_mode):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("mount namespaces are unavailable")
    for root in (tmp_path / "host", tmp_path / "container"):
        (root / "directory").mkdir(parents=True)
        (root / "file").touch()
    script = f"""set -e
        mount --bind -o {parent_mode} "$0/container" "$0/container"
        for name in directory file; do mount --bind "$0/host/$name" "$0/container/$name"; done
        "$1" -c "$2" "$0/container"
    """
    command = [*unshare, "sh", "-c", script, tmp_path, sys.executable, WRITE_TO_MOUNT_POINTS]
    subprocess.run(command, check=True, cwd=ROOT)
    assert (tmp_path / "host/file").read_text() == "file content"
    assert [path.name for path in (tmp_path / "host/directory").iterdir()] == ["a.txt"]


def test_atomic_write_keeps_existing_content_on_failure(tmp_path):
    path = write_file(tmp_path / "a.txt", "old")
    with pytest.raises(KeyError), atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
        raise KeyError
    with pytest.raises(UserError, match="already exists"), atomic_write(tmp_path) as temporary_path:
        write_file(temporary_path / "a.txt", "new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_json_restores_non_utf8_file_name(tmp_path):
    names = [os.fsdecode(b"h\xf6he.jpg"), "höhe.jpg"]
    write_json(tmp_path / "a.json", names)
    assert read_json(tmp_path / "a.json") == names
