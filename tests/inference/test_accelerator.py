"""An accelerator's tuning, run on the CPU with the reference in the kernel's place."""

import jax
import numpy as np
import pytest

from msmrc_jax import Example, Reader
from msmrc_jax.devices.platforms import Chunking
from msmrc_jax.inference import generation
from tests.inference.models import MULTISPAN, NUMBERS, QUOTED, REAG, assert_same_answers, questions


@pytest.fixture
def sent(monkeypatch):
    """The host's arrays that compiled functions are given.

    A CPU's arrays reach the host with no transfer, so no guard sees that. But any copy would have
    to come back.
    """
    arrays = []
    jit = jax.jit

    def watched(function):
        def call(*arguments):
            leaves = jax.tree.leaves(arguments)
            arrays.extend(leaf for leaf in leaves if isinstance(leaf, np.ndarray))
            return function(*arguments)

        return call

    monkeypatch.setattr(jax, "jit", lambda *given, **options: watched(jit(*given, **options)))
    for name, value in vars(generation).items():
        if isinstance(value, jax.stages.Wrapped):
            monkeypatch.setattr(generation, name, watched(value))
    return arrays


def test_batches_are_sized_for_the_device_and_the_answers_stay(reader, pretend_gpu, sent):
    examples = questions(300)
    expected = reader.answer_batch(examples)
    pretend_gpu()
    on_gpu = Reader.load(MULTISPAN)
    sent.clear()
    assert_same_answers(on_gpu.answer_batch(examples), expected)
    rows = [len(array) for array in sent]
    assert set(rows) <= {1, 8, 32, 128} and rows.count(128) > len(rows) / 3


def test_the_dtype_reaches_the_reader_and_its_ranker(toy, pretend_gpu, caplog):
    kernel_dtypes = pretend_gpu()
    with caplog.at_level("INFO", "msmrc_jax"):
        exact = Reader.load(MULTISPAN, ranker=MULTISPAN)
        assert caplog.text.count("Answering on the CPU, in float32") == 1
        exact.answer("how deep", [NUMBERS])
        assert not kernel_dtypes
        caplog.clear()
        Reader.load(toy.checkpoint("bert", "pointer"), null_answer="no")
        assert "in bfloat16, with fused attention." in caplog.text

    reader = Reader.load(MULTISPAN, dtype="auto", ranker=MULTISPAN)
    assert reader.answer("how deep", ["the well", NUMBERS]).text == QUOTED
    assert kernel_dtypes == ["bfloat16", "bfloat16"]  # One layer in each of the two models.


def test_a_generators_memory_stays_on_the_device_in_few_shapes(
    generator, pretend_gpu, sent, compiled, monkeypatch
):
    examples = questions(120)
    expected = generator.answer_batch(examples, abstain=False)
    pretend_gpu(search_pool_sizes=(1, 8), search_chunking=Chunking(40, 10**6))
    on_gpu = Reader.load(REAG, beams=1, fusion=True)
    width = on_gpu.task.architecture.width
    sent.clear()
    compiled.clear()
    for name in ("device_put", "device_get"):
        monkeypatch.setattr(jax, name, refusing_vectors(getattr(jax, name), width))

    assert_same_answers(on_gpu.answer_batch(examples, abstain=False), expected)
    assert sent and not any(array.dtype.kind == "f" for array in sent)
    assert 1 <= compiled.count("jit(begin)") <= 2 and 1 <= compiled.count("jit(advance)") <= 2

    compiled.clear()
    on_gpu.answer_batch(examples[::-1], abstain=False)
    assert not compiled


def refusing_vectors(transfer, width):
    def checked(tree):
        assert not any(a.ndim == 3 and a.shape[-1] == width for a in jax.tree.leaves(tree))
        return transfer(tree)

    return checked


def test_long_questions_make_a_chunk_smaller(pretend_gpu):
    pretend_gpu(prediction_chunking=Chunking(questions=1000, characters=100))
    taken = []

    def examples():
        while True:
            taken.append(Example("how deep", [NUMBERS] * 2))
            yield taken[-1]

    next(Reader.load(MULTISPAN, workers=1).answer_stream(examples()))
    assert len(taken) == 3 * 2  # Three chunks are under way, and two questions fill one.
