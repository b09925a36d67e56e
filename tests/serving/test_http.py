import json
import re
import signal
import socket
import subprocess
import sys
import threading

import httpx
import jsonschema
import pytest

from msmrc_jax import Answer, Example, Reader
from msmrc_jax.cli import process
from msmrc_jax.cli.main import main
from msmrc_jax.serving import app, server
from msmrc_jax.serving import records as requests
from tests import processes
from tests.inference.models import MULTISPAN, NUMBERS, PLAIN, QUOTED, STYLED
from tests.serving.conftest import eventually, metric, raw_request
from tests.toy import records, write

RECORD = {"question": "how deep", "passages": [PLAIN, NUMBERS]}


def ask(client, record_id, **fields):
    return client.post("/answer", json=RECORD | {"id": record_id} | fields)


def hold_up(client, gated, threads):
    """Leaves the model busy with one question."""
    gated.may_answer.clear()
    first = threads.submit(ask, client, "first")
    eventually(lambda: gated.batches)
    return first


def test_the_records_are_those_of_the_command(serve, tmp_path, monkeypatch):
    rows = [*records(5, seed=2), {"question": "how deep"}, {"query": "how", "context": NUMBERS}]
    monkeypatch.setattr(process, "configure", lambda: None)
    files = [f"--input={write(tmp_path / 'in.jsonl', rows)}", f"--output={tmp_path}/out.jsonl"]
    assert main(["answer", str(MULTISPAN), "--top-k=3", *files]) == 1
    expected = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    expected[5]["error"] = expected[5]["error"].replace(f"{tmp_path}/in.jsonl:", "record ")

    client = serve()
    response = client.post("/answer?top_k=3", json=rows)
    assert (response.status_code, response.json()) == (200, expected)
    assert client.post("/answer", json=[]).json() == []

    openapi = client.get("/openapi.json").json()
    operation = openapi["paths"]["/answer"]["post"]
    assert [item["name"] for item in operation["parameters"]] == [
        "abstain",
        "abstain_threshold",
        "top_k",
    ]
    for part, value in [
        (operation["requestBody"], rows[:5]),
        (operation["responses"]["200"], expected),
    ]:
        schema = part["content"]["application/json"]["schema"] | {
            "components": openapi["components"]
        }
        jsonschema.validate(value, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"id": 1}, schema)


def test_a_record_overrules_the_settings_in_the_url(serve):
    client = serve()
    rivals = RECORD | {"passages": [NUMBERS, "the 5 well and 9 in water"], "top_k": 2}
    rows = [RECORD, RECORD | {"abstain": False}, rivals | {"abstain_threshold": 0}]
    refused, forced, with_others = client.post("/answer?abstain_threshold=1", json=rows).json()
    assert (refused["answer"], forced["answer"]) == (None, QUOTED)
    assert (len(forced["alternatives"]), len(with_others["alternatives"])) == (0, 1)


def test_a_record_chooses_its_style(serve, gated, monkeypatch):
    monkeypatch.chdir(STYLED.parent)  # It names its ranker by a relative path.
    record = json.loads((STYLED.parent / "questions.jsonl").read_text().splitlines()[0])
    styles = ["short", "long"]
    expected = [
        Reader.load(STYLED, style=style).answer(record["question"], record["passages"])
        for style in styles
    ]
    assert expected[0].text != expected[1].text
    gated.reader = Reader.load(STYLED)
    client = serve()
    rows = [record | {"style": style} for style in [*styles, "terse"]]
    *found, refused = client.post("/answer", json=rows).json()
    assert [row["answer"] for row in found] == [answer.text for answer in expected]
    assert "record 3: the style is 'terse'" in refused["error"]

    schema = client.get("/openapi.json").json()["components"]["schemas"]["Record"]
    assert {"enum": styles, "type": "string"} in schema["properties"]["style"]["anyOf"]


def test_a_style_that_the_model_lacks_spoils_only_its_record(serve):
    client = serve()
    styled = RECORD | {"style": "long"}
    before, refused, after = client.post("/answer", json=[RECORD, styled, RECORD]).json()
    assert before["answer"] == after["answer"] == QUOTED
    assert refused["error"].startswith("record 2: this model was not trained on answers of a")
    assert client.post("/answer", json=styled).status_code == 422
    assert metric(client, "msmrc_questions_total", outcome="failed") == 2


