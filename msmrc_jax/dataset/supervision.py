"""Which passages teach what: supporting passages, negatives, and made unanswerable questions."""

import collections
import dataclasses
import functools
import hashlib
import math
import random
import re
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int
from rapidfuzz.distance import LCSseq

from msmrc_jax.example import Example
from msmrc_jax.text import labels
from msmrc_jax.text.words import Words

# A passage with less of the answer than this is not taken for its support.
_MIN_COVERAGE = 0.3
# A passage with this much of the answer is too doubtful to be made a negative.
_DOUBTFUL_COVERAGE = 0.8
# Runs of letters and digits, except that each Chinese or Japanese character is one term.
_TERM = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_ASCII_GAPS = bytes(byte if _TERM.match(chr(byte)) else 32 for byte in range(256))


def question_hash(example: Example) -> int:
    text = " ".join(example.question.casefold().split())
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def yes_or_no(answers: Sequence[str]) -> str | None:
    """ "yes" or "no" if that word is all of the first reference."""
    said = terms(answers[0]) if answers else []
    return said[0] if said in (["yes"], ["no"]) else None


def support(example: Example, counts: collections.Counter[str]) -> tuple[list[int], list[int]]:
    """The passages that hold the answer, and those that don't. Doubtful ones are in neither."""
    readable = [i for i, text in enumerate(example.passages) if text.strip()]
    if not example.answers:
        return [], readable
    marked = {span.passage for span in example.gold_spans}
    marked |= {i for i, selected in enumerate(example.selected or ()) if selected}
    if marked & set(readable):
        return [i for i in readable if i in marked], [i for i in readable if i not in marked]
    if len(readable) <= 1:
        return readable, []
    coverage = {i: _coverage(example.passages[i], example.answers) for i in readable}
    asked = set(terms(example.question))
    best = max(readable, key=lambda i: (coverage[i], len(asked & {*terms(example.passages[i])})))
    if coverage[best] < _MIN_COVERAGE or yes_or_no(example.answers):
        return [], []
    counts["supporting passage inferred from the answer"] += 1
    return [best], [i for i in readable if coverage[i] < _DOUBTFUL_COVERAGE * coverage[best]]


def gold_words(example: Example, index: int, words: Words) -> tuple[Bool[np.ndarray, " w"], float]:
    """The words of passage `index` that make the answer, and the share of it that they cover."""
    spans = [span for span in example.gold_spans if span.passage == index]
    if not spans:
        return labels.label_words(words, example.answers or ())
    marks = [(words.starts < span.end) & (words.ends > span.start) for span in spans]
    return np.any(marks, axis=0), 1.0


class NegativeSampler:
    """Lends a question the passages of other questions that share the most rare words with it."""

    def __init__(self, examples: Sequence[Example]) -> None:
        texts = (text for example in examples for text in example.passages if text.strip())
        self._texts = list(dict.fromkeys(texts))

    @functools.cached_property
    def _holders(self) -> dict[str, Int[np.ndarray, " texts"]]:
        holders = collections.defaultdict(list)
        for index, text in enumerate(self._texts):
            for term in set(terms(text)):
                holders[term].append(index)
        return {term: np.array(indices) for term, indices in holders.items()}

    def sample(self, example: Example, rng: random.Random) -> str | None:
        overlap = np.zeros(len(self._texts))
        for term in sorted(set(terms(example.question)) & self._holders.keys()):
            overlap[self._holders[term]] += math.log(len(overlap) / len(self._holders[term]))
        count = len(example.passages) + 8
        near = (overlap >= np.sort(overlap)[-count:].min(initial=np.inf)).nonzero()[0]
        nearest = near[np.argsort(-overlap[near], kind="stable")[:count]].tolist()
        texts = [self._texts[i] for i in nearest if self._texts[i] not in example.passages]
        # The very nearest is the likeliest to answer the question after all.
        rng.shuffle(texts)
        answers = () if yes_or_no(example.answers or ()) else example.answers or ()
        return next((t for t in texts if _coverage(t, answers) < _DOUBTFUL_COVERAGE), None)


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How many negatives a question keeps, and what shares borrow one or lose their answer."""

    negatives: int = 0
    borrow_share: float = 0.0
    unanswerable_share: float = 0.0


def training_examples(
    examples: Sequence[Example], sampling: Sampling, counts: collections.Counter[str]
) -> Iterator[tuple[Example, list[int]]]:
    """Yields examples with `selected` filled in, each with the passages to train on."""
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
                kept, passages = [len(passages)], (*passages, borrowed)
                counts["negative passages borrowed"] += 1
        if not positives and not kept:
            counts["dropped: unanswerable, with nothing to learn from it"] += 1
            continue
        counts["negative passages"] += len(kept)
        selected = tuple(index in positives for index in range(len(passages)))
        lesson = example
        if selected != example.selected:
            lesson = dataclasses.replace(
                example, passages=passages, selected=selected, passage_ids=None
            )
        yield lesson, positives + kept
        if positives and sampling.negatives and rng.random() < sampling.unanswerable_share:
            unused = [index for index in negatives if index not in kept][: sampling.negatives]
            made = _without_support(lesson, unused, sampler, rng)
            if made:
                counts["unanswerable questions made"] += 1
                yield made, list(range(len(made.passages)))


def made_unanswerable(examples: Sequence[Example]) -> list[Example]:
    """The answerable examples, with their supporting passages removed or replaced."""
    sampler, counts = NegativeSampler(examples), collections.Counter[str]()
    made = []
    for example in examples:
        positives, negatives = support(example, counts)
        rng = random.Random(question_hash(example))
        if positives and (emptied := _without_support(example, negatives, sampler, rng)):
            made.append(emptied)
    return made


def _without_support(
    example: Example, negatives: list[int], sampler: NegativeSampler, rng: random.Random
) -> Example | None:
    answers = () if yes_or_no(example.answers or ()) else example.answers or ()
    texts = [example.passages[index] for index in negatives]
    # Unselected passages often answer the question too.
    texts = [text for text in texts if _coverage(text, answers) < _DOUBTFUL_COVERAGE]
    if not texts and (borrowed := sampler.sample(example, rng)):
        texts = [borrowed]
    if not texts:
        return None
    return Example(example.question, tuple(texts), answers=(), selected=(False,) * len(texts))


def _coverage(passage: str, answers: Sequence[str]) -> float:
    """The largest share of a reference's words that the passage holds in order."""
    held = terms(passage)
    references = [reference for answer in answers if (reference := terms(answer))]
    return max((LCSseq.similarity(held, ref) / len(ref) for ref in references), default=0.0)


def terms(text: str) -> list[str]:
    if text.isascii():  # Five times as fast.
        return text.encode().translate(_ASCII_GAPS).decode().lower().split()
    return _TERM.findall(text.casefold())
