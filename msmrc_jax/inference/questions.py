"""A question on its way to the model: which passages are read, and which chunk it joins."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

from msmrc_jax.example import Example
from msmrc_jax.text.tokenizer import Tokenizer

# Anything but spaces, control and format characters, marks with no letter to sit on, invisible
# fillers, the blank Braille cell, and the placeholders of a lost object or character.
_READABLE = regex.compile(r"[^\p{Z}\p{C}\p{M}\p{Default_Ignorable_Code_Point}\u2800\ufffc\ufffd]")


class Question(NamedTuple):
    """An example, with a cross-encoder's logit for each passage if one has ranked them."""

    example: Example
    relevance: dict[int, float] | None = None
    passages_wanted: int = 1  # Alternative answers need more than the best.
    candidates: tuple[int, ...] | None = None  # The only passages that may be read. None: all.

    @property
    def characters(self) -> int:
        """A measure of the work that it takes. The question is repeated before each passage."""
        passages = self.example.passages
        return sum(map(len, passages)) + len(passages) * len(self.example.question)

    def passages_to_read(self, limit: int | None, tokenizer: Tokenizer) -> list[int]:
        """The indices of the best `limit` passages that have readable text, or of all of them.

        Without `relevance`, an earlier passage counts as a better one.
        """
        passages = self.example.passages
        candidates = range(len(passages)) if self.candidates is None else self.candidates
        order = [index for index in candidates if _READABLE.search(passages[index])]
        if relevance := self.relevance:
            order.sort(key=lambda index: -relevance.get(index, -math.inf))
        if limit is None:
            return order
        # A tokenizer may drop more characters, and a passage that it empties must not take a place.
        with_tokens = (index for index in order if len(tokenizer.encode(passages[index]).ids))
        return list(itertools.islice(with_tokens, max(limit, self.passages_wanted)))


def in_chunks(
    questions: Iterable[Question], max_characters: int, max_questions: int | None = None
) -> Iterator[list[Question]]:
    """Consecutive questions. A chunk ends with the question that takes it to either limit."""
    chunk = []
    characters = 0
    for question in questions:
        chunk.append(question)
        characters += question.characters
        if characters >= max_characters or len(chunk) == max_questions:
            yield chunk
            chunk = []
            characters = 0
    if chunk:
        yield chunk
