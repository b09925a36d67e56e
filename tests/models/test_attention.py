"""Every attention back end against the reference, as far as that can be done on a CPU."""

import jax
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pallas_tpu

from msmrc_jax.dataset import packing
from msmrc_jax.models import attention
from msmrc_jax.models.attention import cpu, gpu
from msmrc_jax.models.attention.inputs import CausalMask, Dropout, LocalMask, SegmentMask
from tests.models.attention_cases import (
    CASES,
    assert_agrees_with_reference,
    make_inputs,
    one_query_at_a_time,
    output_and_gradients,
)

ALL_ROWS = [row for rows in CASES.values() for row in rows]
pytestmark = pytest.mark.smoke


@pytest.mark.parametrize("back_end", attention.UNFUSED)
def test_each_mask_gives_attention_as_it_is_defined(back_end):
    mask, (queries, keys, values, bias), _ = make_inputs(CASES["packed"], with_bias=True)
    segments = mask.key_segments
    same = segments[:, :, None] == segments[:, None]
    masks = [
        (mask, same),
        (CausalMask(segments), np.tril(same)),
        (SegmentMask(segments, segments[:, ::-1]), same[:, :, ::-1]),
    ]
    attend = jax.jit(attention.UNFUSED[back_end])
    for mask, allowed in masks:
        expected = one_query_at_a_time(allowed, queries, keys, values, bias)
        np.testing.assert_allclose(attend(queries, keys, values, mask, bias), expected, atol=1e-5)


@pytest.mark.parametrize("rate", [0, 0.3])
def test_the_cpu_back_end_has_the_references_gradients_and_drops_the_same_weights(rate):
    dropout = Dropout(jax.random.key(1), rate) if rate else None
    assert_agrees_with_reference(*make_inputs(ALL_ROWS, True), 1e-5, dropout, unfused="cpu")


@pytest.mark.parametrize(("with_bias", "rate"), [(False, 0), (True, 0.3)])
def test_the_cpu_back_end_computes_the_same_head_by_head(monkeypatch, with_bias, rate):
    monkeypatch.setattr(cpu, "MAX_WEIGHTS_AT_ONCE", 0)
    dropout = Dropout(jax.random.key(1), rate) if rate else None
    assert_agrees_with_reference(*make_inputs(ALL_ROWS, with_bias), 1e-5, dropout, unfused="cpu")


def test_the_cpu_back_end_never_holds_every_heads_weights_for_a_long_row():
    length, heads = 8192, 12
    vectors = jax.ShapeDtypeStruct((1, length, heads, 64), np.float32)
    segments = jax.ShapeDtypeStruct((1, length), np.int32)
    lowered = jax.jit(cpu.attend).lower(vectors, vectors, vectors, SegmentMask(segments, segments))
    all_weights_bytes = heads * length * length * 4
    assert lowered.compile().memory_analysis().temp_size_in_bytes < all_weights_bytes / 2


def test_the_reference_saves_no_attention_weights():
    mask, inputs, _ = make_inputs(ALL_ROWS, with_bias=False, dtype="bfloat16")
    dropout = Dropout(jax.random.key(1), 0.1)

    def backward(*inputs):
        return jax.vjp(lambda *qkv: attention.attend(*qkv, mask, None, dropout), *inputs)[1]

    saved = jax.tree.leaves(jax.eval_shape(backward, *inputs))
    assert max(array.size for array in saved if array.dtype != bool) == inputs[0].size


@pytest.mark.parametrize(
    ("with_bias", "dtype", "length", "tolerance"),
    [(False, "float32", 40, 1e-5), (True, "float32", 41, 1e-5), (True, "bfloat16", 40, 0.015)],
)
def test_what_cudnn_is_given_computes_the_same(portable_cudnn, with_bias, dtype, length, tolerance):
    inputs = make_inputs(ALL_ROWS, with_bias, dtype, length)
    assert_agrees_with_reference(*inputs, tolerance, fused="gpu")
    (call,) = portable_cudnn
    assert call.queries[-1] == 16
    even = length + length % 2
    assert call.bias == ((1, 2, even, 128) if with_bias else None)


