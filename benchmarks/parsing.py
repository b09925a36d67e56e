"""Decoding speed with n-grams, with selective parsing, and with every sentence parsed.

    python benchmarks/parsing.py --parser DIR --scores FILE.jsonl

Each line of the file is {"passage": text, "scores": [one for each word]}. Rounds are interleaved,
and each starts from an empty cache. Loading the parser and splitting words are not timed.
"""

import argparse
import itertools
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.spans.compose import compose_constituents, compose_ngrams, sentences_to_parse
from msmrc_jax.spans.parsing import Parser
from msmrc_jax.spans.words import Words, split_words

ALPHA, THRESHOLD, N_MAX = 1.0, 0.5, 2

Passage = tuple[Words, Float[np.ndarray, "words"]]
Masks = list[Bool[np.ndarray, "words"]]


def read_passages(path: Path, limit: int | None) -> list[Passage]:
    with path.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in itertools.islice(file, limit)]
    passages = [(split_words(row["passage"]), np.array(row["scores"])) for row in rows]
    for line, (words, scores) in enumerate(passages, 1):
        if len(words) != len(scores):
            raise SystemExit(f"{path}, line {line}: {len(words)} words but {len(scores)} scores")
    return passages


def ngrams(passages: list[Passage]) -> Masks:
    return [compose_ngrams(scores, words.sentences, N_MAX, THRESHOLD) for words, scores in passages]


def selective(passages: list[Passage], parser: Parser) -> Masks:
    needed = [sentences_to_parse(s, words.sentences, ALPHA, THRESHOLD) for words, s in passages]
    parsed = parser.constituents([(p[0], n) for p, n in zip(passages, needed, strict=True)])
    return [
        compose_constituents(scores, words.sentences, trees, ALPHA, THRESHOLD, N_MAX)
        for (words, scores), trees in zip(passages, parsed, strict=True)
    ]


def exhaustive(passages: list[Passage], parser: Parser) -> Masks:
    """Scores every constituent of every sentence, sharing none of the selective shortcuts."""
    parsed = parser.constituents([(w, np.unique(w.sentences).tolist()) for w, _ in passages])
    masks = []
    for (words, scores), trees in zip(passages, parsed, strict=True):
        mask = np.zeros(len(words), bool)
        for index, ranges in trees.items():
            own = np.flatnonzero(words.sentences == index)
            if ranges is None:
                mask[own] = compose_ngrams(scores[own], words.sentences[own], N_MAX, THRESHOLD)
            for first, stop in ranges or []:
                span = own[first:stop]
                if len(span) <= max(1, ALPHA * len(own)):
                    mask[span] |= scores[span].prod() > THRESHOLD ** len(span)
        masks.append(mask)
    return masks


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):,.2f} ({min(values):,.2f} to {max(values):,.2f})"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("--parser", default="", help="a Stanza folder; by default the official one")
    flags.add_argument("--scores", type=Path, required=True)
    flags.add_argument("--limit", type=int, help="use only this many passages")
    flags.add_argument("--rounds", type=int, default=3)
    args = flags.parse_args()
    passages = read_passages(args.scores, args.limit)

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
    ratios = np.divide(rates["selective"], rates["parse everything"]).tolist()
    print(f"Selective over parse everything: {spread(ratios)} times")
    same = sum(map(np.array_equal, answers["selective"], answers["parse everything"]))
    print(f"Identical answers: {same} of {len(passages)}")


if __name__ == "__main__":
    main()
