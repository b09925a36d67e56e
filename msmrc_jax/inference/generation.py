"""Searches for many questions' answers at once, in a pool where one that ends makes room.

Answers differ tenfold in length, so a fixed batch would spend most steps on those that have ended.

A place in the pool is a group: one question with all its beams. In the state of a search, the first
axis of every array is the group, and a scalar belongs to the whole pool.
"""

import collections
import dataclasses
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.dataset.packing import Row, round_up, round_up_to_bits
from msmrc_jax.devices.platforms import Platform
from msmrc_jax.inference import cpu_search
from msmrc_jax.inference.memory import Memory, TokenIndices
from msmrc_jax.models.generator import Searcher
from msmrc_jax.models.search import Generated, Search
from msmrc_jax.tasks.model import Params

# A question's memory is padded to 1, 2, 3, 4, 6, 8, 12, ... times this many tokens.
_LENGTH_STEP = 128
# Where memories are longer than this, the pool is smaller.
_TOKENS_PER_GROUP = 1024
_IDLE = -1


class PoolShape(NamedTuple):
    groups: int
    memory_length: int


@dataclasses.dataclass
class _Running:
    """A search that is under way."""

    state: Search
    shape: PoolShape
    questions: dict[int, int]  # The number of the question in each busy group.


class SearchPool:
    """Holds only compiled functions, so threads may share it."""

    def __init__(self, searcher: Searcher, platform: Platform) -> None:
        self._searcher = searcher
        self._platform = platform
        self._is_transposed = platform.search_transposes_kernels and cpu_search.suits(searcher)
        stepper = cpu_search.transposed(searcher) if self._is_transposed else searcher
        self._begin = jax.jit(searcher.begin)
        self._advance = jax.jit(stepper.advance, donate_argnums=1)
        self._admit = jax.jit(self._with_new_questions, donate_argnums=1)
        self._resize = jax.jit(self._with_new_shape, static_argnums=3)

    def step_params(self, params: Params) -> Params:
        """The parameters as the search's steps want them."""
        return cpu_search.transpose_kernels(params) if self._is_transposed else params

    def search(self, params: Params, step_params: Params, memory: Memory) -> list[Row]:
        """For each question, the fields of `Generated`, best first. One with no tokens gets none.

        Whenever enough groups are idle, waiting questions take their places.
        """
        questions = memory.questions
        # Longest first, so that the pool's memory only ever shrinks.
        waiting = collections.deque(_longest_first(questions))
        found: dict[int, Row] = {}
        # This repeats only if a whole pool ends at once.
        while waiting:
            shape = self._shape_for(len(waiting), len(questions[waiting[0]]))
            first = _take(waiting, shape.groups)
            state = self._begin(params, *memory.read(first, *shape))
            running = _Running(state, shape, dict(enumerate(first)))
            found |= self._advance_until_room(step_params, running, bool(waiting))
            while running.questions:
                self._shrink_to_fit(params, running, waiting, questions)
                self._refill(params, running, waiting, memory)
                found |= self._advance_until_room(step_params, running, bool(waiting))
        return [found.get(number, {}) for number in range(len(questions))]

    def _advance_until_room(
        self, params: Params, running: _Running, more_are_waiting: bool
    ) -> dict[int, Row]:
        """Searches until the pool can be refilled, or else shrunk. Returns the ended questions."""
        groups = running.shape.groups
        if more_are_waiting:
            max_active = groups - self._refill_size(groups)
        else:
            max_active = max((size for size in self._shrunk_sizes if size < groups), default=0)
        running.state = self._advance(params, running.state, np.int32(max_active))
        active, ended = jax.device_get((running.state.active, running.state.ended))
        idle = [group for group in running.questions if not active[group]]
        return {running.questions.pop(group): _fields(ended, group) for group in idle}

    def _shrink_to_fit(
        self,
        params: Params,
        running: _Running,
        waiting: collections.deque[int],
        questions: list[TokenIndices],
    ) -> None:
        """Changes to the shape that suits the remaining questions, with the busy groups first."""
        busy = list(running.questions.values())
        longest = max(len(questions[number]) for number in [*busy, *itertools.islice(waiting, 1)])
        shape = self._shape_for(len(busy) + len(waiting), longest, is_under_way=True)
        if shape != running.shape:
            kept = np.full(shape.groups, _IDLE, np.int32)
            kept[: len(busy)] = list(running.questions)
            running.state = self._resize(params, running.state, kept, shape.memory_length)
            running.shape = shape
            running.questions = dict(enumerate(busy))

    def _refill(
        self, params: Params, running: _Running, waiting: collections.deque[int], memory: Memory
    ) -> None:
        """Gives idle groups to waiting questions, always the same number at a time."""
        count = self._refill_size(running.shape.groups)
        while waiting and running.shape.groups - len(running.questions) >= count:
            idle = [g for g in range(running.shape.groups) if g not in running.questions][:count]
            admitted = _take(waiting, count)
            vectors, mask = memory.read(admitted, count, running.shape.memory_length)
            groups = np.array(idle, np.int32)
            running.state = self._admit(params, running.state, groups, vectors, mask)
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

    @property
    def _shrunk_sizes(self) -> tuple[int, ...]:
        sizes = self._platform.search_pool_sizes
        return sizes if self._platform.search_shrinks_to_one else sizes[1:]

    def _refill_size(self, groups: int) -> int:
        return max(int(groups * self._platform.search_refill_share), 1)

    # The rest is compiled.

    def _with_new_questions(
        self,
        params: Params,
        state: Search,
        groups: Int[Array, " new"],
        memory: Float[Array, "new length width"],
        mask: Bool[Array, "new length"],
    ) -> Search:
        """Starts new searches in `groups`."""

        def replace_groups(old: Array, new: Array) -> Array:
            return old.at[groups].set(new) if old.ndim else old

        return jax.tree.map(replace_groups, state, self._searcher.begin(params, memory, mask))

    def _with_new_shape(
        self, params: Params, state: Search, kept: Int[Array, " groups"], length: int
    ) -> Search:
        """Keeps the groups that `kept` names, and the first `length` tokens of their memory."""
        memory = jnp.zeros((len(kept), length, self._searcher.model.architecture.width))
        mask = jnp.zeros((len(kept), length), bool)
        new_shapes = jax.eval_shape(self._searcher.begin, params, memory, mask)

        def cut_to_shape(array: Array, wanted: Any) -> Array:
            other_axes = [slice(size) for size in wanted.shape[1:]]
            return array[kept, *other_axes] if array.ndim else array

        state = jax.tree.map(cut_to_shape, state, new_shapes)
        # An idle group is now a copy of the last one, and must not search.
        return state._replace(active=state.active & (kept != _IDLE))


def _longest_first(questions: list[TokenIndices]) -> list[int]:
    """The numbers of the questions that have any tokens."""
    numbers = [number for number, tokens in enumerate(questions) if len(tokens)]
    return sorted(numbers, key=lambda number: -len(questions[number]))


def _take(waiting: collections.deque[int], count: int) -> list[int]:
    return [waiting.popleft() for _ in range(min(count, len(waiting)))]


def _fields(generated: Generated, group: int) -> Row:
    return {name: array[group] for name, array in generated._asdict().items()}