@pytest.mark.parametrize(("length", "padded"), [(64, 128), (192, 256), (256, 256)])
def test_cudnn_is_given_keys_in_multiples_of_128(portable_cudnn, length, padded):
    mask, inputs, d_output = make_inputs([[length], [9]], False, length=length, query_stride=8)
    query_segments = mask.query_segments.copy()
    query_segments[0, -1] = 0  # A decoder's padding, beside a memory that has none.
    d_output[0, -1] = 0
    mask = mask._replace(query_segments=query_segments)
    found = output_and_gradients(mask, inputs, d_output, fused="gpu")
    expected = output_and_gradients(mask, inputs, d_output)
    assert [call.keys[1] for call in portable_cudnn] == [padded]
    assert np.isfinite(found[0]).all()
    for ours, reference in zip(found[1:], expected[1:], strict=True):
        np.testing.assert_allclose(ours, reference, atol=1e-4)


@pytest.mark.parametrize("length", [16, 512, 1104, 1120, 8192])
@pytest.mark.parametrize("head_width", [12, 64])
def test_segment_codes_tell_apart_every_sequence_that_a_row_can_hold(length, head_width):
    places = packing.pack([packing.Unit((1,))] * 600, length, 0)
    most = 1 + max(place.slot for place in places)
    assert most <= length / gpu.TOKENS_PER_SLOT
    codes = gpu.segment_codes(most + 1, head_width)
    assert (head_width + codes.shape[1]) % 8 == 0
    np.testing.assert_array_equal(codes @ (1 - codes).T == 0, np.eye(most + 1, dtype=bool))


def test_what_cudnn_is_given_computes_the_same_for_a_decoders_few_queries(portable_cudnn):
    assert_agrees_with_reference(*make_inputs(ALL_ROWS, False, query_stride=3), 1e-5, fused="gpu")


@pytest.mark.parametrize(("with_bias", "query_stride"), [(False, 3), (True, 1)])
def test_the_tpu_kernel_computes_the_same_when_interpreted(with_bias, query_stride):
    sizes = {"length": 130, "heads": 1, "head_width": 64, "query_stride": query_stride}
    inputs = make_inputs([[20, 17], []], with_bias, **sizes)
    with pallas_tpu.force_tpu_interpret_mode():
        assert_agrees_with_reference(*inputs, 1e-5, fused="tpu")


@pytest.mark.parametrize(
    "back_end", [{"unfused": "reference"}, {"unfused": "cpu"}, {"fused": "gpu"}]
)
@pytest.mark.parametrize(("rows", "length"), [([[9, 5], []], 15), ([[5] * 80 + [17], [400]], 421)])
def test_local_attention_equals_a_banded_mask(portable_cudnn, back_end, rows, length):
    mask, (queries, keys, values), _ = make_inputs(rows, with_bias=False, length=length)
    segments = mask.key_segments
    is_near = np.abs(np.arange(length) - np.arange(length)[:, None]) <= 4
    allowed = (segments[:, :, None] == segments[:, None]) & is_near
    expected = one_query_at_a_time(allowed, queries, keys, values, np.zeros((2, length, length)))
    found = jax.jit(lambda *qkv: attention.attend(*qkv, LocalMask(segments, 4), **back_end))(
        queries, keys, values
    )
    np.testing.assert_allclose(found[segments > 0], expected[segments > 0], atol=1e-5)


@pytest.mark.parametrize("back_end", attention.UNFUSED)
def test_local_attentions_gradient_takes_memory_in_proportion_to_the_length(back_end):
    def temporary_bytes(length):
        mask = LocalMask(np.ones((1, length), np.int32), 16)
        x = jax.ShapeDtypeStruct((1, length, 2, 8), np.float32)
        gradient = jax.grad(lambda x: attention.attend(x, x, x, mask, unfused=back_end).sum())
        return jax.jit(gradient).lower(x).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(4096) < 9 * temporary_bytes(512)
