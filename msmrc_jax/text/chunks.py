"""Splitting a text by way of its space-separated chunks, most of which have been seen before."""

import array
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Int

T = TypeVar("T")

# Cuts at a lone space between plain characters, which no word or word piece reaches across.
split_chunks = re.compile(r" (?<=[!-~] )(?=[!-~])").split
_MAX_ENTRIES, _MAX_CHARACTERS = 2**17, 100


class ChunkCache(dict[str, T]):
    """Remembers `compute` for short chunks, in bounded memory. Threads may share it."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, chunk: str) -> T:
        value = self._compute(chunk)
        if len(chunk) <= _MAX_CHARACTERS:
            if len(self) >= _MAX_ENTRIES:
                self.clear()
            self[chunk] = value
        return value


def pack_items(chunk: str, items: Iterable[tuple[int, int, int]]) -> bytes:
    """A chunk's `(start, end, value)` items. The first also carries the room that the chunk takes.

    Positions count back from the next chunk, so that a running sum of room gives those in the text.
    """
    table, room = array.array("i"), len(chunk) + 1
    for start, end, value in items:
        table.extend((0 if table else room, start - room, end - room, value))
    return table.tobytes()


def unpack_items(packed: Sequence[bytes]) -> tuple[Int[np.ndarray, " items"], ...]:
    """The starts, ends and values of consecutive chunks. Only the last may have no item."""
    table = np.frombuffer(b"".join(packed), np.int32)
    shifts = np.add.accumulate(table[::4], dtype=np.int32)
    return shifts + table[1::4], shifts + table[2::4], table[3::4]
