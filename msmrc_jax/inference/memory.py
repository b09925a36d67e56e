"""Keeps a generator's encoder output, its memory, on the devices until the search has read it.

The outputs of a chunk's batches are copied end to end into one array. The host knows only where in
it each question's tokens lie, and sends those indices when the question's search begins.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.inference.encoding import Slices, slice_rows
from msmrc_jax.inference.shards import Shards
from msmrc_jax.inference.text_work import PackedSlice

Vectors = Float[Array, "shards capacity width"]
# Where one question's tokens lie among its shard's vectors.
TokenIndices = Int[np.ndarray, " tokens"]

# The capacity is a power of two, since programs are compiled for each. One question's usually fits.
_MIN_CAPACITY = 4096
_PADDING = -1


class Memory(NamedTuple):
    """The encoder's output for a chunk of questions."""

    vectors: Vectors
    questions: Mapping[int, list[TokenIndices]]  # For each of this host's shards.


class MemoryStore:
    """Holds only compiled functions, so threads may share it. No vector leaves its shard."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._allocate = shards.jit(jnp.zeros, static_argnums=(0, 1))
        self._write = shards.jit(_write, donate_argnums=0)
        self._read = shards.jit(_read)

    def store(
        self, batches: Mapping[int, list[Float[Array, "rows length width"]]], slices: Slices
    ) -> Memory:
        """`batches` are the encoder's outputs for the rows of `slices`, by row length."""
        arrays = [array for same_length in batches.values() for array in same_length]
        tokens = sum(map(self._tokens_per_shard, arrays))
        capacity = max(_MIN_CAPACITY, 1 << (tokens - 1).bit_length())
        shape = (self._shards.count, capacity, arrays[0].shape[-1])
        vectors = self._allocate(shape, arrays[0].dtype)

        offset = 0
        first_indices = {}  # Of the first row of each length.
        for length, same_length in batches.items():
            first_indices[length] = offset
            for array in same_length:
                vectors = self._write(vectors, array, np.int32(offset))
                offset += self._tokens_per_shard(array)
        questions = {shard: _token_indices(own, first_indices) for shard, own in slices.items()}
        return Memory(vectors, questions)

    def read(
        self, memory: Memory, numbers: Mapping[int, list[int]], groups: int, length: int
    ) -> tuple[Float[Array, "groups length width"], Bool[Array, "groups length"]]:
        """The vectors and the mask of the questions that `numbers` names in each shard.

        Each shard's are padded to `groups` questions of `length` tokens.
        """
        indices = {}
        for shard, own_numbers in numbers.items():
            indices[shard] = np.full((groups, length), _PADDING, np.int32)
            for group, number in enumerate(own_numbers):
                tokens = memory.questions[shard][number]
                indices[shard][group, : len(tokens)] = tokens
        return self._read(memory.vectors, self._shards.put(indices))

    def _tokens_per_shard(self, array: Float[Array, "rows length width"]) -> int:
        rows, length, _ = array.shape
        return rows // self._shards.count * length


def _token_indices(slices: list[PackedSlice], first_indices: dict[int, int]) -> list[TokenIndices]:
    """For each of a shard's questions, the tokens of all its sequences, end to end."""
    rows = {length: slice_rows(slices, length) for length in first_indices}
    questions = []
    for number, packed in enumerate(slices):
        for locations in packed.locations.open():
            sequences = [np.arange(0)]  # A question may have nothing to read.
            for length, place, tokens in locations:
                row = rows[length][number].start + place.group
                start = first_indices[length] + row * length + place.offset
                sequences.append(np.arange(start, start + tokens))
            questions.append(np.concatenate(sequences))
    return questions


def _write(
    vectors: Vectors, batch: Float[Array, "rows length width"], offset: Int[Array, ""]
) -> Vectors:
    shards, _, width = vectors.shape
    return jax.lax.dynamic_update_slice_in_dim(vectors, batch.reshape(shards, -1, width), offset, 1)


def _read(
    vectors: Vectors, indices: Int[Array, "groups length"]
) -> tuple[Float[Array, "groups length width"], Bool[Array, "groups length"]]:
    shards, _, width = vectors.shape
    taken = jax.vmap(lambda own, index: own[index])(vectors, indices.reshape(shards, -1))
    mask = indices != _PADDING
    return jnp.where(mask[..., None], taken.reshape(*indices.shape, width), 0), mask
