"""Tokenising and composing in worker processes."""

import concurrent.futures
import dataclasses
import gc
import os
import signal
import sys
import tempfile

import loky
import pytest

from msmrc_jax import Example, InputError, Reader
from msmrc_jax.devices.platforms import Chunking
from msmrc_jax.errors import InfrastructureError
from tests.inference.models import MULTISPAN, NUMBERS, REAG, questions


def observed(reader):
    """Has the composer obey these questions: "who", "refuse" and "die"."""
    composer = reader.task.composer
    compose = type(composer).answers

    def answers(batch, decoding):
        asked = {scores.example.question for scores in batch}
        if "refuse" in asked:
            raise InputError("the parser is damaged")
        if "die" in asked:
            os.kill(os.getpid(), signal.SIGKILL)
        composed = compose(composer, batch, decoding)
        if "who" not in asked:
            return composed
        process = (os.getpid(), "jax" in sys.modules)
        return [dataclasses.replace(answer, warnings=process) for answer in composed]

    composer.answers = answers
    return reader


def ask(reader, question, count=2):
    """For "who", the id of the process that composed, and whether it has imported JAX."""
    answers = reader.answer_batch([Example(question, NUMBERS)] * count, abstain=False)
    return answers[-1].warnings[-2:]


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
    reader = observed(Reader.load(REAG, workers=2, **settings))
    answers = reader.answer_batch(examples)
    assert answers == expected
    assert answers[0]._repr_html_() == expected[0]._repr_html_()
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        assert list(threads.map(reader.answer_batch, [examples] * 3)) == [expected] * 3

    worker, has_jax = ask(reader, "who")
    assert worker != os.getpid() and not has_jax
    with pytest.raises(InputError, match="parser is damaged"):
        ask(reader, "refuse")
    assert reader.answer_batch(examples) == expected

    assert exists(worker)
    del reader
    gc.collect()
    assert not exists(worker)


def test_a_killed_worker_is_an_error_and_is_replaced():
    with observed(Reader.load(MULTISPAN, workers=2)) as reader:
        assert ask(reader, "who")[0] != os.getpid()
        with pytest.raises(InfrastructureError, match="has died"):
            ask(reader, "die")
        worker, _ = ask(reader, "who")
        assert worker != os.getpid() and exists(worker)
    assert not exists(worker)


def test_many_chunks_keep_their_order_and_a_dropped_stream_holds_nothing_up(reader, pretend_gpu):
    examples = questions(90)
    expected = [(answer.id, answer.text) for answer in reader.answer_batch(examples)]
    pretend_gpu(prediction_chunking=Chunking(questions=4, characters=10**6))
    with Reader.load(MULTISPAN, workers=2) as shared:
        dropped = shared.answer_stream(examples)
        next(dropped)
        shared.close()
        dropped.close()
        assert [(answer.id, answer.text) for answer in shared.answer_batch(examples)] == expected


def test_a_failure_of_the_device_reaches_the_caller_and_frees_the_worker(reader, monkeypatch):
    def out_of_memory(_):
        raise MemoryError("on the device")

    with Reader.load(MULTISPAN, workers=2) as shared:
        with monkeypatch.context() as patch:
            patch.setattr("jax.device_get", out_of_memory)
            for _ in range(3):
                with pytest.raises(MemoryError, match="on the device"):
                    shared.answer_batch(questions(3))
        assert shared.answer_batch(questions(3)) == reader.answer_batch(questions(3))


def test_a_temporary_folder_may_have_a_long_name(tmp_path, monkeypatch):
    """A socket's path has room for about 100 bytes."""
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with observed(Reader.load(MULTISPAN, workers=2)) as reader:
        assert ask(reader, "who")[0] != os.getpid()


@pytest.mark.parametrize(
    ("on_gpu", "settings", "expected"),
    [
        (False, {}, [[], [], []]),
        (False, {"workers": 3}, [[], [3], [3]]),
        (True, {}, [[], [], [2]]),
        (True, {"workers": 1}, [[], [], []]),
    ],
)
def test_when_workers_start(pretend_gpu, monkeypatch, on_gpu, settings, expected):
    pool_sizes = []
    start_pool = loky.ProcessPoolExecutor

    def counted(size, **options):
        pool_sizes.append(size)
        return start_pool(1, **options)

    monkeypatch.setattr(loky, "ProcessPoolExecutor", counted)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    if on_gpu:
        pretend_gpu(prediction_characters_before_workers=1000)
    short = Example("how deep", [NUMBERS])
    long = Example("how deep", [NUMBERS] * 40)
    with Reader.load(MULTISPAN, **settings) as reader:
        for examples, sizes in zip([[short], [short] * 9, [long, long]], expected, strict=True):
            reader.answer_batch(examples)
            assert pool_sizes == sizes
