"""Searches for many questions' answers at once, in a pool where one that ends makes room.

Answers differ tenfold in length, so a fixed batch would spend most steps on those that have ended.

A place in the pool is a group: one question with all its beams. In the state of a search, the first
axis of every array is the group.

The encoder's output, the memory, stays on the device. A chunk's lies end to end in one array, and
the host sends only the indices of a question's tokens when its search begins.
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from msmrc_jax.dataset.packing import Row, round_up, round_up_to_bits
from msmrc_jax.devices.platforms import Platform
from msmrc_jax.inference import cpu_search
from msmrc_jax.inference.engine import Location, Packed
from msmrc_jax.models.generator import PADDING, Searcher
from msmrc_jax.models.search import Search
from msmrc_jax.tasks.features import begin_slice
from msmrc_jax.tasks.model import Params

Vectors = Float[Array, "capacity width"]

# The capacity is a power of two, since programs are compiled for each. One question's usually fits.
_MIN_CAPACITY = 4096
# A question's memory is padded to 1, 2, 3, 4, 6, 8, 12, ... times this many tokens.
_LENGTH_STEP = 128
# Where memories are longer than this, the pool is smaller.
_TOKENS_PER_GROUP = 1024
_IDLE = -1


class Memory(NamedTuple):
    """The encoder's output for a chunk of questions."""

    vectors: Vectors
    tokens: Int[np.ndarray, " tokens"]  # The input that each vector stands for.
    questions: list[Int[np.ndarray, " tokens"]]  # Where each one's tokens lie among the vectors.

    def read(
        self, numbers: list[int], groups: int, length: int
    ) -> tuple[Float[Array, "groups length width"], Int[np.ndarray, "groups length"]]:
        """The vectors and the tokens of some questions, padded to `groups` of `length` tokens."""
        indices = np.full((groups, length), PADDING, np.int32)
        for group, number in enumerate(numbers):
            indices[group, : len(self.questions[number])] = self.questions[number]
        tokens = np.where(indices == PADDING, PADDING, self.tokens[indices])
        return _read(self.vectors, indices), tokens.astype(np.int32)


class PoolShape(NamedTuple):
    groups: int
    memory_length: int


@dataclasses.dataclass
class _Running:
    """A search that is under way."""

    memory: Memory
    waiting: collections.deque[int]  # The numbers of the questions that have no group yet.
    questions: dict[int, int]  # The number of the question in each busy group.
    shape: PoolShape
    state: Search


