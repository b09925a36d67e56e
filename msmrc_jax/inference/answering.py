"""From a chunk of examples to their answers. It imports no JAX, so that a worker can run it."""

import dataclasses
import heapq
import itertools
import math
from collections.abc import Mapping, Sequence

import regex

from msmrc_jax.answer import Answer
from msmrc_jax.config.answering import Decoding, GeneratorDecoding, SpanDecoding
from msmrc_jax.example import Example
from msmrc_jax.inference.decide import Policy, decide
from msmrc_jax.inference.engine import Engine
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Featurizer
from msmrc_jax.tasks.scores import Scores, ranking_alike

# Anything but spaces, control and format characters, marks with no letter to sit on, invisible
# fillers, the blank Braille cell, and the placeholders of a lost object or character.
_READABLE = regex.compile(r"[^\p{Z}\p{C}\p{M}\p{Default_Ignorable_Code_Point}\u2800\ufffc\ufffd]")

# The indices of the passages of a question that a model is to read.
Order = list[int]


@dataclasses.dataclass(frozen=True)
class Network:
    """A reader or a ranker: text goes in, and scores come out."""

    featurizer: Featurizer
    engine: Engine
    composer: Composer

    def score(self, examples: Sequence[Example], orders: Sequence[Order]) -> list[Scores]:
        features = list(map(self.featurizer.features, examples, orders))
        outputs = self.engine.run([question.rows for question in features])
        return [
            self.composer.scores(question, rows)
            if rows
            else Scores(question.example, warnings=question.warnings)
            for question, rows in zip(features, outputs, strict=True)
        ]


# By role: "reader", and "ranker" and "shortlist_ranker" if the decoding names them.
Networks = Mapping[str, Network]


def answer(networks: Networks, examples: Sequence[Example], policy: Policy) -> list[Answer]:
    """Scores the examples, and then gives each its answer or a refusal."""
    scores = score(networks, examples, policy)
    return decide(scores, networks["reader"].composer, policy)


def score(networks: Networks, examples: Sequence[Example], policy: Policy) -> list[Scores]:
    """Ranks each example's passages, and has the reader read the best."""
    decoding = policy.decoding
    reader = networks["reader"]
    orders = [_readable_passages(example) for example in examples]

    if shortlister := networks.get("shortlist_ranker"):
        size = max(decoding.shortlist, _passages_to_answer_from(decoding))
        orders = _shortlists(shortlister, examples, orders, size)

    rankings: list[dict[int, float]] = [{} for _ in examples]
    if ranker := networks.get("ranker"):
        rankings = [scores.relevance for scores in ranker.score(examples, orders)]
        orders = list(map(_best_first, orders, rankings))

    orders = [
        _first_with_tokens(reader, example, order, _passages_to_read(decoding, relevance))
        for example, order, relevance in zip(examples, orders, rankings, strict=True)
    ]
    batch = reader.score(examples, orders)
    for scores, relevance in zip(batch, rankings, strict=True):
        scores.relevance = relevance or scores.relevance
        scores.has_null_answer = policy.null_answer
        scores.wants_long = (scores.example.style or decoding.style) == "long"
    return batch


def characters_of(example: Example) -> int:
    """A measure of the work that it takes. The question is repeated before each passage."""
    return sum(map(len, example.passages)) + len(example.passages) * len(example.question)


def _readable_passages(example: Example) -> Order:
    """Leaves out blank passages, and copies, which would crowd out the others."""
    first_of = {text: index for index, text in reversed(list(enumerate(example.passages)))}
    return sorted(index for text, index in first_of.items() if _READABLE.search(text))


def _shortlists(
    ranker: Network, examples: Sequence[Example], orders: Sequence[Order], size: int
) -> list[Order]:
    """Each example's best `size` passages, in their given order."""
    to_rank = [order if len(order) > size else [] for order in orders]
    return [
        sorted(heapq.nlargest(size, ranked.relevance, key=ranked.relevance.__getitem__)) or order
        for ranked, order in zip(ranker.score(examples, to_rank), orders, strict=True)
    ]


def _best_first(order: Order, relevance: Mapping[int, float]) -> Order:
    return sorted(order, key=lambda index: -relevance.get(index, -math.inf))


def _first_with_tokens(reader: Network, example: Example, order: Order, limit: int) -> Order:
    """A passage that the reader's tokenizer turns into nothing must not take a place."""
    if not limit:
        return order
    encode = reader.featurizer.tokenizer.encode
    with_tokens = (index for index in order if len(encode(example.passages[index]).ids))
    return list(itertools.islice(with_tokens, limit))


def _passages_to_read(decoding: Decoding, relevance: Mapping[int, float]) -> int:
    """How many of a question's passages the reader reads, best first. 0 is all."""
    if isinstance(decoding, GeneratorDecoding):
        return decoding.read_passages
    if decoding.ranker == "order":
        return decoding.answer_passages
    if decoding.ranker == "model":
        return 0
    return max(_passages_to_answer_from(decoding), len(ranking_alike(relevance)))


def _passages_to_answer_from(decoding: Decoding) -> int:
    """A span reader's alternatives come from other passages, and a generator's from other beams."""
    if isinstance(decoding, SpanDecoding):
        return max(decoding.answer_passages, decoding.top_k)
    return 1
