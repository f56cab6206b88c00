"""Downloads, from a server on loopback."""

import contextlib
import hashlib
import http.server
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from multiverse_jax.data.loading import load_dataset
from multiverse_jax.data.sources import download
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config
from tests.data.test_tfds import loopback_only  # noqa: F401  (a fixture)

LARGE = np.random.default_rng(0).bytes(2_000_000)


class Handler(http.server.BaseHTTPRequestHandler):
    """Each response takes the next of the server's `statuses`, and stops at its next `ends`."""

    def do_GET(self):
        server, name = self.server, self.path[1:]
        content = server.files[name]
        asked = self.headers["Range"] if server.ranges else None
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        server.requested.append((name, start))
        self.send_response(server.statuses.pop(0) if server.statuses else 206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Accept-Ranges", server.accepts)
        self.end_headers()
        end = server.ends.pop(0) if server.ends else None
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content[start:end])
        if end is not None and server.stalls:
            server.stalled.set()
            server.closing.wait(120)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    samples.write_svhn(tmp_path / "site", ("train", "test", "extra"))
    samples.write_archive(tmp_path / "site/cifar-10-binary.tar.gz", samples.cifar_files(10)[1])
    monkeypatch.setattr(download, "FIRST_WAIT_SECONDS", 0)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {file.name: file.read_bytes() for file in (tmp_path / "site").iterdir()}
        server.files["large"] = LARGE
        server.requested, server.statuses, server.ends = [], [], []
        server.ranges, server.accepts, server.stalls = True, "bytes", False
        server.stalled, server.closing = threading.Event(), threading.Event()
        server.infos = {
            f"http://127.0.0.1:{server.server_port}/{name}": SimpleNamespace(
                size=len(content), checksum=hashlib.sha256(content).hexdigest()
            )
            for name, content in server.files.items()
        }
        monkeypatch.setattr(download, "url_infos", lambda name: server.infos)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    return lambda: download.download("svhn", ["large"], tmp_path / "cache")["large"].read_bytes()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("svhn", "train_32x32.mat"),
        ("cifar10", "cifar-10-binary.tar.gz"),
        ("cifar100", "cifar-100-binary.tar.gz"),
    ],
)
def test_tfds_has_a_checksum_for_each_official_file(name, file):
    (info,) = (info for url, info in download.url_infos(name).items() if url.endswith(f"/{file}"))
    assert len(info.checksum) == 64


@pytest.mark.parametrize(("name", "files"), [("svhn", 2), ("cifar10", 1)])
def test_only_the_needed_files_are_fetched_and_only_once(server, tmp_path, name, files):
    digest = load_dataset(data_config(name=name)).digest
    assert len(server.requested) == files
    server.requested.clear()
    assert load_dataset(data_config(name=name)).digest == digest
    assert not server.requested
    assert load_dataset(data_config(tmp_path / "site", name)).digest == digest


@pytest.mark.parametrize("stalls", [False, True])
def test_a_download_that_is_cut_or_stalls_goes_on_from_there(server, fetch, stalls, monkeypatch):
    server.ends, server.stalls = [1_940_000], stalls
    monkeypatch.setattr(download, "SILENT_SECONDS", 2)
    assert fetch() == LARGE
    assert server.requested[-1][1] > 1_800_000


def test_what_arrived_is_kept_for_the_next_command(server, fetch, tmp_path):
    server.ends = [1_940_000] * 99
    with pytest.raises(UserError, match=r"connection failed.*at 9\d%"):
        fetch()
    server.ends, server.requested = [], []
    assert fetch() == LARGE
    assert server.requested[-1][1] > 1_800_000
    assert not list((tmp_path / "cache").rglob("*.begun"))


@pytest.mark.parametrize("says", ["none", "bytes"])
def test_a_server_without_ranges_sends_it_all_again(server, fetch, says):
    server.ends, server.ranges, server.accepts = [1_000_000], False, says
    assert fetch() == LARGE


def test_a_busy_server_is_asked_again_and_one_that_refuses_is_not(server, fetch):
    server.statuses = [503, 429, 404]
    with pytest.raises(UserError, match="answered 404"):
        fetch()
    assert len(server.requested) == 3


def test_wrong_bytes_are_never_used_or_kept(server, fetch):
    server.files["large"] = LARGE[::-1]
    with pytest.raises(UserError, match="wrong checksum"):
        fetch()
    server.files["large"] = LARGE
    assert fetch() == LARGE


def test_a_login_page_in_the_files_place_spoils_nothing(server, fetch):
    server.files["large"] = b"<html>Log in</html>"
    with pytest.raises(UserError, match="19 bytes"):
        fetch()
    server.files["large"] = LARGE
    assert fetch() == LARGE


def test_without_a_network_the_message_names_files_and_flag(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match=r"http.*train_32x32.*http.*test_32x32.*data\.path"):
        load_dataset(data_config(name="svhn"))


@pytest.mark.slow
def test_ctrl_c_ends_a_stalled_download(server, tmp_path):
    server.ends, server.stalls = [999], True
    program = f"""
from types import SimpleNamespace as namespace
from multiverse_jax.cli.main import main
from multiverse_jax.data.sources import download
download.url_infos = lambda name: {server.infos!r}
download.SILENT_SECONDS = 600
raise SystemExit(main(["train", "--config=svhn_tied:small", "--workdir", {str(tmp_path)!r}]))
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        try:
            assert server.stalled.wait(120)
            process.send_signal(signal.SIGINT)
            _, notes = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in notes
