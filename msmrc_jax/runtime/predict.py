"""Batched prediction: the one path from examples to scores, in a bounded number of shapes."""

import collections
from collections.abc import Iterator, Sequence

import jax
from jax.sharding import Mesh

from msmrc_jax.data import packing
from msmrc_jax.data.example import Example
from msmrc_jax.data.packing import Batch, Place, Row, Shape, Unit
from msmrc_jax.runtime import sharding
from msmrc_jax.tasks.base import Params, Scores, Task

_LENGTHS = (64, 128, 256, 384, 512)
_PACKED_LENGTH = 256


class Predictor:
    """On one device, safe to call from several threads: it holds only the compiled function.

    On a mesh, every process is given the same examples, its devices take their part of each batch,
    and all get every result. Filler rows even out the parts, so no process can run out early.
    """

    def __init__(self, task: Task, mesh: Mesh | None = None) -> None:
        self.task, self._mesh = task, mesh if mesh and mesh.size > 1 else None
        self._predict = jax.jit(task.predict)
        longest = task.config.model.max_length
        self._lengths = [length for length in _LENGTHS if length < longest] + [longest]
        self._packed_length = min(_PACKED_LENGTH, longest)
        # A CPU is fastest on batches that stay near its caches; an accelerator on large ones.
        self._sizes: tuple[int, ...] = (1, 4, 16) if task.generative else (1, 2, 4, 8)
        if jax.default_backend() != "cpu":
            self._sizes = (1, 4, 16, 64)
        if self._mesh:
            self._sizes = tuple(size * sharding.batch_shards(self._mesh) for size in self._sizes)
            predict = sharding.logical_axes(self._mesh)(task.predict)
            self._predict = jax.jit(predict, out_shardings=sharding.replicated(self._mesh))

    def place(self, params: Params) -> Params:
        """Moves parameters from the host to where this predictor needs them."""
        return sharding.shard_params(params, self._mesh) if self._mesh else jax.device_put(params)

    def scores(
        self, params: Params, examples: Sequence[Example], orders: Sequence[Sequence[int]]
    ) -> list[Scores]:
        """Reads, for each example, the passages that its entry in `orders` names."""
        features = [self.task.features(*pair) for pair in zip(examples, orders, strict=True)]
        if self.task.generative:
            units = [question.rows for question in features if question.rows]
        else:
            units = [[row] for question in features for row in question.rows]
        outputs = iter([row for rows in self._run(params, units) for row in rows])
        return [
            self.task.gather(question, [next(outputs) for _ in question.rows])
            if question.rows
            else Scores(question.example, warnings=question.warnings)
            for question in features
        ]

    def warm_up(self, params: Params) -> None:
        """Compiles the shapes that single questions take."""
        template = self.task.features(Example("a", ("a",)), [0]).rows[0]
        for length in self._lengths:
            packed = not self.task.generative and length >= self._packed_length
            for groups in self._sizes if packed else (1,):
                batch = packing.collate([], lambda _: {}, Shape(groups, 1, length, 0), template)
                jax.block_until_ready(self._dispatch(params, batch))

    def _dispatch(self, params: Params, batch: Batch) -> dict[str, dict[str, jax.Array]]:
        return self._predict(
            params, sharding.shard_batch(batch, self._mesh) if self._mesh else batch
        )

    def _run(self, params: Params, units: list[list[Row]]) -> list[list[Row]]:
        def row_at(place: Place) -> Row:
            return units[place.unit][place.index_in_unit]

        sizes = [Unit(tuple(len(row["tokens"]) for row in rows)) for rows in units]
        batches = self._generator_batches if self.task.generative else self._packed_batches
        # All batches are dispatched before any is fetched, so that the device does not wait.
        running = [
            (
                shape,
                places,
                self._dispatch(params, packing.collate(places, row_at, shape, units[0][0])),
            )
            for shape, places in batches(sizes)
        ]
        outputs: list[list[Row]] = [[{} for _ in rows] for rows in units]
        for shape, places, result in running:
            arrays = jax.device_get(result)
            for place in places:
                row = packing.unpack(arrays, place, len(row_at(place)["tokens"]), shape.depth)
                outputs[place.unit][place.index_in_unit] = row
        return outputs

    def _packed_batches(self, units: list[Unit]) -> Iterator[tuple[Shape, list[Place]]]:
        """An encoder's batches, in which sequences share rows."""
        total, buckets = sum(unit.lengths[0] for unit in units), collections.defaultdict(list)
        for index, unit in enumerate(units):
            buckets[self._length(unit, total)].append(index)
        for length, members in buckets.items():
            places = packing.pack([units[index] for index in members], length, 0)
            groups, done = packing.extent(places)[0], 0
            while done < groups:
                # The largest batch that is at least three quarters full.
                filled = (n for n in self._sizes if 3 * n <= 4 * (groups - done))
                size = max(filled, default=self._sizes[0])
                yield (
                    Shape(size, 1, length, 0),
                    [
                        place._replace(unit=members[place.unit], group=place.group - done)
                        for place in places
                        if done <= place.group < done + size
                    ],
                )
                done += size

    def _generator_batches(self, units: list[Unit]) -> Iterator[tuple[Shape, list[Place]]]:
        """One question a group, in full batches: a search costs more than padding does."""
        lengths = [self._length(unit, sum(unit.lengths)) for unit in units]
        by_depth = collections.defaultdict(list)
        for index in sorted(range(len(units)), key=lambda index: -lengths[index]):
            by_depth[_depth(packing.pack_apart([units[index]], lengths[index]))].append(index)
        for depth, waiting in by_depth.items():
            while waiting:
                length = lengths[waiting[0]]
                allowed = [n for n in self._sizes if n * depth * length <= self._sizes[-1] * 1024]
                size = min(
                    (n for n in allowed if n >= len(waiting)),
                    default=max(allowed, default=self._sizes[0]),
                )
                members, waiting = waiting[:size], waiting[size:]
                places = packing.pack_apart([units[index] for index in members], length)
                shape = Shape(size, _depth(places), length, 0)
                yield shape, [place._replace(unit=members[place.unit]) for place in places]

    def _length(self, unit: Unit, sharing: int) -> int:
        """The shortest row for a unit, among sequences with `sharing` tokens in all."""
        needed = max(*unit.lengths, min(sharing, self._packed_length))
        return next(length for length in self._lengths if length >= needed)


def _depth(places: list[Place]) -> int:
    """The rows that the deepest group needs, rounded up to 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    return packing.coarse(packing.extent(places)[1], bits=2)
