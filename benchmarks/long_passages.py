"""What a passage ten times as long costs to label and to answer.

    python benchmarks/long_passages.py MODEL DATA [--words 1000 10000 100000]

The texts are DATA's passages end to end, and one short phrase over and over. Lengths are
interleaved within each round, after the shorter ones have compiled.
"""

import argparse
import collections
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from msmrc_jax import Example, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices.cpu import keep_freed_memory
from msmrc_jax.inference.reader import open_pipeline

PHRASE = "the well is near the gate and the well is dry"
# Its words occur all through both texts but never together, which is the aligner's slow case.
ANSWER = "the gate is the well and near is the dry one"


def example_of(words: list[str], count: int) -> Example:
    """A question whose passage is `words`, repeated or cut to `count` of them."""
    text = " ".join(itertools.islice(itertools.cycle(words), count))
    return Example("where is the well", [text], [ANSWER], selected=[True])


def cpu_seconds(work: Callable[[Example], Any], examples: list[Example], rounds: int) -> np.ndarray:
    """The time for each round and example."""
    for example in examples[:-1]:
        work(example)
    seconds = np.zeros((rounds, len(examples)))
    for round_number, index in np.ndindex(seconds.shape):
        start = time.process_time()
        work(examples[index])
        seconds[round_number, index] = time.process_time() - start
    return seconds


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    flags.add_argument("data")
    flags.add_argument("--words", type=int, nargs="+", default=[1000, 10_000, 100_000])
    flags.add_argument("--rounds", type=int, default=3)
    flags.add_argument("--only", choices=("label", "answer"))
    args = flags.parse_args()
    keep_freed_memory()
    model = open_model(args.model)
    pipeline = open_pipeline(model, {})
    params = pipeline.place(model.params)
    featurizer = pipeline.task.featurizer

    def label(example: Example) -> None:
        featurizer.label(featurizer.features(example, [0]), collections.Counter())

    def answer(example: Example) -> None:
        list(pipeline.answer_stream(params, [example], abstain=False))

    natural = " ".join(text for example in read_examples(args.data) for text in example.passages)
    texts = {"natural": natural.split(), "repetitive": PHRASE.split()}
    for name, work in {"label": label, "answer": answer}.items():
        if args.only not in (None, name):
            continue
        for kind, words in texts.items():
            examples = [example_of(words, count) for count in args.words]
            seconds = cpu_seconds(work, examples, args.rounds)
            ratios = np.median(seconds[:, 1:] / seconds[:, :-1], axis=0).round(1).tolist()
            longest = f"longest {np.median(seconds[:, -1]):.1f} CPU s"
            print(f"{name}, {kind}: each length over the last {ratios}; {longest}")


if __name__ == "__main__":
    main()
