import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from filelock import FileLock

from exprgrad import cli
from exprgrad.playground.examples import FIRST
from exprgrad.playground.server import Server
from tests.conftest import on_path


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}/"
        server.shutdown()


@pytest.fixture(scope="session")
def served():
    with running(Server(FIRST, port=0)) as url:
        yield url


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """One export serves all the test processes."""
    on_path("npm")
    home = tmp_path_factory.getbasetemp()
    folder = (home.parent if "PYTEST_XDIST_WORKER" in os.environ else home) / "site"
    with FileLock(f"{folder}.lock"):
        assert folder.exists() or cli.main(["play", "--export", str(folder)]) == 0
    return folder


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def hosted(site):
    """Below the host's root, as on a course's pages."""
    with running(ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=site.parent))) as url:
        yield f"{url}site/"
