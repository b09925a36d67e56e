"""What T5, BART and Seq2Seq must all do."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msmrc_jax.artifacts.pretrained import load_backbone, read_architecture
from msmrc_jax.errors import InputError
from msmrc_jax.inference import cpu_search
from msmrc_jax.models.architecture import Numerics
from msmrc_jax.models.generator import Searcher, build_generator
from msmrc_jax.models.search import Rules
from tests.models.generating import generator_of
from tests.models.packing import pack, sequences
from tests.tiny import make_checkpoint

ROWS = pack([[s] for s in sequences(12, 5, 9)] + [[]], 12)


@pytest.fixture(
    scope="module", params=[pytest.param("t5", marks=pytest.mark.smoke), "bart", "bert"]
)
def generator(request, tmp_path_factory):
    folder = make_checkpoint(tmp_path_factory.mktemp("model"), request.param)
    architecture = read_architecture(folder)
    model, params = build_generator(architecture, Numerics()), load_backbone(folder, architecture)
    shapes = jax.eval_shape(model.init, jax.random.key(0), *ROWS)["params"]
    if not architecture.generative:
        rng = np.random.default_rng(0)
        random = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype("f4"), shapes)
        params = {**random, "encoder": params}
    assert jax.tree.map(np.shape, params) == jax.tree.map(lambda x: x.shape, shapes)
    # Larger weights make the output depend on the input.
    return model, jax.tree.map(lambda x: x * 2 if x.ndim == 2 else x, params)


@functools.partial(jax.jit, static_argnums=0)
def teacher_forced(model, params, rows, targets):
    bound = model.bind({"params": params})
    inputs, _, positions, owners = targets
    return bound.decode(bound.encode(*rows), rows[3], inputs, positions, owners)


def test_packed_examples_equal_separate_ones(generator):
    (a, b), (x, y) = sequences(7, 4), sequences(3, 4, seed=1)
    rows, targets = pack([[a, b], [a], [b], []], 12), pack([[x, y], [x], [y], []], 8)
    logits = np.asarray(teacher_forced(*generator, rows, targets))
    separate = np.concatenate([logits[1, :3], logits[2, :4]])
    np.testing.assert_allclose(logits[0, :7], separate, atol=1e-4)
    assert np.isfinite(logits).all()
    size = generator[0].architecture.vocab_size
    assert logits[..., size:].max() < -1e8 < logits[..., :size].min()


def test_cached_decoding_equals_uncached_and_ignores_the_batch(generator):
    model, params = generator
    prefix = model.architecture.decoder_prefix
    steps = 9 - len(prefix)
    run = generator_of(model, params, Rules(prefix, 99, 3, steps), valid_ids=40)
    rows = tuple(x[:3] for x in ROWS)
    out = run(rows)
    assert out.lengths.tolist() == [steps] * 3 and not out.finished.any() and out.tokens.max() < 40

    # A beam that read another's cache would not have the score that its tokens get afresh.
    targets = pack([[[*prefix, *tokens[:-1]]] for tokens in out.tokens], 8)
    logits = teacher_forced(model, params, rows, targets)[:, len(prefix) - 1 :, :40]
    log_probs = np.take_along_axis(np.asarray(jax.nn.log_softmax(logits)), out.tokens[..., None], 2)
    np.testing.assert_allclose(out.scores, log_probs.mean((1, 2)), atol=1e-4)

    alone = run(tuple(x[1:2] for x in rows))
    np.testing.assert_array_equal(alone.tokens[0], out.tokens[1])
    np.testing.assert_allclose(alone.scores[0], out.scores[1], atol=1e-4)


def test_a_draft_changes_nothing_whether_it_is_right_or_wrong(generator):
    model, params = generator
    searcher = Searcher(model, Rules(model.architecture.decoder_prefix, 99, 1, 12), 40)
    assert searcher.draft_length(groups=4, rows=16) == 3 * model.architecture.generative
    rng = np.random.default_rng(0)
    memory = rng.normal(size=(4, 12, model.architecture.width)).astype("f4")

    @functools.partial(jax.jit, static_argnums=1)
    def generate(source, draft_rows):
        return searcher.advance(params, searcher.begin(params, memory, source), 0, draft_rows).best

    wrong = rng.integers(40, size=(4, 12))
    expected = generate(wrong, 0)
    # From a source that holds the whole answer, to one that holds none of it.
    source = np.where(rng.random((4, 12)) < np.linspace(0, 1, 4)[:, None], wrong, expected.tokens)
    found = generate(source, 16)
    np.testing.assert_array_equal(found.tokens, expected.tokens)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


def test_transposed_kernels_give_the_same_search_and_follow_new_parameters(generator):
    model, first = generator
    if not model.architecture.generative:
        pytest.skip("the LSTM's steps use its kernels as they are")
    searcher = Searcher(model, Rules(model.architecture.decoder_prefix, 99, 3, 6), 40)
    assert cpu_search.suits(searcher)
    advance_transposed = jax.jit(cpu_search.transposed(searcher).advance, static_argnums=3)

    def transposed(params, *arguments):
        return advance_transposed(cpu_search.transpose_kernels(params), *arguments)

    plain, begin = jax.jit(searcher.advance, static_argnums=3), jax.jit(searcher.begin)
    memory = np.random.default_rng(0).normal(size=(2, 5, model.architecture.width)).astype("f4")
    scores = []
    for params in (first, jax.tree.map(lambda x: x * 0.7, first)):
        params = jax.device_put(params)
        ours, expected = (
            advance(params, begin(params, memory, np.ones((2, 5), int)), np.int32(0), 0).ended
            for advance in (transposed, plain)
        )
        np.testing.assert_array_equal(ours.tokens, expected.tokens)
        np.testing.assert_allclose(ours.scores, expected.scores, atol=1e-4)
        scores.append(ours.scores)
    assert not np.allclose(*scores, atol=1e-2)


def test_bfloat16_with_remat_gives_float32_logits_and_gradients(generator):
    model, params = generator
    model = model.clone(numerics=Numerics("bfloat16", remat=True))

    def loss(params):
        bound = model.bind({"params": params}, rngs={"dropout": jax.random.key(0)})
        memory = bound.encode(*ROWS, train=True)
        logits = bound.decode(memory, ROWS[3], ROWS[0], ROWS[2], ROWS[3], train=True)
        searcher = Searcher(model, Rules((0,), 1, 2, 3), 40)
        out = searcher.advance(params, searcher.begin(params, memory, ROWS[0]), 0, 0).best
        assert (memory.dtype, logits.dtype, out.scores.dtype) == ("bfloat16", "float32", "float32")
        return logits.sum()

    gradients = jax.eval_shape(jax.grad(loss), params)
    assert {leaf.dtype for leaf in jax.tree.leaves(gradients)} == {jnp.dtype("float32")}


def test_more_tokens_than_there_are_positions_are_refused(tmp_path):
    model = build_generator(read_architecture(make_checkpoint(tmp_path, "bart")), Numerics())
    with pytest.raises(InputError, match="at most 1023 tokens"):
        Searcher(model, Rules((2, 0), 2, 1, 1024), 40)
