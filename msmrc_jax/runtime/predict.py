"""Batched prediction: the one path from examples to scores, in a bounded number of shapes."""

import collections
import math
from collections.abc import Iterator, Sequence

import jax

from msmrc_jax.data import packing
from msmrc_jax.data.example import Example
from msmrc_jax.data.packing import Place, Row, Shape, Unit
from msmrc_jax.tasks.base import Params, Scores, Task

_LENGTHS = (64, 128, 256, 384, 512)
_PACKED_LENGTH = 256


class Predictor:
    """Safe to call from several threads: it holds nothing but the compiled function."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._predict = jax.jit(task.predict)
        longest = task.config.model.max_length
        self._lengths = [length for length in _LENGTHS if length < longest] + [longest]
        # A CPU is fastest on batches that stay near its caches; an accelerator on large ones.
        self._sizes = (1, 4, 16) if task.generative else (1, 2, 4, 8)
        if jax.default_backend() != "cpu":
            self._sizes = (1, 4, 16, 64)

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
            packed = not self.task.generative and length >= self._packed_length()
            for groups in self._sizes if packed else (1,):
                batch = packing.collate([], lambda _: {}, Shape(groups, 1, length, 0), template)
                jax.block_until_ready(self._predict(params, batch))

    def _run(self, params: Params, units: list[list[Row]]) -> list[list[Row]]:
        def row_at(place: Place) -> Row:
            return units[place.unit][place.index_in_unit]

        sizes = [Unit(tuple(len(row["tokens"]) for row in rows)) for rows in units]
        # All batches are dispatched before any is fetched, so that the device does not wait.
        running = [
            (
                shape,
                places,
                self._predict(params, packing.collate(places, row_at, shape, units[0][0])),
            )
            for shape, places in self._batches(sizes)
        ]
        outputs: list[list[Row]] = [[{} for _ in rows] for rows in units]
        for shape, places, result in running:
            arrays = jax.device_get(result)
            for place in places:
                row = packing.unpack(arrays, place, len(row_at(place)["tokens"]), shape.depth)
                outputs[place.unit][place.index_in_unit] = row
        return outputs

    def _batches(self, units: list[Unit]) -> Iterator[tuple[Shape, list[Place]]]:
        for (length, depth), members in self._buckets(units).items():
            chosen = [units[index] for index in members]
            if self.task.generative:
                places = packing.pack_apart(chosen, length)
            else:
                places = packing.pack(chosen, length, 0)
            groups, done = packing.extent(places)[0], 0
            while done < groups:
                size = self._batch_size(groups - done, depth * length)
                batch = [
                    place._replace(unit=members[place.unit], group=place.group - done)
                    for place in places
                    if done <= place.group < done + size
                ]
                yield Shape(size, depth, length, 0), batch
                done += size

    def _buckets(self, units: list[Unit]) -> dict[tuple[int, int], list[int]]:
        """Sorts units by the length and depth of the groups that they go into."""
        total = sum(sum(unit.lengths) for unit in units)
        buckets = collections.defaultdict(list)
        for index, unit in enumerate(units):
            sharing = sum(unit.lengths) if self.task.generative else total
            needed = max(*unit.lengths, min(sharing, self._packed_length()))
            length = next(length for length in self._lengths if length >= needed)
            depth = 1
            if len(unit.lengths) > 1:
                depth = packing.extent(packing.pack_apart([unit], length))[1]
            buckets[length, 2 ** math.ceil(math.log2(depth))].append(index)
        return buckets

    def _packed_length(self) -> int:
        return min(_PACKED_LENGTH, self._lengths[-1])

    def _batch_size(self, left: int, group_tokens: int) -> int:
        """The largest size that memory allows and that is at least three quarters full."""
        budget = self._sizes[-1] * 512
        fitting = (n for n in self._sizes if n * group_tokens <= budget and 3 * n <= 4 * left)
        return max(fitting, default=1)
