import concurrent.futures
import contextlib
import socket
import threading
import time

import pytest

from msmrc_jax import Reader
from tests.inference.models import MULTISPAN


class GatedReader:
    """The real reader, which a test can hold up. It fails on the question "poison"."""

    def __init__(self, reader):
        self.reader = reader
        self.may_warm_up = threading.Event()
        self.may_answer = threading.Event()
        self.may_warm_up.set()
        self.may_answer.set()
        self.batches = []

    def warm_up(self):
        assert self.may_warm_up.wait(60)

    def answer_batch(self, examples, **settings):
        examples = list(examples)
        self.batches.append([example.id for example in examples])
        assert self.may_answer.wait(60)
        for example in examples:
            if example.question == "poison":
                raise KeyError(example.passages[0])
        return self.reader.answer_batch(examples, **settings)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def raw_request(client, length, body=b""):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    connection.sendall(b"POST /answer HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % length)
    connection.sendall(body)
    return connection


def metric(client, name, **labels):
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and s.labels == labels)


@pytest.fixture
def threads():
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        yield pool


@pytest.fixture(scope="session")
def reader():
    return Reader.load(MULTISPAN)


@pytest.fixture
def gated(reader):
    return GatedReader(reader)


@pytest.fixture
def serve(gated):
    """Starts a server on loopback, and gives a client with the server's parts as attributes."""
    import httpx

    from msmrc_jax.serving import app, server

    with contextlib.ExitStack() as stack:

        def start(max_queue=100, max_body_bytes=100_000, port=0, **options):
            service = server.Server(gated, app.Options(64, max_queue, max_body_bytes, **options))
            listener = server.listen("127.0.0.1", port)
            client = httpx.Client(base_url=server.url_of(listener), timeout=120, trust_env=False)
            thread = threading.Thread(target=service.run, args=[listener])
            thread.start()
            for callback in (thread.join, service.stop, client.close, gated.may_answer.set):
                stack.callback(callback)
            stack.callback(gated.may_warm_up.set)
            if gated.may_warm_up.is_set():
                eventually(lambda: client.get("/health").is_success)
            client.service = service
            client.thread = thread
            return client

        yield start
