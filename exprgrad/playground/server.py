"""The playground on this machine. The server has one page, takes one kind of request, and serves no file."""

import errno
import os
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from exprgrad.core.errors import ExprgradError
from exprgrad.playground.limits import MOST_SECONDS
from exprgrad.playground.link import State
from exprgrad.playground.page import page
from exprgrad.playground.process import BackendProcess

USUAL_PORT = 8317  # always the same if it is free, so that a bookmark works tomorrow
MOST_BYTES = 300_000  # of a request


class Server(ThreadingHTTPServer):
    allow_reuse_address = os.name != "nt"  # there it would let two servers share a port

    def __init__(self, first: State, port: int | None = None, seconds: float = MOST_SECONDS) -> None:
        self.backend: BackendProcess | None = None
        try:
            super().__init__(("127.0.0.1", USUAL_PORT if port is None else port), _Handler)
        except OSError as error:
            if port is not None:
                reason = "another program has it" if error.errno == errno.EADDRINUSE else error.strerror
                raise ExprgradError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None
            super().__init__(("127.0.0.1", 0), _Handler)
        self.backend = BackendProcess(seconds)
        port = self.server_address[1]
        self.url, self.page = f"http://127.0.0.1:{port}/", page(first).encode()
        self.hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer would look this machine's name up, which can take seconds

    def server_close(self) -> None:
        super().server_close()
        if self.backend:
            self.backend.stop()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A page that is closed while it waits is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    timeout = 10  # for a client that stalls
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self._is_own(is_page=True):
            found = self.path.partition("?")[0] == "/"
            self._send(HTTPStatus.OK, "text/html", self.server.page) if found else self._refuse(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._is_own(is_page=False):
            return
        if self.path != "/answer":
            self._refuse(HTTPStatus.NOT_FOUND)
        elif self.headers.get_content_type() != "application/json":  # which no form on another site can send
            self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        elif not length.isdecimal():
            self._refuse(HTTPStatus.LENGTH_REQUIRED)
        elif len(length) > 9 or int(length) > MOST_BYTES:
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "This is too long for the playground. Shorten it.")
        else:
            assert self.server.backend
            request = self.rfile.read(int(length)).decode(errors="replace")
            self._send(HTTPStatus.OK, "application/json", self.server.backend.answer(request).encode())

    def _is_own(self, is_page: bool) -> bool:
        """Another host name is how a site would reach this server by pointing its own name at 127.0.0.1."""
        host, site = self.headers.get("Host", "").lower(), self.headers.get("Sec-Fetch-Site", "same-origin")
        is_opened = is_page and self.headers.get("Sec-Fetch-Mode") == "navigate"  # a link may stand anywhere
        is_from_here = self.headers.get("Origin", f"http://{host}") == f"http://{host}" and site in (
            "same-origin",
            "none",
        )
        if host in self.server.hosts and (is_from_here or is_opened):
            return True
        self._refuse(HTTPStatus.FORBIDDEN, f"This server answers only its own page, at {self.server.url}")
        return False

    def _refuse(self, status: HTTPStatus, message: str = "") -> None:
        self.close_connection = True  # the body is left unread
        self._send(status, "text/plain", (message or status.phrase).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A drag makes hundreds of requests."""
