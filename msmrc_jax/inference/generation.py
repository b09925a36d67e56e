"""Searching many questions in a pool, where one that ends makes room for the next.

Answers differ tenfold in length, so a fixed batch would spend most steps on those that have ended.
"""

import collections
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.dataset.packing import Row, coarse, round_up
from msmrc_jax.devices import sharding
from msmrc_jax.models.generator import Decoder
from msmrc_jax.models.search import Search
from msmrc_jax.tasks.model import Params

Memory = Float[np.ndarray, "tokens width"]

_LENGTH_STEP = 128
# Longer memories than this make a pool smaller.
_TOKENS_PER_GROUP = 1024


class Pool:
    """Holds only compiled functions, so threads may share it. All processes call it together."""

    def __init__(self, decoder: Decoder, mesh: Mesh | None = None) -> None:
        self._decoder, self._mesh = decoder, mesh
        self._on_cpu = jax.default_backend() == "cpu"
        shards = sharding.batch_shards(mesh) if mesh else 1
        self._sizes = [size * shards for size in ((1, 4, 16) if self._on_cpu else (1, 4, 16, 64))]
        self._begin = self._compiled(decoder.begin)
        self._admit = self._compiled(self._admitted, donate_argnums=1)
        self._resize = self._compiled(self._resized, static_argnums=3)
        self._advance = self._compiled(self._advanced, donate_argnums=1)

    def search(self, params: Params, memories: Sequence[Memory]) -> list[Row]:
        """The fields of `Generated` for each question's encoded tokens."""
        # Longest first, so that the pool's memory only ever shrinks.
        waiting = collections.deque(sorted(range(len(memories)), key=lambda i: -len(memories[i])))
        held: dict[int, int] = {}  # The question in each group.
        found: dict[int, Row] = {}
        state, size, length = None, 0, 0
        while waiting or held:
            longest = max(len(memories[i]) for i in [*held.values(), *islice(waiting, 1)])
            shape = self._shape(len(held) + len(waiting), longest, resumed=bool(held))
            if not held:
                (size, length), held = shape, dict(enumerate(_take(waiting, shape[0])))
                inputs = self._stacked([memories[i] for i in held.values()], size, length)
                state = self._begin(params, *inputs)
            elif shape != (size, length):
                size, length = shape
                kept = np.array([*held, *[-1] * (size - len(held))], np.int32)
                state, held = (
                    self._resize(params, state, kept, length),
                    dict(enumerate(held.values())),
                )
            # A mesh is refilled whole, since its groups lie on different devices.
            refill = size if self._mesh else 1 if self._on_cpu else max(size // 4, 1)
            while waiting and size - len(held) >= refill:
                free = [group for group in range(size) if group not in held][:refill]
                new = _take(waiting, refill)
                held |= zip(free, new, strict=False)
                inputs = self._stacked([memories[i] for i in new], refill, length)
                state = self._admit(params, state, np.array(free, np.int32), *inputs)
            smaller = max((n for n in self._sizes[1:] if n < size and not self._mesh), default=0)
            left = size - refill if waiting else smaller
            state, outcome = self._advance(params, state, np.int32(left))
            active, best = jax.device_get(outcome)
            for group in [group for group in held if not active[group]]:
                found[held.pop(group)] = {name: a[group] for name, a in best._asdict().items()}
        return [found[index] for index in range(len(memories))]

    def _shape(self, questions: int, longest: int, resumed: bool) -> tuple[int, int]:
        """The groups and the memory's length. The last few questions share the second size."""
        length = _LENGTH_STEP * coarse(round_up(longest, _LENGTH_STEP) // _LENGTH_STEP, bits=2)
        budget = self._sizes[-1] * _TOKENS_PER_GROUP
        allowed = [size for size in self._sizes if size * length <= budget] or self._sizes[:1]
        enough = [size for size in allowed[resumed:] if size >= questions]
        return min(enough, default=allowed[-1]), length

    def _stacked(self, memories: list[Memory], size: int, length: int) -> tuple[Any, ...]:
        stacked = np.zeros((size, length, memories[0].shape[1]), memories[0].dtype)
        mask = np.zeros((size, length), bool)
        for group, memory in enumerate(memories):
            stacked[group, : len(memory)], mask[group, : len(memory)] = memory, True
        arrays = {"memory": stacked, "mask": mask}
        return tuple((sharding.shard_batch(arrays, self._mesh) if self._mesh else arrays).values())

    def _compiled(self, function: Callable[..., Any], **options: Any) -> Any:
        scoped = sharding.logical_axes(self._mesh)(function) if self._mesh else function
        return jax.jit(scoped, **options)

    # In a search, an array's first axis is its group; a scalar belongs to the pool.

    def _admitted(
        self,
        params: Params,
        state: Search,
        groups: Int[Array, " new"],
        memory: Float[Array, "new length width"],
        mask: Bool[Array, "new length"],
    ) -> Search:
        new = self._decoder.begin(params, memory, mask)
        return jax.tree.map(lambda a, b: a.at[groups].set(b) if a.ndim else a, state, new)

    def _resized(
        self, params: Params, state: Search, kept: Int[Array, " groups"], length: int
    ) -> Search:
        """Keeps those groups, of which -1 is an idle one, and the start of their memory."""
        memory = jnp.zeros((len(kept), length, self._decoder.model.architecture.width))
        target = jax.eval_shape(self._decoder.begin, params, memory, memory[..., 0] > 0)

        def fitted(array: Array, like: Any) -> Array:
            return array[(kept, *map(slice, like.shape[1:]))] if array.ndim else array

        state = jax.tree.map(fitted, state, target)
        return state._replace(active=state.active & (kept >= 0))

    def _advanced(self, params: Params, state: Search, left: Int[Array, ""]) -> tuple[Search, Any]:
        state = self._decoder.advance(params, state, left)
        outcome = state.active, state.best
        if self._mesh:
            outcome = jax.lax.with_sharding_constraint(outcome, sharding.replicated(self._mesh))
        return state, outcome


def _take(waiting: collections.deque[int], count: int) -> list[int]:
    return [waiting.popleft() for _ in range(min(count, len(waiting)))]
