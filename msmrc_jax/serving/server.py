"""Runs the app and its batcher until a signal, and then finishes what was accepted."""

import concurrent.futures
import ipaddress
import os
import signal
import socket
import threading
from types import FrameType

import uvicorn

from msmrc_jax.asking import Asker
from msmrc_jax.errors import InputError
from msmrc_jax.inference.reader import Reader
from msmrc_jax.serving.app import Options, create_app
from msmrc_jax.serving.batcher import Batcher

# After a signal, accepted requests have this long to be answered and read.
GRACE_SECONDS = 20
# Then the process ends, even if a slice or a compilation has not. Kubernetes kills it at 30.
EXIT_SECONDS = 27


def listen(host: str, port: int) -> socket.socket:
    """Takes the port. Port 0 is any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(f"can't listen on {host}, port {port}: {error}") from None
    # Connections inherit this. Without it, a response's body may wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


class _Uvicorn(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        deadline = threading.Timer(EXIT_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()
        super().handle_exit(sig, frame)


class Server:
    """`run` returns after a signal or `stop`, once accepted requests are answered or given up."""

    def __init__(self, reader: Reader | Asker, options: Options) -> None:
        self._batcher = Batcher(reader, options.max_batch, options.max_queue)
        config = uvicorn.Config(
            create_app(self._batcher, options),
            access_log=False,  # It would hold whatever clients put in their URLs.
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_keep_alive=75,  # Load balancers keep a connection for 60 s, and so close first.
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        self._server = _Uvicorn(config)

    def stop_on_signals(self) -> None:
        """uvicorn raises a signal again when it has stopped. These handlers make that harmless."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._server.handle_exit)

    def run(self, listener: socket.socket) -> None:
        with concurrent.futures.ThreadPoolExecutor(1, "batcher") as thread:
            answering = thread.submit(self._batcher.run)
            # It ends first only if the model fails to warm up.
            answering.add_done_callback(lambda _: self.stop())
            try:
                self._server.run([listener])
            finally:
                self._batcher.close()
            answering.result()

    def stop(self) -> None:
        self._server.should_exit = True