class SearchPool:
    """Holds only compiled functions, so threads may share it."""

    def __init__(self, searcher: Searcher, platform: Platform) -> None:
        self._searcher = searcher
        self._platform = platform
        sizes = platform.search_pool_sizes
        self._shrunk_sizes = sizes if platform.search_shrinks_to_one else sizes[1:]
        self._is_transposed = platform.search_transposes_kernels and cpu_search.suits(searcher)
        stepper = cpu_search.transposed(searcher) if self._is_transposed else searcher
        self._begin = jax.jit(searcher.begin)
        self._advance = jax.jit(stepper.advance, donate_argnums=1, static_argnums=3)
        self._admit = jax.jit(self._with_new_questions, donate_argnums=1)
        self._resize = jax.jit(self._with_new_shape, static_argnums=3)

    def step_params(self, params: Params) -> Params:
        """The parameters as the search's steps want them."""
        return cpu_search.transpose_kernels(params) if self._is_transposed else params

    def search(self, params: Params, step_params: Params, memory: Memory) -> list[Row]:
        """For each question, the fields of `Generated`, best first. One with no tokens gets none.

        Whenever enough groups are idle, waiting questions take their places.
        """
        lengths = [len(tokens) for tokens in memory.questions]
        # Longest first, so that the pool's memory only ever shrinks.
        numbers = sorted(range(len(lengths)), key=lambda number: -lengths[number])
        waiting = collections.deque(number for number in numbers if lengths[number])
        found: dict[int, Row] = {}
        # This repeats only if a whole pool ends at once.
        while waiting:
            shape = self._shape_for(len(waiting), lengths[waiting[0]])
            first = _take(waiting, shape.groups)
            state = self._begin(params, *memory.read(first, *shape))
            running = _Running(memory, waiting, dict(enumerate(first)), shape, state)
            found |= self._advance_until_room(step_params, running)
            while running.questions:
                self._shrink_to_fit(params, running)
                self._refill(params, running)
                found |= self._advance_until_room(step_params, running)
        return [found.get(number, {}) for number in range(len(lengths))]

    def _advance_until_room(self, params: Params, running: _Running) -> dict[int, Row]:
        """Searches until the pool can be refilled, or else shrunk. Returns the ended questions."""
        begin_slice()
        groups = running.shape.groups
        if running.waiting:
            max_active = groups - self._refill_size(groups)
        else:
            max_active = max((size for size in self._shrunk_sizes if size < groups), default=0)
        draft_rows = self._platform.search_draft_rows
        running.state = self._advance(params, running.state, np.int32(max_active), draft_rows)
        active, fields = jax.device_get((running.state.active, running.state.outputs))
        idle = [group for group in running.questions if not active[group]]
        return {
            running.questions.pop(group): {name: array[group] for name, array in fields.items()}
            for group in idle
        }

    def _shrink_to_fit(self, params: Params, running: _Running) -> None:
        """Changes to the shape that suits the remaining questions, with the busy groups first."""
        busy = list(running.questions.values())
        remaining = [*busy, *running.waiting]
        longest = max(len(running.memory.questions[number]) for number in remaining)
        shape = self._shape_for(len(remaining), longest, is_under_way=True)
        if shape != running.shape:
            kept = np.full(shape.groups, _IDLE, np.int32)
            kept[: len(busy)] = list(running.questions)
            running.state = self._resize(params, running.state, kept, shape.memory_length)
            running.shape = shape
            running.questions = dict(enumerate(busy))

    def _refill(self, params: Params, running: _Running) -> None:
        """Gives idle groups to waiting questions, always the same number at a time."""
        count = self._refill_size(running.shape.groups)
        while running.waiting and running.shape.groups - len(running.questions) >= count:
            idle = [g for g in range(running.shape.groups) if g not in running.questions][:count]
            admitted = _take(running.waiting, count)
            vectors, source = running.memory.read(admitted, count, running.shape.memory_length)
            groups = np.array(idle, np.int32)
            running.state = self._admit(params, running.state, groups, vectors, source)
            running.questions |= zip(idle, admitted, strict=False)

    def _shape_for(self, questions: int, longest: int, is_under_way: bool = False) -> PoolShape:
        """The smallest pool that holds the questions, or else the largest that fits the device."""
        length_steps = round_up(longest, _LENGTH_STEP) // _LENGTH_STEP
        length = _LENGTH_STEP * round_up_to_bits(length_steps, bits=2)
        sizes = self._platform.search_pool_sizes
        max_tokens = sizes[-1] * _TOKENS_PER_GROUP
        fitting = [size for size in sizes if size * length <= max_tokens] or [sizes[0]]
        candidates = self._shrunk_sizes if is_under_way else sizes
        large_enough = [size for size in fitting if size in candidates and size >= questions]
        return PoolShape(min(large_enough, default=fitting[-1]), length)

    def _refill_size(self, groups: int) -> int:
        return max(int(groups * self._platform.search_refill_share), 1)

    # The rest is compiled.

    def _with_new_questions(
        self,
        params: Params,
        state: Search,
        groups: Int[Array, " new"],
        memory: Float[Array, "new length width"],
        source: Int[Array, "new length"],
    ) -> Search:
        """Starts new searches in `groups`."""
        begun = self._searcher.begin(params, memory, source)
        return jax.tree.map(lambda old, new: old.at[groups].set(new), state, begun)

    def _with_new_shape(
        self, params: Params, state: Search, kept: Int[Array, " groups"], length: int
    ) -> Search:
        """Keeps the groups that `kept` names, and the first `length` tokens of their memory."""
        memory = jnp.zeros((len(kept), length, self._searcher.model.architecture.width))
        source = jnp.zeros((len(kept), length), jnp.int32)
        new_shapes = jax.eval_shape(self._searcher.begin, params, memory, source)

        def cut_to_shape(array: Array, wanted: Any) -> Array:
            other_axes = [slice(size) for size in wanted.shape[1:]]
            return array[kept, *other_axes]

        state = jax.tree.map(cut_to_shape, state, new_shapes)
        # An idle group is now a copy of the last one, and must not search.
        return state._replace(active=state.active & (kept != _IDLE))


def store_memory(
    batches: Mapping[int, list[Float[Array, "rows length width"]]], packed: Packed
) -> Memory:
    """`batches` are the encoder's outputs by row length, for the `packed` rows."""
    arrays = [array for same_length in batches.values() for array in same_length]
    tokens = sum(array.shape[0] * array.shape[1] for array in arrays)
    capacity = max(_MIN_CAPACITY, 1 << (tokens - 1).bit_length())
    vectors = jnp.zeros((capacity, arrays[0].shape[-1]), arrays[0].dtype, device=arrays[0].device)
    source = np.zeros(capacity, np.int32)

    offset = 0
    first_indices = {}  # Of the first row of each length.
    for length, same_length in batches.items():
        first_indices[length] = offset
        row_tokens = packed.rows[length]["tokens"].ravel()
        source[offset : offset + len(row_tokens)] = row_tokens
        for array in same_length:
            vectors = _write(vectors, array, np.int32(offset))
            offset += len(array) * length

    def token_indices(locations: list[Location]) -> Int[np.ndarray, " tokens"]:
        sequences = [np.arange(0)]  # A question may have nothing to read.
        for length, place, count in locations:
            start = first_indices[length] + place.group * length + place.offset
            sequences.append(np.arange(start, start + count))
        return np.concatenate(sequences)

    return Memory(vectors, source, list(map(token_indices, packed.questions)))


@functools.partial(jax.jit, donate_argnums=0)
def _write(
    vectors: Vectors, batch: Float[Array, "rows length width"], offset: Int[Array, ""]
) -> Vectors:
    flat = batch.reshape(-1, batch.shape[-1])
    return jax.lax.dynamic_update_slice_in_dim(vectors, flat, offset, axis=0)


@jax.jit
def _read(
    vectors: Vectors, indices: Int[Array, "groups length"]
) -> Float[Array, "groups length width"]:
    return jnp.where(indices[..., None] == PADDING, 0, vectors[indices])


def _take(waiting: collections.deque[int], count: int) -> list[int]:
    return [waiting.popleft() for _ in range(min(count, len(waiting)))]
