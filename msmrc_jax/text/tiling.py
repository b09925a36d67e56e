"""Spells out an answer with spans of its sources, in any order, by greedy string tiling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from msmrc_jax.text.span_search import is_content

# Later words of an answer are left unlabelled. The cost is these times the sources' words.
_MAX_ANSWER_WORDS = 200


class Tile(NamedTuple):
    """The words `first:stop` of source number `source`, which the answer has from `place` on."""

    source: int
    first: int
    stop: int
    place: int


def tile(sources: Sequence[Sequence[str]], answer: Sequence[str], max_spans: int) -> list[Tile]:
    """Returns spans that do not overlap, in the order in which the answer has their words.

    The longest run of words that the answer shares with a source is taken first, then the longest
    of what is left. Ties go to the first source, and then to the span nearest to one already taken.
    Punctuation alone is no answer, and gives no spans.
    """
    answer = answer[:_MAX_ANSWER_WORDS]
    # An empty word follows each source, so that no span runs on into the next.
    keys = [key for source in sources for key in (*source, "")]
    offsets = np.cumsum([0, *(len(source) + 1 for source in sources)])
    source_of = np.repeat(np.arange(len(sources)), np.diff(offsets))
    is_equal = np.array(answer, object)[:, None] == np.array(keys, object)

    taken: dict[int, range] = {}  # By the place in the answer at which each ends.
    while len(taken) < max_spans and is_equal.any():
        lengths = _run_lengths(is_equal)
        length = int(lengths.max())
        answer_ends, source_ends = np.nonzero(lengths == length)
        neighbours = np.array([span.stop for span in taken.values()] or [0])
        distances = np.abs(source_ends[:, None] - neighbours).min(axis=1)
        best = np.lexsort((distances, source_of[source_ends]))[0]
        answer_stop = int(answer_ends[best]) + 1
        stop = int(source_ends[best]) + 1
        taken[answer_stop] = range(stop - length, stop)
        is_equal[answer_stop - length : answer_stop] = False
        is_equal[:, stop - length : stop] = False

    if not any(is_content(keys[place]) for span in taken.values() for place in span):
        return []
    tiles = []
    for answer_stop, span in sorted(taken.items()):
        source = int(source_of[span.start])
        offset = int(offsets[source])
        tiles.append(Tile(source, span.start - offset, span.stop - offset, answer_stop - len(span)))
    return tiles


def _run_lengths(is_equal: Bool[np.ndarray, "answer source"]) -> Int[np.ndarray, "answer source"]:
    """How many pairs of equal words in a row end at each pair."""
    lengths = is_equal.astype(np.int32)
    for row in range(1, len(lengths)):
        lengths[row, 1:] *= lengths[row - 1, :-1] + 1
    return lengths
