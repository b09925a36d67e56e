"""Tokenises a text by way of its space-separated chunks, most of which have been seen before.

Each chunk's tokens are cached as bytes. Joining bytes is much faster than joining lists or arrays,
so a text costs one dictionary lookup for each chunk, and a few array operations in all.
"""

import array
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Int

T = TypeVar("T")
_Column = Int[np.ndarray, " items"]

_MAX_ENTRIES = 2**17
_MAX_CHUNK_CHARACTERS = 100

# Cuts at a single space between ASCII characters, which no word or word piece reaches across.
split_chunks = re.compile(r" (?<=[!-~] )(?=[!-~])").split


class ChunkCache(dict[str, T]):
    """`cache[chunk]` is `compute(chunk)`, remembered in bounded memory. Threads may share it."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, chunk: str) -> T:
        value = self._compute(chunk)
        if len(chunk) <= _MAX_CHUNK_CHARACTERS:
            if len(self) >= _MAX_ENTRIES:
                self.clear()
            self[chunk] = value
        return value


def pack_items(chunk: str, items: Iterable[tuple[int, int, int]]) -> bytes:
    """Packs a chunk's `(start, end, value)` items, in a form that suits any place in any text.

    An item becomes four integers: `advance, start, end, value`. The first item's `advance` is the
    distance to the next chunk, and the others' is 0. Offsets count back from the next chunk, so
    adding the running sum of `advance` gives the offsets in the whole text.
    """
    table = array.array("i")
    distance = len(chunk) + 1
    advance = distance
    for start, end, value in items:
        table.extend((advance, start - distance, end - distance, value))
        advance = 0
    return table.tobytes()


def unpack_items(packed: Sequence[bytes]) -> tuple[_Column, _Column, _Column]:
    """The starts, ends and values of consecutive chunks. Only the last may have no item."""
    table = np.frombuffer(b"".join(packed), np.int32)
    next_chunk = np.add.accumulate(table[::4], dtype=np.int32)
    return next_chunk + table[1::4], next_chunk + table[2::4], table[3::4]
