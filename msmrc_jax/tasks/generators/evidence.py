"""Holds a generator's rationale to its answer. The head marks it before any word is written."""

from typing import NamedTuple

import numpy as np

from msmrc_jax.answer import Span
from msmrc_jax.tasks.scores import PassageScores, Scores
from msmrc_jax.text.excerpts import FUNCTION_WORDS, whole
from msmrc_jax.text.words import Range, terms

# A further sentence is cited if only it has this share of the answer's own terms.
_FURTHER_SHARE = 0.3
# What the best rationale score counts for, beside having all of those terms.
_RATIONALE_WEIGHT = 0.5


class _Sentence(NamedTuple):
    """A sentence with some of the answer's own terms, and the word at which each first stands."""

    passage: int
    words: Range
    places: dict[str, int]
    rationale_score: float


def evidence(scores: Scores, answer: str) -> tuple[Span, ...]:
    """Spans of the sentences that bear out an answer, best first. There may be none.

    An answer's own terms are those that the question lacks. Each span has its sentence's part of
    them, and of the predicted rationale.
    """
    said = set(terms(answer)) - FUNCTION_WORDS
    own = said - set(terms(scores.example.question)) or said
    candidates = [s for index in scores.passages for s in _sentences(scores, index, own)]
    missing = set(own)
    spans: list[Span] = []

    def merit(sentence: _Sentence) -> float:
        share = len(missing & sentence.places.keys()) / len(own)
        return share + _RATIONALE_WEIGHT * sentence.rationale_score * bool(share)

    while candidates:
        best = max(candidates, key=merit)
        found = missing & best.places.keys()
        if not found or (spans and len(found) < _FURTHER_SHARE * len(own)):
            break
        places = [best.places[term] for term in found]
        characters = _cited(scores.passages[best.passage], best.words, places)
        spans.append(scores.excerpt(best.passage, *characters))
        missing -= found
    return tuple(spans)


def _sentences(scores: Scores, index: int, own: set[str]) -> list[_Sentence]:
    passage = scores.passages[index]
    words = passage.words
    places: dict[Range, dict[str, int]] = {}
    for place, key in enumerate(words.keys):
        for term in own.intersection(terms(key)):
            places.setdefault(words.sentences_over(place, place + 1), {}).setdefault(term, place)
    return [
        _Sentence(index, sentence, found, float(np.max(passage.word_scores[slice(*sentence)])))
        for sentence, found in places.items()
    ]


def _cited(passage: PassageScores, sentence: Range, places: list[int]) -> Range:
    """The characters that cover these words, and the sentence's content words in the rationale."""
    words = passage.words
    first, stop = passage.best_span
    in_rationale = range(max(first, sentence[0]), min(stop, sentence[1]))
    cited = places + [p for p in in_rationale if set(terms(words.keys[p])) - FUNCTION_WORDS]
    return whole(words.text, *words.char_range(min(cited), max(cited) + 1))
