"""An accelerator's tuning, run on the CPU with the reference in the kernel's place."""

import jax
import pytest

from msmrc_jax import Example, Reader
from msmrc_jax.devices.platforms import Chunking
from msmrc_jax.inference import predict
from tests.inference.models import MULTISPAN, NUMBERS, REAG, assert_same_answers, questions


@pytest.fixture
def sent(monkeypatch):
    """The arrays that go to the device by `jax.device_put`."""
    arrays = []
    device_put = jax.device_put

    def recorded(tree, *arguments, **options):
        arrays.extend(jax.tree.leaves(tree))
        return device_put(tree, *arguments, **options)

    monkeypatch.setattr(jax, "device_put", recorded)
    return arrays


def test_batches_are_sized_for_the_device_and_the_answers_stay(
    reader, pretend_gpu, sent, monkeypatch
):
    examples = questions(300)
    expected = reader.answer_batch(examples)
    pretend_gpu()
    monkeypatch.setattr(predict, "_SLICE_CHARACTERS", 3000)  # So that slices share batches.
    on_gpu = Reader.load(MULTISPAN)
    sent.clear()
    assert_same_answers(on_gpu.answer_batch(examples), expected)
    rows = [len(array) for array in sent]
    assert set(rows) <= {1, 8, 32, 128} and rows.count(128) > len(rows) / 3


def test_the_dtype_reaches_the_reader_and_its_ranker(toy, pretend_gpu, caplog):
    kernel_dtypes = pretend_gpu()
    with caplog.at_level("INFO", "msmrc_jax"):
        Reader.load(MULTISPAN, ranker=MULTISPAN)
        assert caplog.text.count("Predicting in float32") == 2
        caplog.clear()
        Reader.load(toy.checkpoint("bert", "pointer"), null_answer="no")
        assert "Predicting in bfloat16. Attention: cuDNN's fused kernel." in caplog.text

    reader = Reader.load(MULTISPAN, dtype="auto", ranker=MULTISPAN)
    assert reader.answer("how deep", ["the well", NUMBERS]).text == "4 7"
    assert kernel_dtypes == ["bfloat16", "bfloat16"]  # One layer in each of the two models.


def test_a_generators_memory_stays_on_the_device_in_few_shapes(generator, pretend_gpu, monkeypatch):
    examples = questions(120)
    expected = generator.answer_batch(examples, abstain=False)
    pretend_gpu(search_pool_sizes=(1, 8), search_chunking=Chunking(40, 10**6))
    on_gpu = Reader.load(REAG, beams=1, fusion=True)
    width = on_gpu._pipeline.task.architecture.width

    # A CPU's arrays reach the host with no transfer, so no guard sees that. Any copy would have to
    # come back for the search, so look at what every compiled function is given.
    pool = on_gpu._pipeline._predictor._search_pool
    compiled = {}
    from_host = []

    def watch(owner, name):
        function = compiled[name] = getattr(owner, name)

        def watched(*arguments):
            leaves = jax.tree.leaves(arguments)
            from_host.extend(
                a for a in leaves if hasattr(a, "size") and not isinstance(a, jax.Array)
            )
            return function(*arguments)

        monkeypatch.setattr(owner, name, watched)

    for name in ("_begin", "_admit", "_advance", "_resize"):
        watch(pool, name)
    for name in ("_write", "_read"):
        watch(pool.memory_store, name)
    for name in ("device_put", "device_get"):
        monkeypatch.setattr(jax, name, refusing_vectors(getattr(jax, name), width))

    assert_same_answers(on_gpu.answer_batch(examples, abstain=False), expected)
    assert from_host and all(array.dtype.kind == "i" and array.size <= 8 for array in from_host)
    shapes = {name: function._cache_size() for name, function in compiled.items()}
    assert 1 <= shapes["_begin"] <= 2 and 1 <= shapes["_advance"] <= 2

    on_gpu.answer_batch(examples[::-1], abstain=False)
    assert {name: compiled[name]._cache_size() for name in shapes} == shapes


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

    next(Reader.load(MULTISPAN).answer_stream(examples()))
    assert len(taken) == 4 * 2  # Four chunks are under way, and two questions fill one.
