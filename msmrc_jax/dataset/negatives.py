"""Chooses the negative passages to train on, and makes unanswerable questions from them."""

import collections
import dataclasses
import functools
import math
import random
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from msmrc_jax.dataset.supervision import (
    DOUBTFUL_COVERAGE,
    Counts,
    Sampling,
    question_hash,
    support,
    yes_or_no,
)
from msmrc_jax.example import Example
from msmrc_jax.text.labels import Coverage
from msmrc_jax.text.words import terms

# A borrowed passage is drawn from this many of the most similar, besides the question's own.
_CANDIDATES = 8

# An example, and the indices of the passages to train on.
TrainingExample = tuple[Example, list[int]]


class NegativeSampler:
    """Draws hard negatives: other questions' passages that share rare words with a question."""

    def __init__(self, examples: Sequence[Example]) -> None:
        texts = (text for example in examples for text in example.passages if text.strip())
        self._texts = list(dict.fromkeys(texts))

    def sample(self, example: Example, rng: random.Random) -> str | None:
        """A similar passage that does not seem to answer the question, if there is one."""
        nearest = self._most_similar(example.question, len(example.passages) + _CANDIDATES)
        own_texts = set(example.passages)
        candidates = [text for text in nearest if text not in own_texts]
        # The very nearest is the likeliest to answer the question after all.
        rng.shuffle(candidates)
        return next(_lacking_the_answer(example, candidates), None)

    def _most_similar(self, question: str, count: int) -> list[str]:
        """Ranks by the summed inverse document frequencies of the shared terms."""
        similarity = np.zeros(len(self._texts))
        for term in sorted(set(terms(question)) & self._inverted_index.keys()):
            indices = self._inverted_index[term]
            similarity[indices] += math.log(len(self._texts) / len(indices))
        # A stable sort of all the texts would be several times slower.
        cutoff = np.sort(similarity)[-count:].min(initial=np.inf)
        near = np.flatnonzero(similarity >= cutoff)
        nearest = near[np.argsort(-similarity[near], kind="stable")[:count]]
        return [self._texts[index] for index in nearest.tolist()]

    @functools.cached_property
    def _inverted_index(self) -> dict[str, Int[np.ndarray, " texts"]]:
        texts_with = collections.defaultdict(list)
        for index, text in enumerate(self._texts):
            for term in set(terms(text)):
                texts_with[term].append(index)
        return {term: np.array(indices) for term, indices in texts_with.items()}


def training_examples(
    examples: Sequence[Example], sampling: Sampling, counts: Counts
) -> Iterator[TrainingExample]:
    """Yields the usable examples, with `selected` filled in, and any unanswerable ones made."""
    sampler = NegativeSampler(examples if sampling.negatives else ())
    for example in examples:
        # Seeded by the question alone, so that runs with other seeds share the prepared store.
        rng = random.Random(question_hash(example))
        positives, negatives = support(example, counts)
        if example.answers and not positives:
            counts["dropped: no passage supports the answer"] += 1
            continue

        kept = sorted(rng.sample(negatives, min(len(negatives), sampling.negatives)))
        passages = example.passages
        if not kept and rng.random() < sampling.borrow_share:
            borrowed = sampler.sample(example, rng)
            if borrowed:
                kept = [len(passages)]
                passages = (*passages, borrowed)
                counts["negative passages borrowed"] += 1
        if not positives and not kept:
            counts["dropped: unanswerable, with nothing to learn from it"] += 1
            continue
        counts["negative passages"] += len(kept)
        labelled = _with_selected(example, passages, set(positives))
        yield labelled, positives + kept

        if positives and sampling.negatives and rng.random() < sampling.unanswerable_share:
            unused = sorted(set(negatives) - set(kept))[: sampling.negatives]
            unanswerable = _without_support(labelled, unused, sampler, rng)
            if unanswerable:
                counts["unanswerable questions made"] += 1
                yield unanswerable, list(range(len(unanswerable.passages)))


def made_unanswerable(examples: Sequence[Example]) -> list[Example]:
    """The answerable examples, with their supporting passages removed or replaced."""
    sampler = NegativeSampler(examples)
    made = []
    for example in examples:
        positives, negatives = support(example, collections.Counter())
        rng = random.Random(question_hash(example))
        if positives and (unanswerable := _without_support(example, negatives, sampler, rng)):
            made.append(unanswerable)
    return made


def _with_selected(example: Example, passages: tuple[str, ...], positives: set[int]) -> Example:
    selected = tuple(index in positives for index in range(len(passages)))
    if selected == example.selected:
        return example
    return dataclasses.replace(
        example, passages=passages, selected=selected, passage_ids=None, passage_metadata=None
    )


def _without_support(
    example: Example, negatives: list[int], sampler: NegativeSampler, rng: random.Random
) -> Example | None:
    """The question with only these negatives, or else with a borrowed passage, and no answer."""
    # Unselected passages often answer the question too.
    texts = tuple(_lacking_the_answer(example, [example.passages[index] for index in negatives]))
    if not texts:
        borrowed = sampler.sample(example, rng)
        if not borrowed:
            return None
        texts = (borrowed,)
    return Example(
        example.question, texts, answers=(), selected=(False,) * len(texts), style=example.style
    )


def _lacking_the_answer(example: Example, texts: list[str]) -> Iterator[str]:
    answers = example.answers or ()
    # A passage's "no" says nothing about the answer "No".
    coverage = Coverage(() if yes_or_no(answers) else answers, len(texts))
    return (text for text in texts if coverage.of(text) < DOUBTFUL_COVERAGE)
