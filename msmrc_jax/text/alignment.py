"""Finds an answer's words in a passage, as a longest common subsequence (LCS).

Both texts are lists of word keys: see `text.words`. A step is about a microsecond of work. It is
counted and not timed, so that the same text always gets the same result.
"""

import collections
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from rapidfuzz.distance import LCSseq

# rapidfuzz fills about this many cells of an LCS table in the time of one step.
_CELLS_PER_STEP = 1000

# A common subsequence: (-matches, runs, last position, positions). The smallest is the best.
# It is a plain tuple because one is made for each pair of equal words.
_Chain = tuple[int, int, int, tuple[int, ...]]
_NO_CHAIN: _Chain = (0, 0, 0, ())


def align(passage: Sequence[str], answer: Sequence[str], max_steps: int) -> Sequence[int]:
    """The positions in the passage of an LCS: with the fewest runs, then tightest, then earliest.

    If that takes over `max_steps`, the result is `approximate_alignment`'s.
    """
    shared = set(answer).intersection(passage)
    answer = [key for key in answer if key in shared]
    if not answer:
        return ()
    first = find_verbatim(passage, answer)
    if first is not None:
        return range(first, first + len(answer))
    return _best_chain(passage, answer, max_steps) or approximate_alignment(
        passage, answer, max_steps, max_width=len(passage)
    )


def find_verbatim(passage: Sequence[str], answer: Sequence[str]) -> int | None:
    """The position at which the answer first occurs word for word, if it does."""
    joined = f" {' '.join(passage)} "  # No word holds a space.
    offset = joined.find(f" {' '.join(answer)} ")
    return None if offset < 0 else joined.count(" ", 0, offset)


def approximate_alignment(
    passage: Sequence[str], answer: Sequence[str], max_steps: int, max_width: int
) -> list[int]:
    """The positions of a common subsequence, which may have more runs than it needs.

    It is an LCS, unless the passage is longer than `max_width` or than `max_steps` allows. Then it
    lies in the stretch of the passage that is most like the answer.
    """
    max_cells = max_steps * _CELLS_PER_STEP
    answer = answer[: int(max_cells**0.5)]
    width = min(max_width, max_cells // len(answer))
    # Any word that the answer lacks is 0.
    numbers = {key: number for number, key in enumerate(dict.fromkeys(answer), 1)}
    answer_ids = [numbers[key] for key in answer]
    passage_ids = [numbers.get(key, 0) for key in passage]
    start = 0
    if len(passage) > width:
        start = _most_similar_window(np.array(passage_ids), np.array(answer_ids), width)

    blocks = LCSseq.editops(passage_ids[start : start + width], answer_ids).as_matching_blocks()
    positions = [start + block.a + offset for block in blocks for offset in range(block.size)]
    # An LCS may take a common word from far away. Use an equal word beside its neighbour instead.
    for index in reversed(range(len(positions) - 1)):
        if passage_ids[positions[index + 1] - 1] == passage_ids[positions[index]]:
            positions[index] = positions[index + 1] - 1
    for index in range(1, len(positions)):
        if passage_ids[positions[index - 1] + 1] == passage_ids[positions[index]]:
            positions[index] = positions[index - 1] + 1
    return positions


def _most_similar_window(
    passage: Int[np.ndarray, " words"], answer: Int[np.ndarray, " answer_words"], width: int
) -> int:
    """The start of the `width` words that are most like the answer.

    A word, or a pair of adjacent words, counts for more the rarer that it is in the passage.
    """
    base = int(answer.max()) + 1
    similarity = np.where(passage > 0, 1 / np.bincount(passage)[passage], 0.0)
    pairs = passage[:-1] * base + passage[1:]
    shared = np.flatnonzero(np.isin(pairs, answer[:-1] * base + answer[1:]))
    _, kinds, counts = np.unique(pairs[shared], return_inverse=True, return_counts=True)
    similarity[shared] += 1 / counts[kinds]
    totals = np.concatenate([[0.0], similarity.cumsum()])
    return int(np.argmax(totals[width:] - totals[:-width]))


def _best_chain(
    passage: Sequence[str], answer: Sequence[str], max_steps: int
) -> tuple[int, ...] | None:
    """The exact search, by dynamic programming from the passage's end. None if it runs too long."""
    answer_indices = collections.defaultdict(list)
    for index in reversed(range(len(answer))):
        answer_indices[answer[index]].append(index)

    # best_from[i] is the best chain of answer[i:] in the words that have been walked.
    best_from = [_NO_CHAIN] * (len(answer) + 1)
    # The winner's third item is its width, and not its last position.
    winner = _NO_CHAIN
    # The chains that start at the next word, each after its index in the answer, in rising order.
    adjacent: list[tuple[int, _Chain]] = []
    steps = 0.0
    for position in reversed(range(len(passage))):
        if passage[position] not in answer_indices:
            adjacent = []
            continue
        chains = []
        best_adjacent = _NO_CHAIN
        for index in answer_indices[passage[position]]:
            while adjacent and adjacent[-1][0] > index:
                best_adjacent = min(best_adjacent, adjacent.pop()[1])
            # This word either starts a new run, or extends the run that starts at the next word.
            minus_matches, runs, last, path = best_from[index + 1]
            rest = (minus_matches, runs + 1, last if path else position, path)
            if best_adjacent is not _NO_CHAIN:
                rest = min(rest, best_adjacent)
            minus_matches, runs, last, path = rest
            minus_matches -= 1
            path = (position, *path)
            chains.append((index, (minus_matches, runs, last, path)))
            if minus_matches <= winner[0]:
                winner = min(winner, (minus_matches, runs, last - position, path))
            steps += 2 + len(path) / 32
            if steps > max_steps:
                return None
        for index, chain in chains:
            suffix = index
            while suffix >= 0 and chain < best_from[suffix]:
                best_from[suffix] = chain
                suffix -= 1
            steps += (index - suffix) / 8
            if steps > max_steps:
                return None
        adjacent = chains[::-1]
    return winner[3]
