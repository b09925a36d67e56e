"""Tokenising and composing in worker processes."""

import concurrent.futures
import gc
import os
import signal
import sys

import pytest
from msmrc_jax.inference.questions import Question
from msmrc_jax.inference.text_workers import TextWorkers

from msmrc_jax import Example, InputError, Reader
from msmrc_jax.errors import InfrastructureError
from msmrc_jax.inference import text_workers
from tests.inference.models import MULTISPAN, NUMBERS, REAG, questions


def run_in_workers(reader, finish):
    pipeline = reader._pipeline
    return list(pipeline._stream(reader._params, questions(2), finish, top_k=1))


def exists(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True


def test_workers_give_the_same_answers_report_errors_and_end_with_the_reader():
    # These are one test, since starting workers takes seconds.
    settings = {"ranker": MULTISPAN, "beams": 1}
    examples = questions(24)
    expected = Reader.load(REAG, **settings).answer_batch(examples)
    reader = Reader.load(REAG, workers=2, **settings)
    answers = reader.answer_batch(examples)
    assert answers == expected
    assert answers[0]._repr_html_() == expected[0]._repr_html_()
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        assert list(threads.map(reader.answer_batch, [examples] * 3)) == [expected] * 3

    def describe(composer, batch):
        return [(os.getpid(), "jax" in sys.modules)] * len(batch)

    def refuse(composer, batch):
        raise InputError("the parser is damaged")

    (worker, has_jax), _ = run_in_workers(reader, describe)
    assert worker != os.getpid() and not has_jax
    with pytest.raises(InputError, match="parser is damaged"):
        run_in_workers(reader, refuse)
    assert reader.answer_batch(examples) == expected

    assert exists(worker)
    del reader
    gc.collect()
    assert not exists(worker)


def test_a_killed_worker_is_an_error_and_is_replaced():
    workers = TextWorkers(2, None)
    workers.add("work")

    def run(function):
        return workers.result(workers.submit(function, "work", in_worker=True))

    with pytest.raises(InfrastructureError, match="has died"):
        run(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    worker = run(lambda _: os.getpid())
    assert exists(worker)
    workers.close()
    assert not exists(worker)


@pytest.mark.parametrize(
    "on_gpu, settings, expected",
    [
        (False, {}, [False, False, False]),
        (False, {"workers": 3}, [False, True, True]),
        (True, {}, [False, False, True]),
        (True, {"workers": 1}, [False, False, False]),
    ],
)
def test_when_workers_start(pretend_gpu, monkeypatch, on_gpu, settings, expected):
    monkeypatch.setattr(text_workers, "available_cores", lambda: 8)
    if on_gpu:
        pretend_gpu()
    workers = Reader.load(MULTISPAN, **settings)._pipeline._workers
    short = Question(Example("how deep", [NUMBERS]))
    long = Question(Example("how deep", [NUMBERS * 50_000] * 5))
    chunks = [[long], [short] * 100, [long, long]]
    assert [workers.are_worthwhile(chunk) for chunk in chunks] == expected
    assert workers.count == settings.get("workers", 8 if on_gpu else 1)
