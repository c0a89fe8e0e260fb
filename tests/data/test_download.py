import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tfssd.data.download import ARCHIVES, Archive, download_dataset
from tfssd.errors import UserError


@pytest.fixture
def serve_archive(tmp_path, monkeypatch):
    """Serves an archive of one file on loopback, as the dataset "toy"."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()

    def publish_archive(member="toy set/readme.txt", md5=None, name="toy.zip"):
        with zipfile.ZipFile(tmp_path / "toy.zip", "w") as archive:
            archive.writestr(member, "hello")
        md5 = md5 or hashlib.md5((tmp_path / "toy.zip").read_bytes()).hexdigest()
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        monkeypatch.setitem(ARCHIVES, "toy", Archive(url, md5, "no terms"))

    yield publish_archive
    server.shutdown()
    server.server_close()


def test_download_extracts_archive(serve_archive, tmp_path):
    serve_archive()
    download_dataset("toy", tmp_path / "out")
    assert (tmp_path / "out/readme.txt").read_text() == "hello"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"md5": "0" * 32}, "MD5"), ({"member": "../../x"}, "outside"), ({"name": "gone"}, "404")],
)
def test_failed_download_leaves_no_files(serve_archive, tmp_path, fault, cause):
    serve_archive(**fault)
    with pytest.raises(UserError, match=cause):
        download_dataset("toy", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["toy.zip"]
