"""Decoding speed with n-grams, with selective parsing, and with every sentence parsed.

    python benchmarks/parsing.py MODEL DATA --parser DIR

The model scores each question's best passage once. Rounds are interleaved, and each starts from an
empty cache. Loading the parser and splitting words are not timed.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax import read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices.cpu import keep_freed_memory
from msmrc_jax.inference.reader import open_pipeline
from msmrc_jax.tasks.spans.composers.ngram import compose_ngrams
from msmrc_jax.tasks.spans.composers.syntactic import compose_constituents, sentences_to_parse
from msmrc_jax.text.parsing import Parser
from msmrc_jax.text.words import Words, split_words

ALPHA = 1.0
THRESHOLD = 0.5
N_MAX = 2

# For each passage, which of its words are chosen.
Masks = list[Bool[np.ndarray, " words"]]


class Passage(NamedTuple):
    words: Words
    scores: Float[np.ndarray, " words"]


def scored_passages(name: str, data: str, limit: int | None) -> tuple[list[Passage], float]:
    """Each question's best passage with its word scores, and the warm questions a second."""
    model = open_model(name)
    examples = list(itertools.islice(read_examples(data), limit))
    pipeline = open_pipeline(model, {})
    params = pipeline.place(model.params)
    pipeline.warm_up(params)
    pipeline.scores(params, examples[:8])
    start = time.perf_counter()
    batch = pipeline.scores(params, examples)
    rate = len(examples) / (time.perf_counter() - start)
    best = [scores.passages[scores.ranking()[0]] for scores in batch if scores.passages]
    return [Passage(passage.words, passage.word_scores) for passage in best], rate


def ngrams(passages: list[Passage]) -> Masks:
    return [compose_ngrams(scores, words.sentences, N_MAX, THRESHOLD) for words, scores in passages]


def selective(passages: list[Passage], parser: Parser) -> Masks:
    requests = [
        (words, sentences_to_parse(scores, words.sentences, ALPHA, THRESHOLD))
        for words, scores in passages
    ]
    parsed = parser.constituents(requests)
    return [
        compose_constituents(scores, words.sentences, trees, ALPHA, THRESHOLD, N_MAX)
        for (words, scores), trees in zip(passages, parsed, strict=True)
    ]


def exhaustive(passages: list[Passage], parser: Parser) -> Masks:
    """Scores every constituent of every sentence, sharing none of the selective shortcuts."""
    requests = [(words, np.unique(words.sentences).tolist()) for words, _ in passages]
    masks = []
    for (words, scores), trees in zip(passages, parser.constituents(requests), strict=True):
        mask = np.zeros(len(words), bool)
        for number, constituents in trees.items():
            sentence = np.flatnonzero(words.sentences == number)
            if constituents is None:  # Too long to parse.
                numbers = words.sentences[sentence]
                mask[sentence] = compose_ngrams(scores[sentence], numbers, N_MAX, THRESHOLD)
                continue
            for first, stop in constituents:
                span = sentence[first:stop]
                if len(span) <= max(1, ALPHA * len(sentence)):
                    mask[span] |= scores[span].prod() > THRESHOLD ** len(span)
        masks.append(mask)
    return masks


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):,.2f} ({min(values):,.2f} to {max(values):,.2f})"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    flags.add_argument("data")
    flags.add_argument("--parser", default="", help="a Stanza folder; by default the official one")
    flags.add_argument("--limit", type=int, help="use only this many passages")
    flags.add_argument("--rounds", type=int, default=3)
    args = flags.parse_args()
    keep_freed_memory()
    passages, model_rate = scored_passages(args.model, args.data, args.limit)

    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache")
        parser = Parser(args.parser, cache)
        parser.constituents([(split_words("This sentence loads the parser."), [0])])
        decoders: dict[str, Callable[[], Masks]] = {
            "n-grams": lambda: ngrams(passages),
            "selective": lambda: selective(passages, parser),
            "parse everything": lambda: exhaustive(passages, parser),
        }
        rates: dict[str, list[float]] = {name: [] for name in decoders}
        answers = {}
        for _, (name, decode) in itertools.product(range(args.rounds), decoders.items()):
            shutil.rmtree(cache, ignore_errors=True)
            start = time.perf_counter()
            answers[name] = decode()
            rates[name].append(len(passages) / (time.perf_counter() - start))

    print(f"Passages a second, median and range of {args.rounds} rounds")
    for name, values in rates.items():
        print(f"  {name:<18}{spread(values)}")
    for name in ("n-grams", "selective"):
        seconds = 1 / model_rate + 1 / statistics.median(rates[name])
        print(f"  {name}, with the model's pass: {1 / seconds:.1f}")
    ratios = np.divide(rates["selective"], rates["parse everything"]).tolist()
    print(f"Selective over parse everything: {spread(ratios)} times")
    same = sum(map(np.array_equal, answers["selective"], answers["parse everything"]))
    print(f"Identical answers: {same} of {len(passages)}")


if __name__ == "__main__":
    main()
