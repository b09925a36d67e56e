"""Keeps the tests of named splits off the network, and serves their downloads on loopback."""

import contextlib
import http.server
import socket
import threading

import pytest

from msmrc_jax.dataset.named_splits import DATA_SETS


def stay_offline(monkeypatch, cache):
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MSMRC_CACHE_DIR", str(cache))
    monkeypatch.delenv("MSMRC_DATA_DIR", raising=False)


def redirect(monkeypatch, data_set_name, address):
    """Has a data set downloaded from a test's own server."""
    monkeypatch.setitem(
        DATA_SETS, data_set_name, DATA_SETS[data_set_name]._replace(base_url=address)
    )
    monkeypatch.delenv("MSMRC_DATA_DIR")


@contextlib.contextmanager
def server(path):
    """Gives an address and a list. `path` is answered with the list's (body, claimed length)."""
    queue = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, length = queue[0]
            self.send_response(200 if self.path == path else 404)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}/", queue
        finally:
            running.shutdown()
