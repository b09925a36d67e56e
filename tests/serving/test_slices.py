"""A long request, held between two of its slices, while others come and go."""

import json
import sys
import threading

import pytest

from msmrc_jax import Example, Reader
from msmrc_jax.tasks.features import slice_hook
from tests.inference.models import MULTISPAN, NUMBERS, PLAIN, QUOTED, REAG
from tests.serving.conftest import eventually, metric, raw_request

SHORT = {"question": "how deep", "passages": NUMBERS}
HUGE_PASSAGE = [{"question": "how long", "passages": f"{PLAIN} " * 900 + NUMBERS}]
MANY_PASSAGES = [{"question": "how long", "passages": [f"{PLAIN} {n}" for n in range(401)]}]
MANY_QUESTIONS = [{"question": "how long", "passages": [PLAIN, NUMBERS]}] * 100
# A model, a request, and a slice at which it is being tokenised, or else is on the device.
CASES = {
    "one huge passage": ({}, HUGE_PASSAGE, 4),
    "many passages, being tokenised": ({}, MANY_PASSAGES, 200),
    "many passages, being read": ({}, MANY_PASSAGES, 404),
    "many questions": ({}, MANY_QUESTIONS, 130),
    "ONNX": ({"model": MULTISPAN, "engine": "onnx"}, HUGE_PASSAGE, 3),
    "a generator's search": ({"model": REAG}, MANY_QUESTIONS[:20], 44),
}
cases = pytest.mark.parametrize(
    "case", [pytest.param(name, marks=[pytest.mark.full] * bool(CASES[name][0])) for name in CASES]
)


class HeldReader:
    """Stops before slice number `held_at` of the questions "how long"."""

    def __init__(self, reader, held_at):
        self.reader = reader
        self.held_at = held_at
        self.slices = 0
        self.is_held = threading.Event()
        self.may_go_on = threading.Event()

    def answer_batch(self, examples, **settings):
        servers_hook = slice_hook.get()

        def hook():
            self.slices += 1
            if self.slices == self.held_at:
                self.is_held.set()
                assert self.may_go_on.wait(60)
            servers_hook()

        if examples[0].question == "how long":
            slice_hook.set(hook)
        return self.reader.answer_batch(examples, **settings)


@pytest.fixture
def held(gated, case):
    model, _, held_at = CASES[case]
    gated.reader = HeldReader(Reader.load(**model) if model else gated.reader, held_at)
    return gated.reader


@cases
def test_a_short_question_passes_a_long_request_and_changes_no_answer(serve, held, threads, case):
    _, rows, _ = CASES[case]
    client = serve()
    long = threads.submit(client.post, "/answer", json=rows)
    assert held.is_held.wait(60)
    assert client.post("/answer", json=SHORT).json()["answer"] == held.reader.answer(**SHORT).text
    assert not long.done()
    held.may_go_on.set()
    examples = [Example(**row, id=number) for number, row in enumerate(rows, 1)]
    assert long.result().json() == [one.to_dict() for one in held.reader.answer_batch(examples)]
    assert held.slices > held.held_at


@cases
def test_abandoned_work_ends_at_its_next_slice(serve, held, case, caplog):
    client = serve()
    body = json.dumps(CASES[case][1]).encode()
    with raw_request(client, len(body), body):
        assert held.is_held.wait(60)
    eventually(lambda: metric(client, "msmrc_requests_total", status="499"))
    held.may_go_on.set()
    client.service.stop()
    client.thread.join()
    assert held.slices == held.held_at
    assert "failed" not in caplog.text


def test_a_batch_goes_on_for_the_client_that_still_waits(serve, gated, threads):
    gated.reader = held = HeldReader(gated.reader, held_at=1)
    client = serve()
    gated.may_answer.clear()
    threads.submit(client.post, "/answer", json=SHORT)
    eventually(lambda: gated.batches)
    body = json.dumps(MANY_QUESTIONS[0]).encode()
    with raw_request(client, len(body), body):
        waiting = threads.submit(client.post, "/answer", content=body)
        eventually(lambda: metric(client, "msmrc_waiting_questions") == 2)
        gated.may_answer.set()
        assert held.is_held.wait(60)
    eventually(lambda: metric(client, "msmrc_requests_total", status="499"))
    held.may_go_on.set()
    assert waiting.result().json()["answer"] == QUOTED


def test_long_requests_that_fill_their_queue_keep_no_short_one_out(serve, gated, threads):
    gated.reader = held = HeldReader(gated.reader, held_at=1)
    client = serve(max_queue=1)
    threads.submit(client.post, "/answer", json=HUGE_PASSAGE)
    assert held.is_held.wait(60)
    body = json.dumps(HUGE_PASSAGE).encode()
    with raw_request(client, len(body), body):
        eventually(lambda: metric(client, "msmrc_waiting_questions") == 1)
        assert client.post("/answer", content=body).status_code == 429
        assert client.post("/answer", json=SHORT).status_code == 200
    eventually(lambda: metric(client, "msmrc_waiting_questions") == 0)
    admitted = threads.submit(client.post, "/answer", content=body)
    eventually(lambda: metric(client, "msmrc_waiting_questions") == 1)
    held.may_go_on.set()
    assert admitted.result().status_code == 200


def test_a_huge_passage_has_the_pieces_of_its_parts(reader):
    part = f"{NUMBERS} "
    short, huge = (reader.model.tokenizer.encode(part * count) for count in (1, 10_000))
    assert huge.ids.tolist() == short.ids.tolist() * 10_000
    assert huge.ends[-1] == len(part) * 10_000 - 1


def test_the_work_grows_in_step_with_the_number_of_passages(reader):
    def lines_run(passages):
        count = 0

        def trace(frame, event, argument):
            nonlocal count
            count += 1
            return trace if "msmrc_jax" in frame.f_code.co_filename else None

        texts = [f"{NUMBERS} {number:04}" for number in range(passages)]
        reader.answer("how deep", texts)  # This compiles.
        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            reader.answer("how deep", texts)
        finally:
            sys.settrace(earlier)
        return count

    assert lines_run(1000) < 11 * lines_run(100)