@pytest.mark.parametrize(
    ("query", "body", "status", "cause"),
    [
        ("", b'{"question": ', 400, "invalid JSON"),
        ("", b"", 400, "invalid JSON"),
        ("", '{"question": "é"}'.encode("cp1252"), 400, "not UTF-8, at byte 14"),
        ("", b"[" * 50_000, 400, "nested deeper"),
        ("", b"3", 422, "must be an object"),
        ("", b'{"question": " ", "passages": "a"}', 422, "the question is blank"),
        ("", b'{"\\ud800": 1}', 422, "no 'question'"),
        (
            "",
            b'{"question": "a", "passages": "a", "top_k": 0}',
            422,
            "top_k should be greater than",
        ),
        (
            "",
            b'{"question": "a", "passages": "a", "top_k": [1]}',
            422,
            "top_k should be a valid integer",
        ),
        ("?top_k=101", b"[]", 400, "less than or equal to 100"),
        ("?abstain_threshold=nan", b"[]", 400, "abstain_threshold should be"),
        ("?topk=2", b"[]", 400, "no setting 'topk'"),
        ("", json.dumps([{}] * 101), 413, "101 records"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_request_is_told_the_cause(serve, query, body, status, cause):
    response = serve().post(f"/answer{query}", content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_requests_share_a_batch_and_a_failure_spoils_none(serve, gated, threads, caplog):
    client = serve()
    first = hold_up(client, gated, threads)
    waiting = [threads.submit(ask, client, number) for number in range(7)]
    poison = threads.submit(ask, client, 7, question="poison", passages="a private text")
    eventually(lambda: metric(client, "msmrc_waiting_questions") == 8)
    gated.may_answer.set()

    answers = [request.result().json() for request in [first, *waiting]]
    assert [(a["id"], a["answer"]) for a in answers] == [(i, QUOTED) for i in ["first", *range(7)]]
    assert sorted(gated.batches[1]) == list(range(8))
    assert poison.result().status_code == 500
    assert "KeyError" in poison.result().json()["error"]
    assert "KeyError" in caplog.text
    assert "private" not in caplog.text
    assert metric(client, "msmrc_questions_total", outcome="answered") == 8
    assert metric(client, "msmrc_requests_total", status="500") == 1
    assert metric(client, "msmrc_batch_questions_count") == 2


def test_a_full_queue_says_when_to_try_again(serve, gated, threads):
    client = serve(max_queue=2)
    first = hold_up(client, gated, threads)
    second = threads.submit(ask, client, "second")
    eventually(lambda: metric(client, "msmrc_waiting_questions") == 1)
    refused = client.post("/answer", json=[RECORD, RECORD])
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    gated.may_answer.set()
    assert first.result().status_code == second.result().status_code == 200
    assert client.post("/answer", json=[RECORD, RECORD]).status_code == 200


def test_it_is_ready_only_when_warm(serve, gated):
    gated.may_warm_up.clear()
    client = serve()
    for response in (client.get("/health"), ask(client, 1)):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    gated.may_warm_up.set()
    eventually(lambda: client.get("/health").status_code == 200)


def test_a_large_body_is_refused_before_it_is_read(serve):
    client = serve(max_body_bytes=1000)
    with raw_request(client, length=1001) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert client.post("/answer", content=iter([b" " * 600] * 2)).status_code == 413
    refused = client.post("/answer", content=b" " * 5_000_000)
    assert refused.status_code == 413 and "1,000 bytes" in refused.json()["error"]
    assert client.post("/answer", content=json.dumps(RECORD).ljust(1000)).status_code == 200


@pytest.mark.parametrize(
    ("owner", "step"), [(requests, "parse_body"), (requests, "read_record"), (Answer, "to_dict")]
)
def test_a_large_body_does_not_hold_up_other_requests(serve, threads, monkeypatch, owner, step):
    has_begun = threading.Event()
    may_go_on = threading.Event()
    original = getattr(owner, step)

    def held_once(*arguments):
        if not has_begun.is_set():
            has_begun.set()
            assert may_go_on.wait(60)
        return original(*arguments)

    client = serve()
    monkeypatch.setattr(owner, step, held_once)
    large = threads.submit(client.post, "/answer", content=json.dumps(RECORD).ljust(90_000))
    assert has_begun.wait(60)
    assert ask(client, "short").json()["answer"] == QUOTED
    may_go_on.set()
    assert large.result().json()["answer"] == QUOTED


def test_a_stalled_body_is_given_up(serve, monkeypatch):
    monkeypatch.setattr(app, "BODY_SECONDS", 0.05)
    with raw_request(serve(), length=10, body=b"[") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_the_questions_of_a_client_that_has_gone_are_dropped(serve, gated, threads):
    client = serve()
    hold_up(client, gated, threads)
    body = json.dumps(RECORD | {"id": "gone"}).encode()
    with raw_request(client, len(body), body), raw_request(client, len(body), body[:5]):
        eventually(lambda: metric(client, "msmrc_waiting_questions") == 1)
    eventually(lambda: metric(client, "msmrc_requests_total", status="499") == 2)
    assert metric(client, "msmrc_waiting_questions") == 0
    gated.may_answer.set()
    assert ask(client, "last").status_code == 200
    assert gated.batches == [["first"], ["last"]]


def test_the_key_guards_answers_alone(serve):
    client = serve(api_key="sesame")
    for headers, status in [
        ({}, 401),
        ({"Authorization": "Bearer sesam"}, 401),
        ({"Authorization": b"Bearer \xe9"}, 401),
        ({"Authorization": "Bearer sesame"}, 200),
        ({"X-API-Key": "sesame"}, 200),
        ({"X-API-Key": "sesame", "Authorization": "Bearer gateway"}, 200),
        ({"X-API-Key": "gateway", "Authorization": "Bearer sesame"}, 200),
        ({"X-API-Key": "gateway", "Authorization": "Bearer gateway"}, 401),
    ]:
        assert client.post("/answer", json=RECORD, headers=headers).status_code == status
    assert {client.get(path).status_code for path in ("/", "/health", "/metrics")} == {200}


def test_stopping_finishes_what_was_accepted(serve, gated, threads):
    client = serve()
    accepted = [hold_up(client, gated, threads), threads.submit(ask, client, "second")]
    eventually(lambda: metric(client, "msmrc_waiting_questions") == 1)
    client.service.stop()

    def is_refused():
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", client.base_url.port))

    eventually(is_refused)
    gated.may_answer.set()
    assert [request.result().json()["answer"] for request in accepted] == [QUOTED, QUOTED]
    eventually(lambda: not client.thread.is_alive())


def test_stopping_gives_up_on_a_client_that_does_not_read(serve, gated, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.01)
    # The reply is more than the sockets hold.
    monkeypatch.setattr(gated, "answer_batch", lambda *_, **__: [Answer("a" * 30_000_000)])
    client = serve()
    body = json.dumps(RECORD).encode()
    with raw_request(client, len(body), body) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        client.service.stop()
        eventually(lambda: not client.thread.is_alive())


def test_stopping_tells_those_that_it_gives_up_on(serve, gated, threads, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.01)
    client = serve()
    given_up = [hold_up(client, gated, threads), threads.submit(ask, client, "second")]
    eventually(lambda: metric(client, "msmrc_waiting_questions") == 1)
    client.service.stop()
    for response in (request.result() for request in given_up):
        assert (response.status_code, response.json()["error"]) == (503, "the server is stopping")
    gated.may_answer.set()
    eventually(lambda: not client.thread.is_alive())
    assert gated.batches == [["first"]]


STUCK_SERVER = """
import os, signal, threading, types
from msmrc_jax.serving import app, server

def warm_up():
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait()

server.EXIT_SECONDS = 0.1
service = server.Server(types.SimpleNamespace(warm_up=warm_up), app.Options(1, 1, 1))
service.stop_on_signals()
service.run(server.listen("127.0.0.1", 0))
raise SystemExit(1)
"""


@pytest.mark.full
def test_sigterm_ends_the_process_even_if_the_model_is_stuck():
    assert server.GRACE_SECONDS < server.EXIT_SECONDS < 30
    subprocess.run([sys.executable, "-c", STUCK_SERVER], check=True, timeout=400)


def test_the_command_serves_on_loopback_until_sigterm(tmp_path, reader, threads):
    log = tmp_path / "log"
    flags = ["--port=0", "--column=question=Prompt"]
    with processes.started(log, "serve", MULTISPAN, *flags, MSMRC_API_KEY="sesame") as command:
        processes.wait_until(lambda: "Ready." in log.read_text(), command)
        url = re.search(r"http://127\.0\.0\.1:\d+", log.read_text())[0]
        client = httpx.Client(base_url=url, timeout=120, trust_env=False)
        rows = [{"Prompt": "how deep", "passages": [NUMBERS]}] * 1000 + [{"a private": "text"}]
        assert client.post("/answer?private", json=rows).status_code == 401
        request = threads.submit(client.post, "/answer", json=rows, headers={"X-API-Key": "sesame"})
        eventually(lambda: metric(client, "msmrc_batch_questions_count"))
        command.send_signal(signal.SIGTERM)
        expected = reader.answer_batch([Example("how deep", NUMBERS)])[0].text
        assert [row["answer"] for row in request.result().json()] == [expected] * 1000 + [None]
        assert command.wait(60) == 0
    assert not re.search("private|sesame|river", log.read_text())


def test_a_taken_port_and_a_blank_key_are_refused(monkeypatch, capsys):
    monkeypatch.setattr(process, "configure", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(MULTISPAN), f"--port={taken.getsockname()[1]}"]) == 2
    assert "can't listen on 127.0.0.1" in capsys.readouterr().err
    monkeypatch.setenv("MSMRC_API_KEY", "")
    assert main(["serve", str(MULTISPAN), "--port=0"]) == 2
    assert "MSMRC_API_KEY is blank" in capsys.readouterr().err
