"""Keeps a generator's encoder output, its memory, on the device until the search has read it.

The outputs of a chunk's batches are copied end to end into one array. The host knows only where in
it each question's tokens lie, and sends those indices when the question's search begins.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.inference.engine import Location

Vectors = Float[Array, "capacity width"]
# Where one question's tokens lie among the vectors.
TokenIndices = Int[np.ndarray, " tokens"]

# The capacity is a power of two, since programs are compiled for each. One question's usually fits.
_MIN_CAPACITY = 4096
_PADDING = -1


class Memory(NamedTuple):
    """The encoder's output for a chunk of questions."""

    vectors: Vectors
    questions: list[TokenIndices]

    def read(
        self, numbers: list[int], groups: int, length: int
    ) -> tuple[Float[Array, "groups length width"], Bool[Array, "groups length"]]:
        """The vectors and the mask of some questions, padded to `groups` of `length` tokens."""
        indices = np.full((groups, length), _PADDING, np.int32)
        for group, number in enumerate(numbers):
            indices[group, : len(self.questions[number])] = self.questions[number]
        return _read(self.vectors, indices)


def store_memory(
    batches: Mapping[int, list[Float[Array, "rows length width"]]],
    questions: Sequence[list[Location]],
) -> Memory:
    """`batches` are the encoder's outputs by row length, in which `questions` lie."""
    arrays = [array for same_length in batches.values() for array in same_length]
    tokens = sum(array.shape[0] * array.shape[1] for array in arrays)
    capacity = max(_MIN_CAPACITY, 1 << (tokens - 1).bit_length())
    vectors = jnp.zeros((capacity, arrays[0].shape[-1]), arrays[0].dtype, device=arrays[0].device)

    offset = 0
    first_indices = {}  # Of the first row of each length.
    for length, same_length in batches.items():
        first_indices[length] = offset
        for array in same_length:
            vectors = _write(vectors, array, np.int32(offset))
            offset += len(array) * length

    def token_indices(locations: list[Location]) -> TokenIndices:
        sequences = [np.arange(0)]  # A question may have nothing to read.
        for length, place, count in locations:
            start = first_indices[length] + place.group * length + place.offset
            sequences.append(np.arange(start, start + count))
        return np.concatenate(sequences)

    return Memory(vectors, list(map(token_indices, questions)))


@functools.partial(jax.jit, donate_argnums=0)
def _write(
    vectors: Vectors, batch: Float[Array, "rows length width"], offset: Int[Array, ""]
) -> Vectors:
    flat = batch.reshape(-1, batch.shape[-1])
    return jax.lax.dynamic_update_slice_in_dim(vectors, flat, offset, axis=0)


@jax.jit
def _read(
    vectors: Vectors, indices: Int[Array, "groups length"]
) -> tuple[Float[Array, "groups length width"], Bool[Array, "groups length"]]:
    mask = indices != _PADDING
    return jnp.where(mask[..., None], vectors[indices], 0), mask
