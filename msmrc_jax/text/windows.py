"""Maps a passage's words to its word pieces, and cuts the pieces into overlapping windows."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from msmrc_jax.text.tokenizer import Pieces, Tokenizer
from msmrc_jax.text.words import Words, split_words


@dataclasses.dataclass(frozen=True)
class Passage:
    """A passage's words and pieces. Word `w` overlaps the pieces `first[w]:stop[w]`."""

    words: Words
    pieces: Pieces
    first: Int[np.ndarray, " words"]
    stop: Int[np.ndarray, " words"]

    @classmethod
    def read(
        cls, text: str, tokenizer: Tokenizer, *, mid_text: bool = False, language: str = ""
    ) -> "Passage":
        """Splits `text` both ways. `mid_text` is as in `Tokenizer.encode`."""
        words = split_words(text, language)
        pieces = tokenizer.encode(text, mid_text=mid_text)
        first = np.maximum.accumulate(pieces.ends).searchsorted(words.starts, side="right")
        stop = np.maximum.accumulate(pieces.starts).searchsorted(words.ends, side="left")
        # A word that the tokenizer drops, such as a zero-width space, shares a neighbour's piece.
        first = np.minimum(first, len(pieces.ids) - 1)
        return cls(words, pieces, first, np.maximum(stop, first + 1))

    @property
    def is_blank(self) -> bool:
        return not len(self.words) or not len(self.pieces.ids)

    def label_pieces(self, marked: Bool[np.ndarray, " words"]) -> Bool[np.ndarray, " pieces"]:
        """Marks every piece that overlaps a marked word."""
        size = len(self.pieces.ids) + 1
        opened = np.bincount(self.first[marked], minlength=size)
        closed = np.bincount(self.stop[marked], minlength=size)
        return (opened - closed).cumsum()[:-1] > 0

    def word_means(self, values: Float[np.ndarray, " read"]) -> Float[np.ndarray, " read_words"]:
        """Each word's mean of its pieces' values. If `values` ends early, so do the words."""
        word_count = np.searchsorted(self.stop, len(values), side="right")
        first = self.first[:word_count]
        stop = self.stop[:word_count]
        totals = np.concatenate([[0.0], np.cumsum(values, dtype=np.float64)])
        return (totals[stop] - totals[first]) / (stop - first)

    def words_over(self, first_piece: int, stop_piece: int) -> tuple[int, int]:
        """The `(first, stop)` words that hold these pieces; the nearest if they are only spaces."""
        first = int(np.searchsorted(self.stop, first_piece, side="right"))
        first = min(first, len(self.words) - 1)
        stop = int(np.searchsorted(self.first, stop_piece, side="left"))
        return first, max(stop, first + 1)


class Window(NamedTuple):
    """The pieces `start:stop` of a passage, which stand at `offset` in row number `row`."""

    start: int
    stop: int
    row: int
    offset: int

    @property
    def in_row(self) -> slice:
        return slice(self.offset, self.offset + self.stop - self.start)


def window_ranges(length: int, room: int, overlap: int) -> list[tuple[int, int]]:
    """Ranges of at most `room` pieces that cover `length`, each sharing `overlap` with the last."""
    starts = range(0, max(length - overlap, 1), room - overlap)
    return [(start, min(start + room, length)) for start in starts]


def stitch(
    windows: list[Window], rows: Mapping[int, Float[np.ndarray, "row ..."]]
) -> Float[np.ndarray, "read ..."]:
    """One value for each piece that a window holds, from the one where it has the most context."""
    parts = []
    position = 0
    for window, following in zip(windows, [*windows[1:], None], strict=True):
        # Two windows meet in the middle of their overlap.
        stop = window.stop if following is None else (following.start + window.stop) // 2
        values = rows[window.row][window.in_row]
        parts.append(values[max(position - window.start, 0) : stop - window.start])
        position = stop
    return np.concatenate(parts)
