"""What a passage ten times as long costs to label and to answer.

    python benchmarks/long_passages.py MODEL DATA [--words 1000 10000 100000]

The texts are DATA's passages end to end, and one short phrase over and over. Lengths are
interleaved within each round, after the shorter ones have compiled.
"""

import argparse
import collections
import itertools
import time

import numpy as np

from msmrc_jax import Example, Reader, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.cli import process
from msmrc_jax.inference.reader import open_pipeline

PHRASE = "the well is near the gate and the well is dry"
# Its words occur all through both texts but never together, which is the aligner's slow case.
ANSWER = "the gate is the well and near is the dry one"


def example(words: list[str], count: int) -> Example:
    text = " ".join(itertools.islice(itertools.cycle(words), count))
    return Example("where is the well", [text], [ANSWER], selected=[True])


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    flags.add_argument("data")
    flags.add_argument("--words", type=int, nargs="+", default=[1000, 10_000, 100_000])
    flags.add_argument("--rounds", type=int, default=3)
    flags.add_argument("--only", choices=("label", "answer"))
    args = flags.parse_args()
    process.keep_freed_memory()
    model = open_model(args.model)
    reader, task = Reader(model, {}), open_pipeline(model, {}).task
    natural = " ".join(text for example in read_examples(args.data) for text in example.passages)
    works = {
        "label": lambda e: task.featurizer.label(
            task.featurizer.features(e, [0]), collections.Counter()
        ),
        "answer": lambda e: reader.answer_batch([e], abstain=False),
    }
    works = {name: work for name, work in works.items() if args.only in (None, name)}
    texts = {"natural": natural.split(), "repetitive": PHRASE.split()}
    for (name, work), (kind, words) in itertools.product(works.items(), texts.items()):
        seconds = np.zeros((args.rounds, len(args.words)))
        for count in args.words[:-1]:
            work(example(words, count))
        for turn, index in np.ndindex(seconds.shape):
            question, start = example(words, args.words[index]), time.process_time()
            work(question)
            seconds[turn, index] = time.process_time() - start
        ratios = np.median(seconds[:, 1:] / seconds[:, :-1], axis=0).round(1).tolist()
        longest = np.median(seconds[:, -1])
        print(f"{name}, {kind}: each length over the last {ratios}; longest {longest:.1f} CPU s")


if __name__ == "__main__":
    main()
