"""Builds the lists that say where each of our parameters lies in a Hugging Face checkpoint."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from msmrc_jax.models.architecture import Architecture


class Weight(NamedTuple):
    """One tensor. The same entry serves for reading a checkpoint and for writing one."""

    path: str  # Ours, joined by slashes.
    name: str  # Theirs, without the base model's prefix.
    shape: tuple[int, ...]  # Theirs.
    vocabulary_axis: int | None = None  # Their axis that we pad.
    optional: bool = False  # Zeros stand in for it where a checkpoint has none.
    rows: slice | None = None  # Our part of it, if it joins several of our parameters.

    @property
    def transposed(self) -> bool:
        return self.path.endswith("/kernel")


class AttentionNames(NamedTuple):
    query: str
    key: str
    value: str
    out: str
    norm: str


class MlpNames(NamedTuple):
    up: str
    down: str
    norm: str


@dataclasses.dataclass(frozen=True)
class WeightLister:
    """Lists the weights of a network's parts. `path` is ours; `name` and `stem` are theirs."""

    sizes: Architecture
    use_bias: bool = True

    def vocabulary(self, path: str, name: str) -> Weight:
        return Weight(path, name, (self.sizes.vocab_size, self.sizes.width), vocabulary_axis=0)

    def positions(self, path: str, name: str) -> Weight:
        rows = self.sizes.max_length + self.sizes.position_offset
        return Weight(f"{path}/embedding", name, (rows, self.sizes.width))

    def dense(self, path: str, name: str, inputs: int, outputs: int) -> Iterator[Weight]:
        yield Weight(f"{path}/kernel", f"{name}.weight", (outputs, inputs))
        if self.use_bias:
            yield Weight(f"{path}/bias", f"{name}.bias", (outputs,))

    def joined_dense(
        self, paths: list[str], name: str, inputs: int, outputs: int
    ) -> Iterator[Weight]:
        """Several of our dense layers with no bias, which they hold as one."""
        shape = (len(paths) * outputs, inputs)
        for index, path in enumerate(paths):
            rows = slice(index * outputs, (index + 1) * outputs)
            yield Weight(f"{path}/kernel", f"{name}.weight", shape, rows=rows)

    def norm(self, path: str, name: str) -> Iterator[Weight]:
        yield Weight(f"{path}/scale", f"{name}.weight", (self.sizes.width,))
        if self.use_bias:
            yield Weight(f"{path}/bias", f"{name}.bias", (self.sizes.width,))

    def attention(self, path: str, stem: str, names: AttentionNames) -> Iterator[Weight]:
        width = self.sizes.width
        all_heads = self.sizes.heads * self.sizes.head_width
        yield from self.dense(f"{path}/query", stem + names.query, width, all_heads)
        yield from self.dense(f"{path}/key", stem + names.key, width, all_heads)
        yield from self.dense(f"{path}/value", stem + names.value, width, all_heads)
        yield from self.dense(f"{path}/out", stem + names.out, all_heads, width)
        yield from self.norm(f"{path}_norm", stem + names.norm)

    def mlp(self, path: str, stem: str, names: MlpNames) -> Iterator[Weight]:
        sizes = self.sizes
        yield from self.dense(f"{path}/up", stem + names.up, sizes.width, sizes.mlp_width)
        yield from self.dense(f"{path}/down", stem + names.down, sizes.mlp_width, sizes.width)
        yield from self.norm(f"{path}_norm", stem + names.norm)
