"""Serves the latest snapshot to Prometheus. A scrape never reaches the driver."""

from __future__ import annotations

import errno
import os
import socket
import socketserver
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from whyidle.model.errors import InputError
from whyidle.monitor import metrics
from whyidle.monitor.snapshot import Snapshot

_OVERDUE_S = 30.0  # past its interval; an old sample must not pass for a new one
_REMEDIES = {
    errno.EADDRINUSE: "Choose another port.",
    errno.EACCES: "Choose a port above 1023.",
}


class Server(socketserver.ThreadingTCPServer):
    """Not `HTTPServer`, which looks its own name up in DNS."""

    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # where it would let two servers share a port

    def __init__(self, address: tuple[str, int], interval_s: float) -> None:
        host, port = address
        self.snapshot: Snapshot | None = None
        self.oldest_s = interval_s + _OVERDUE_S
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._serving = False
        try:
            super().__init__(address, _Handler)
        except (OSError, TypeError) as error:
            remedy = _REMEDIES.get(getattr(error, "errno", 0), "Name an address of this machine, or only a port.")
            raise InputError(f"Cannot serve on {host}:{port}: {getattr(error, 'strerror', error)}. {remedy}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/metrics"

    def publish(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        if not self._serving:  # until now, scrapes have waited in the queue
            self._serving = True
            threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        if self._serving:
            self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up must not print over the view."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10  # seconds, for a client that connects and says nothing
    server_version, sys_version = "whyidle", ""

    def do_GET(self) -> None:
        snapshot = self.server.snapshot
        if self.path.partition("?")[0] != "/metrics":
            self._answer(HTTPStatus.NOT_FOUND, b"The metrics are at /metrics\n")
        elif snapshot is None or time.monotonic() - snapshot.at_s > self.server.oldest_s:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"Sampling has stalled.\n")
        else:
            self._answer(HTTPStatus.OK, metrics.exposition(snapshot))

    def _answer(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", metrics.CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
