"""A quick measure of how much of an answer a passage holds, which needs no tokenizer."""

import collections
from collections.abc import Sequence

from rapidfuzz.distance import LCSseq

from msmrc_jax.text.words import terms

# One question's budget, which its passages share: the cells of the LCS tables, and the terms that
# are read to fill them. Each comparison also costs as much as reading a few terms.
_MAX_CELLS = 2**32
_MAX_TERMS_READ = 4_000_000
_TERMS_PER_COMPARISON = 20


class Coverage:
    """Measures some `passage_count` passages against one question's answers."""

    def __init__(self, answers: Sequence[str], passage_count: int) -> None:
        passage_count = max(passage_count, 1)
        self._max_cells = _MAX_CELLS // passage_count
        self._max_terms = _MAX_TERMS_READ // passage_count
        distinct = list(dict.fromkeys(answers))[: self._max_terms // _TERMS_PER_COMPARISON]
        self._answers = [answer_terms for answer_terms in map(terms, distinct) if answer_terms]
        self._bags: dict[int, collections.Counter[str]] = {}

    def of(self, passage: str) -> float:
        """The largest share of one answer's terms that the passage holds in order.

        Past the budget, the order is ignored, and then the later answers.
        """
        passage_terms = terms(passage)
        cells_left = self._max_cells
        terms_left = self._max_terms
        best = 0.0
        for index, answer in enumerate(self._answers):
            cells = len(passage_terms) * len(answer)
            if cells <= cells_left and len(answer) <= self._max_terms:
                overlap = LCSseq.similarity(passage_terms, answer)
                cells_left -= cells
            else:
                overlap = self._unordered_overlap(passage_terms, index)
            best = max(best, overlap / len(answer))
            terms_left -= len(passage_terms) + len(answer) + _TERMS_PER_COMPARISON
            if terms_left < 0:
                break
        return best

    def _unordered_overlap(self, passage_terms: list[str], answer_index: int) -> int:
        if answer_index not in self._bags:
            self._bags[answer_index] = collections.Counter(self._answers[answer_index])
        return (collections.Counter(passage_terms) & self._bags[answer_index]).total()
