"""What an example's labels give to train on: its supporting passages and words, and negatives."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from msmrc_jax.example import Example, GoldSpan
from msmrc_jax.text import labels, lexical
from msmrc_jax.text.labels import Coverage
from msmrc_jax.text.words import Words, terms

# What happened to the examples while they were labelled, by a description for the user.
Counts = collections.Counter[str]

# A passage with less of the answer than this is not taken for its support.
_MIN_COVERAGE = 0.3
# A passage with this much of the answer is too doubtful to be made a negative.
_DOUBTFUL_COVERAGE = 0.8
# A borrowed passage is drawn from this many of the most similar, besides the question's own.
_CANDIDATES = 8


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Which passages to train on, besides those that support the answer."""

    # The most negatives that a question keeps. A number above its passages' keeps them all.
    negatives: int = 0
    # The share of questions with no negative that borrow a passage from another question.
    borrow_share: float = 0.0
    # The share of questions that are trained on a second time, without their support.
    unanswerable_share: float = 0.0
    # Whether a yes/no question is kept if it marks none of its several passages.
    keeps_unmarked_yes_no: bool = True
    # Whether an unanswerable question has something to teach even where `negatives` is 0.
    teaches_null_answer: bool = False

    @property
    def unanswerable_passages(self) -> int:
        """The most passages that an unanswerable question keeps."""
        return max(self.negatives, int(self.teaches_null_answer))


class Support(NamedTuple):
    """Passages, by index, that hold the answer and that don't. Doubtful ones are in neither."""

    positives: list[int]
    negatives: list[int]


def question_hash(example: Example) -> int:
    """A number that is the same for the same question, whatever its case and spacing."""
    return text_hash(example.question)


def text_hash(text: str) -> int:
    folded = " ".join(text.casefold().split())
    return int.from_bytes(hashlib.sha256(folded.encode()).digest()[:8])


def yes_or_no(answers: Sequence[str]) -> str | None:
    """Returns "yes" or "no" if that word is all of the first answer."""
    words = terms(answers[0]) if answers else []
    return words[0] if words in (["yes"], ["no"]) else None


def support(example: Example, counts: Counts, infers_yes_no: bool = True) -> Support:
    """Uses the passages that the data marks, or else the one that holds most of the answer."""
    readable = [index for index, text in enumerate(example.passages) if text.strip()]
    if not example.answers:
        return Support([], readable)
    marked = _marked_passages(example)
    if marked.intersection(readable):
        return Support(
            positives=[index for index in readable if index in marked],
            negatives=[index for index in readable if index not in marked],
        )
    if len(readable) <= 1:
        return Support(readable, [])
    if yes_or_no(example.answers):
        if not infers_yes_no:
            return Support([], [])
        # No passage holds such an answer, so the question's own words must tell.
        overlaps = lexical.overlaps(example.question, (example.passages[i] for i in readable))
        counts["supporting passage inferred from the question"] += 1
        return Support(
            positives=list(itertools.compress(readable, overlaps == overlaps.max())),
            negatives=list(itertools.compress(readable, overlaps < overlaps.max() / 2)),
        )

    measure = labels.Coverage(example.answers, len(readable))
    coverage = {index: measure.of(example.passages[index]) for index in readable}
    highest = max(coverage.values())
    if highest < _MIN_COVERAGE:
        return Support([], [])
    question_terms = set(terms(example.question))
    best = max(
        (index for index in readable if coverage[index] == highest),
        key=lambda index: len(question_terms.intersection(terms(example.passages[index]))),
    )
    counts["supporting passage inferred from the answer"] += 1
    negatives = [index for index in readable if coverage[index] < _DOUBTFUL_COVERAGE * highest]
    return Support([best], negatives)


class AnswerLabeller:
    """Finds one example's answer in its supporting passages, within one budget of work for all."""

    def __init__(self, example: Example) -> None:
        self._answers = example.answers or ()
        self._passage_count = max(len(_marked_passages(example)), 1)
        self._gold_spans: dict[int, list[GoldSpan]] = collections.defaultdict(list)
        for span in example.gold_spans:
            self._gold_spans[span.passage].append(span)

    def gold_words(self, index: int, words: Words) -> tuple[Bool[np.ndarray, " words"], float]:
        """The words of passage `index` that make the answer, and the share of it that they cover.

        Spans that the data gives are used as they are.
        """
        if index not in self._gold_spans:
            return labels.label_words(words, self._answers, self._passage_count)
        _, starts, ends = np.array(self._gold_spans[index]).T
        first_words = words.ends.searchsorted(starts, side="right")
        stop_words = words.starts.searchsorted(ends, side="left")
        opened = np.bincount(first_words, minlength=len(words) + 1)
        closed = np.bincount(stop_words, minlength=len(words) + 1)
        return (opened - closed).cumsum()[:-1] > 0, 1.0

    def best_span(self, words: Words) -> tuple[int, int] | None:
        """The `(first, stop)` words of a supporting passage with the highest ROUGE-L, if any."""
        return labels.best_rouge_span(words, self._answers, self._passage_count)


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
) -> Iterator[tuple[Example, list[int]]]:
    """Yields the usable examples, with `selected` filled in, and any unanswerable ones made.

    Each comes with the indices of the passages to train on.
    """
    sampler = NegativeSampler(examples if sampling.unanswerable_passages else ())
    for example in examples:
        # Seeded by the question alone, so that runs with other seeds share the prepared store.
        rng = random.Random(question_hash(example))
        positives, negatives = support(example, counts, sampling.keeps_unmarked_yes_no)
        if example.answers and not positives:
            counts["dropped: no passage supports the answer"] += 1
            continue

        max_negatives = sampling.negatives if positives else sampling.unanswerable_passages
        kept = sorted(rng.sample(negatives, min(len(negatives), max_negatives)))
        passages = example.passages
        if not kept and rng.random() < sampling.borrow_share and max_negatives:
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

        can_remove_support = positives and sampling.unanswerable_passages
        if can_remove_support and rng.random() < sampling.unanswerable_share:
            unused = sorted(set(negatives) - set(kept))[: sampling.unanswerable_passages]
            unanswerable = _without_support(labelled, unused, sampler, rng)
            if unanswerable:
                counts["unanswerable questions made"] += 1
                yield unanswerable, list(range(len(unanswerable.passages)))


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
    return (text for text in texts if coverage.of(text) < _DOUBTFUL_COVERAGE)


def _marked_passages(example: Example) -> set[int]:
    selected = {index for index, is_selected in enumerate(example.selected or ()) if is_selected}
    return selected | {span.passage for span in example.gold_spans}
