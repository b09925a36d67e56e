"""Batched prediction: the one path from examples to scores, in a bounded number of shapes."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from msmrc_jax.dataset import packing
from msmrc_jax.dataset.packing import Place, Row, Shape, Unit
from msmrc_jax.devices import sharding
from msmrc_jax.example import Example
from msmrc_jax.inference.generation import Pool
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.scores import Scores
from msmrc_jax.tasks.task import Task

_LENGTHS = (64, 128, 192, 256, 384, 512)
_PACKED_LENGTH = 192
# Enough tokens to pack tightly.
_PACKED_TOGETHER = 24_000


class Predictor:
    """On one device, safe to call from several threads: it holds only compiled functions.

    On a mesh, every process is given the same examples, its devices take their part of each batch,
    and all get every result. Filler rows even out the parts, so no process can run out early.
    """

    def __init__(self, task: Task, mesh: Mesh | None = None) -> None:
        self.task, self._mesh = task, mesh if mesh and mesh.size > 1 else None
        longest = task.config.model.max_length
        self._lengths = [length for length in _LENGTHS if length < longest] + [longest]
        self._packed_length = min(_PACKED_LENGTH, longest)
        # A CPU is fastest on batches that stay near its caches; an accelerator on large ones.
        on_cpu = jax.default_backend() == "cpu"
        shards = sharding.batch_shards(self._mesh) if self._mesh else 1
        self._sizes = [size * shards for size in ((1, 2, 4, 8) if on_cpu else (1, 4, 16, 64))]
        # Filler costs a CPU its full price, and an accelerator less than another call.
        self._least_full = 1 if on_cpu else 0.5
        if self._mesh:
            predict = sharding.logical_axes(self._mesh)(task.model.predict)
            self._predict = jax.jit(predict, out_shardings=sharding.replicated(self._mesh))
        else:
            self._predict = jax.jit(task.model.predict)
        decoder = task.model.decoder()
        self._pool = decoder and Pool(decoder, self._mesh)

    def place(self, params: Params) -> Params:
        """Moves parameters from the host to where this predictor needs them."""
        return sharding.shard_params(params, self._mesh) if self._mesh else jax.device_put(params)

    def scores(
        self, params: Params, examples: Sequence[Example], orders: Sequence[Sequence[int]]
    ) -> list[Scores]:
        """Reads, for each example, the passages that its entry in `orders` names."""
        features, running, waiting, tokens = [], [], [], 0
        # The device works on what has been sent while the host tokenises more, and later gathers.
        for example, order in zip(examples, orders, strict=True):
            features.append(self.task.featurizer.features(example, order))
            waiting += features[-1].rows
            tokens += sum(len(row["tokens"]) for row in features[-1].rows)
            if tokens > max(_PACKED_TOGETHER, 2 * self._sizes[-1] * self._packed_length):
                running.append(self._encode(params, waiting))
                waiting, tokens = [], 0
        flat = itertools.chain(*running, self._encode(params, waiting))
        outputs: Iterable[list[Row]] = ([next(flat) for _ in own.rows] for own in features)
        if self._pool:
            outputs = list(outputs)
            self._generate(params, [rows for rows in outputs if rows])
        return [
            self.task.composer.scores(own, rows)
            if rows
            else Scores(own.example, warnings=own.warnings)
            for own, rows in zip(features, outputs, strict=True)
        ]

    def warm_up(self, params: Params) -> None:
        """Compiles the shapes that single questions take."""
        template = self.task.featurizer.features(Example("a", ("a",)), [0]).rows[0]
        one_row = self.task.generative and not self.task.config.model.fusion
        for length in self._lengths:
            row = {name: np.resize(array, length) for name, array in template.items()}
            self._generate(params, [list(self._encode(params, [row]))])
            for groups in () if one_row or length < self._packed_length else self._sizes[1:]:
                list(self._encode(params, [row] * groups))

    def _generate(self, params: Params, questions: list[list[Row]]) -> None:
        if self._pool:
            memories = [np.concatenate([row.pop("memory") for row in rows]) for rows in questions]
            found = self._pool.search(self.task.model.generator_params(params), memories)
            for rows, generated in zip(questions, found, strict=True):
                rows[0] |= generated

    def _encode(self, params: Params, rows: list[Row]) -> Iterator[Row]:
        """Sends every batch now. The outputs are fetched when the first is asked for."""
        lengths, running = [len(row["tokens"]) for row in rows], []
        for shape, places in self._batches(lengths):
            batch: Any = packing.collate(places, lambda place: rows[place.unit], shape, rows[0])
            batch = sharding.shard_batch(batch, self._mesh) if self._mesh else batch
            running.append((places, self._predict(params, batch)))

        def fetched() -> Iterator[Row]:
            outputs: dict[int, Row] = {}
            while running:
                places, result = running.pop(0)
                arrays = jax.device_get(result)
                outputs |= {p.unit: packing.unpack(arrays, p, lengths[p.unit]) for p in places}
            yield from map(outputs.pop, range(len(rows)))

        return fetched()

    def _batches(self, lengths: list[int]) -> Iterator[tuple[Shape, list[Place]]]:
        """Sequences share rows, which are as short as packs well: attention is quadratic."""
        shortest, buckets = min(sum(lengths), self._packed_length), collections.defaultdict(list)
        for index, needed in enumerate(lengths):
            buckets[next(n for n in self._lengths if n >= max(needed, shortest))].append(index)
        for length, members in buckets.items():
            groups = collections.defaultdict(list)
            for place in packing.pack([Unit((lengths[index],)) for index in members], length, 0):
                groups[place.group].append(place._replace(unit=members[place.unit]))
            waiting = list(groups.values())
            while waiting:
                filled = (n for n in self._sizes if n * self._least_full <= len(waiting))
                size = max(filled, default=self._sizes[0])
                own, waiting = enumerate(waiting[:size]), waiting[size:]
                places = [place._replace(group=number) for number, group in own for place in group]
                yield Shape(size, 1, length, 0), places
