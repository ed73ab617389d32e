"""`exprgrad play`: whom it answers, and what it refuses."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection

import pytest

from exprgrad import cli
from exprgrad.playground.examples import FIRST
from exprgrad.playground.process import BackendProcess
from exprgrad.playground.server import MOST_BYTES

BODY = json.dumps({"link": FIRST.link})


def request(url, method="POST", path="/answer", body=BODY, **headers):
    connection = HTTPConnection(url.split("/")[2], timeout=60)
    sent = {"Content-Type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
    connection.request(method, path, body if method == "POST" else None, sent)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def test_it_answers_its_own_page(served):
    port = served.split(":")[2].strip("/")
    for host in (f"127.0.0.1:{port}", f"localhost:{port}"):
        status, text = request(served, Host=host, Origin=f"http://{host}", Sec_Fetch_Site="same-origin")
        assert status == 200 and "1.716" in text
    assert request(served, "GET", "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Mode="navigate")[0] == 200


@pytest.mark.parametrize(
    ("status", "options"),
    [
        (403, {"Host": "elsewhere.test"}),
        (403, {"method": "GET", "path": "/", "Host": "elsewhere.test", "Sec_Fetch_Mode": "navigate"}),
        (403, {"Origin": "http://elsewhere.test"}),
        (403, {"Origin": "http://127.0.0.1:1"}),
        (403, {"Origin": "null"}),
        (403, {"Sec_Fetch_Site": "same-site"}),
        (415, {"Content_Type": "text/plain"}),
        (413, {"body": "", "Content_Length": str(MOST_BYTES + 1)}),
        (411, {"body": "", "Content_Length": "-1"}),
        (404, {"path": "/"}),
        (404, {"method": "GET", "path": "/../pyproject.toml"}),
        (404, {"method": "GET", "path": "/README.md"}),
    ],
    ids=str,
)
def test_it_refuses_all_else(served, status, options):
    found, text = request(served, **options)
    assert found == status and "1.716" not in text


def test_a_slow_request_is_stopped_and_the_next_is_served():
    backend = BackendProcess(seconds=0.001)
    try:
        assert "was stopped" in backend.answer(json.dumps({"link": r"formula=\sum_{i=1}^{19000} x^i"}))
        backend._seconds = 60
        assert "1.716" in backend.answer(BODY)
        backend._process.kill()
        assert "back end stopped" in backend.answer(BODY) and "1.716" in backend.answer(BODY)
    finally:
        backend.stop()


@pytest.mark.skipif(os.name != "posix", reason="sends Ctrl-C as a signal")
def test_the_command_opens_a_browser_on_its_formula_and_stops_cleanly(tmp_path):
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "opened $1"\n')
    browser.chmod(0o755)
    # A shell's background job ignores Ctrl-C, and so would its child.
    start = "import signal, runpy; signal.signal(2, signal.default_int_handler); runpy.run_module('exprgrad')"
    command = [sys.executable, "-c", start, "play", "x*y + sin(x)", "x=2", "y=5", "--port", "0"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, env=os.environ | {"BROWSER": str(browser)}, **options) as process:
        try:
            lines = [process.stdout.readline() for _ in range(3)]
            url = re.search(r"http://127\.0\.0\.1:\d+/", lines[0])[0]
            assert lines[2] == f"opened {url}\n"
            link = re.search(r'"first": {"link": "(.*?)"', request(url, "GET", "/")[1])[1]
            assert "4.584" in request(url, body=json.dumps({"link": link}))[1]  # y + cos x
            os.killpg(process.pid, signal.SIGINT)
            assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
        finally:
            process.kill()


def test_a_port_that_is_taken(capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert cli.main(["play", "--no-browser", "--port", str(other.getsockname()[1])]) == 2
    assert "another program has it" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["--port", "70000"], ["x", "x=oops"], ["--export", "site", "--port", "1"]])
def test_bad_arguments(words, capsys):
    assert cli.main(["play", *words]) == 2 and capsys.readouterr().err.startswith("exprgrad: ")
