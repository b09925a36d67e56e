"""Inputs on which every attention back end must agree, and attention written out in NumPy."""

import functools

import jax
import numpy as np

from msmrc_jax.models import attention
from msmrc_jax.models.attention.inputs import SegmentMask

# The lengths of each row's sequences. What they leave of the row is padding.
CASES = {
    "packed": [[20, 17, 3], [1, 39]],
    "padded": [[40], [9]],
    "an empty row": [[25, 10], []],
}


def make_inputs(rows, with_bias, dtype="float32", length=40, heads=2, head_width=8, query_stride=1):
    """The mask; queries, keys, values and perhaps a bias; and a gradient for the output."""
    segments = np.zeros((len(rows), length), np.int32)
    for row, lengths in zip(segments, rows, strict=True):
        row[: sum(lengths)] = np.repeat(np.arange(len(lengths)) + 1, lengths)
    rng = np.random.default_rng(0)
    queries, keys, values, d_output = rng.normal(size=(4, len(rows), length, heads, head_width))
    queries = queries[:, ::query_stride]
    d_output = d_output[:, ::query_stride]
    inputs = [a.astype(jax.numpy.dtype(dtype)) for a in (queries / head_width**0.5, keys, values)]
    if with_bias:
        inputs.append(rng.normal(size=(heads, length, length)).astype(np.float32))
    return SegmentMask(segments[:, ::query_stride], segments), inputs, d_output.astype(np.float32)


def output_and_gradients(mask, inputs, d_output, dropout=None, **back_end):
    def attend(mask, queries, keys, values, bias=None):
        return attention.attend(queries, keys, values, mask, bias, dropout, **back_end)

    def run(mask, inputs, d_output):
        output, backward = jax.vjp(functools.partial(attend, mask), *inputs)
        return [output, *backward(d_output.astype(output.dtype))]

    return [np.asarray(array, np.float32) for array in jax.jit(run)(mask, inputs, d_output)]


def assert_agrees_with_reference(mask, inputs, d_output, tolerance, dropout=None, **back_end):
    found = output_and_gradients(mask, inputs, d_output, dropout, **back_end)
    with jax.default_matmul_precision("highest"):
        exact_inputs = [array.astype(np.float32) for array in inputs]
        expected = output_and_gradients(mask, exact_inputs, d_output, dropout)
    for ours, reference in zip(found, expected, strict=True):
        assert np.linalg.norm(ours - reference) < tolerance * np.linalg.norm(reference)


def one_query_at_a_time(allowed, queries, keys, values, bias):
    output = np.zeros(queries.shape)
    for row, query, head in np.ndindex(queries.shape[:3]):
        visible = allowed[row, query]
        logits = keys[row, visible, head] @ queries[row, query, head] + bias[head, query, visible]
        output[row, query, head] = (
            np.exp(logits) @ values[row, visible, head] / np.exp(logits).sum()
        )
    return output
