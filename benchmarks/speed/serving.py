"""`msmrc serve` against the `Reader` that it wraps, with aiohttp as the client, on loopback."""

import asyncio
import atexit
import collections
import contextlib
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import numpy as np
from yarl import URL

from benchmarks.speed import harness, jax_answering, rounds, untrained
from benchmarks.speed.harness import Round, Work
from benchmarks.speed.options import Options
from benchmarks.speed.rounds import Answerer, Question, Reply

T = TypeVar("T")
R = TypeVar("R")

_CLIENTS = 32
_QUESTIONS_IN_ROUND = 128
_SOAK_STAGES = 5
# The share of each kind of request in the soak, and the status that it must get.
_KINDS = {
    "good": (0.85, 200),
    "bad record": (0.04, 422),
    "bad JSON": (0.03, 400),
    "dropped in its body": (0.04, None),
    "dropped while waiting": (0.04, None),
}


def compare(options: Options) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        export = untrained.export_span_reader(options.encoder, scratch)
        in_process = partial(jax_answering.span_reader, export, warm_up=True, engine=options.engine)
        with _server(export, options.engine, Path(scratch, "log")) as url:
            _throughput(url, in_process, options)
            _latency(url, in_process, options)
            _soak(url, options.requests)


def _throughput(url: str, in_process: rounds.AnswererLoader, options: Options) -> None:
    dealt = rounds.deal(options.ranked, options.questions or _QUESTIONS_IN_ROUND, options.rounds)
    contenders = {
        f"{_CLIENTS} clients": partial(rounds.in_batches, partial(_many_clients, url), dealt),
        "answer_batch": partial(rounds.in_batches, in_process, dealt),
    }
    records = harness.race(contenders, options.rounds)
    harness.print_rates("Serving", "Questions", records)
    served, direct = ([r.passage for r in record.rounds[-1].output] for record in records.values())
    share = np.mean(np.equal(served, direct))
    harness.require_agreement(share > 0.97, f"The same passage: {share:.0%}.")


def _latency(url: str, in_process: rounds.AnswererLoader, options: Options) -> None:
    """A round is one question, so that both sides meet it within the same second."""
    dealt = rounds.deal(options.ranked, 1, options.single_questions)
    contenders = {
        "one client": partial(_one_client, url, dealt),
        "Reader.answer": partial(rounds.in_batches, in_process, dealt),
    }
    records = harness.race(contenders, len(dealt) - 1)
    served, direct = (1000 / record.rates for record in records.values())
    print(
        f"\nOne client waits {np.median(served):.1f} ms, and `Reader.answer` takes"
        f" {np.median(direct):.1f}. The median difference is {np.median(served - direct):.1f} ms."
    )


def _soak(url: str, request_count: int) -> None:
    rng = random.Random(0)
    shares = [share for share, _ in _KINDS.values()]
    requests = list(enumerate(rng.choices(list(_KINDS), shares, k=request_count)))
    correct: collections.Counter[bool] = collections.Counter()
    print("\nA soak, with bad requests and dropped connections.\n")
    harness.print_row("Requests", "Lost or wrong", "The server's memory, MB", header=True)
    for stage in range(_SOAK_STAGES):
        correct.update(asyncio.run(_send_all(url, _soak_request, requests[stage::_SOAK_STAGES])))
        megabytes = asyncio.run(_resident_bytes(url)) / 1e6
        harness.print_row(f"{correct.total():,}", str(correct[False]), f"{megabytes:.0f}")
    harness.require_agreement(not correct[False], f"Lost or wrong: {correct[False]}.")


async def _soak_request(session: aiohttp.ClientSession, url: URL, request: tuple[int, str]) -> bool:
    """Whether the request got the response that its kind should. Each has a word of its own."""
    number, kind = request
    record = {"id": number, "question": "how deep", "passages": [f"Well w{number} is 4 m deep."]}
    body = json.dumps({"id": number} if kind == "bad record" else record).encode()
    _, status = _KINDS[kind]
    if status is None:
        _, writer = await asyncio.open_connection(url.host, url.port)
        writer.write(b"POST /answer HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body))
        writer.write(body[:9] if kind == "dropped in its body" else body)
        writer.close()
        await writer.wait_closed()
        return True
    async with session.post(url, data=body[:-1] if kind == "bad JSON" else body) as response:
        result = await response.json()
    return response.status == status and (kind == "bad JSON" or result["id"] == number)


async def _resident_bytes(url: str) -> float:
    async with aiohttp.ClientSession() as session, session.get(f"{url}/metrics") as response:
        found = re.search(r"^process_resident_memory_bytes (.+)", await response.text(), re.M)
    return float(found[1]) if found else float("nan")


@contextlib.contextmanager
def _server(model: str, engine: str, log: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "msmrc_jax", "serve", model, "--port=0", f"--engine={engine}"]
    with log.open("w") as file, subprocess.Popen([*command, "--no-abstain"], stderr=file) as server:
        try:
            while "Ready." not in log.read_text():
                if server.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield re.findall(r"http://[\d.:]+", log.read_text())[0]
        finally:
            server.terminate()


def _many_clients(url: str) -> Answerer:
    return lambda questions: asyncio.run(_send_all(url, _ask, questions))


def _one_client(url: str, dealt: Sequence[Sequence[Question]]) -> Work:
    """Keeps its connection between questions, as a real client does."""

    async def connect() -> aiohttp.ClientSession:
        return aiohttp.ClientSession()

    loop = asyncio.new_event_loop()
    session = loop.run_until_complete(connect())
    atexit.register(lambda: loop.run_until_complete(session.close()))
    target = URL(url) / "answer"
    return lambda number: Round(1, loop.run_until_complete(_ask(session, target, dealt[number][0])))


async def _ask(session: aiohttp.ClientSession, url: URL, question: Question) -> Reply:
    record = {"question": question.text, "passages": question.passages}
    async with session.post(url, json=record, raise_for_status=True) as response:
        result = await response.json()
    return Reply(result["answer"], result["spans"][0]["passage"])


async def _send_all(
    url: str, send: Callable[[Any, URL, T], Awaitable[R]], items: Iterable[T]
) -> list[R]:
    """Each client sends its next request when its last has been answered."""
    free_clients = asyncio.Semaphore(_CLIENTS)

    async def in_turn(item: T) -> R:
        async with free_clients:
            return await send(session, URL(url) / "answer", item)

    async with aiohttp.ClientSession() as session:
        return await asyncio.gather(*map(in_turn, items))
