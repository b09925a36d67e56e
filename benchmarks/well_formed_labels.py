"""The ROUGE-L of the gold labels on whole-sentence answers, with and without the question's words.

    python benchmarks/well_formed_labels.py DATA

DATA has one passage for each question. The figures are the most that each reader could score.
"""

import argparse
import itertools

from msmrc_jax import Example, read_examples
from msmrc_jax.evaluation.intervals import mean_interval
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import with_references
from msmrc_jax.text.labels import label_words
from msmrc_jax.text.tiling import tile
from msmrc_jax.text.words import split_words, word_keys


def in_passage_order(example: Example) -> str:
    words = split_words(example.passages[0])
    marked, _ = label_words(words, example.answers or ())
    return " ".join(itertools.compress(words.keys, marked))


def in_any_order(example: Example, texts: list[str], max_spans: int) -> str:
    assert example.answers
    sources = [word_keys(text) for text in texts]
    tiles = tile(sources, word_keys(example.answers[0]), max_spans)
    return " ".join(" ".join(sources[source][first:stop]) for source, first, stop in tiles)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("data")
    flags.add_argument("--max-spans", type=int, default=9)
    args = flags.parse_args()
    labelled = (with_references(example, "well_formed") for example in read_examples(args.data))
    examples = [example for example in labelled if example and example.answers]
    labels = {
        "The passage, in its order": list(map(in_passage_order, examples)),
        "The passage, in any order": [
            in_any_order(example, [example.passages[0]], args.max_spans) for example in examples
        ],
        "The question too": [
            in_any_order(example, [example.question, example.passages[0]], args.max_spans)
            for example in examples
        ],
    }
    print(f"{len(examples)} questions")
    for name, texts in labels.items():
        rouge_l = measure(texts, [example.answers or () for example in examples]).rouge_l
        mean, low, high = mean_interval(100 * rouge_l)
        print(f"| {name} | {mean:.1f} ({low:.1f} to {high:.1f}) |")


if __name__ == "__main__":
    main()
