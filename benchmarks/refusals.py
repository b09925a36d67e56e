"""How often a model refuses, at its default settings, the questions that it should and should not.

    python benchmarks/refusals.py MODEL FILE [FILE ...]

Balanced accuracy is the mean of two shares: answerable questions answered, and unanswerable ones
refused. Each file needs questions of both kinds.
"""

import argparse

import numpy as np

from msmrc_jax import Reader, read_examples


def cells_of(reader: Reader, file: str) -> list[str]:
    examples = list(read_examples(file))
    is_refused = np.array([answer.text is None for answer in reader.answer_batch(examples)])
    has_answer = np.array([bool(example.answers) for example in examples])
    wrongly, rightly = is_refused[has_answer], is_refused[~has_answer]
    balanced_accuracy = (1 - wrongly.mean() + rightly.mean()) / 2
    return [
        f"{wrongly.sum()} of {len(wrongly)}",
        f"{rightly.sum()} of {len(rightly)}",
        f"{100 * balanced_accuracy:.1f}",
    ]


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    flags.add_argument("files", nargs="+")
    args = flags.parse_args()
    reader = Reader.load(args.model)
    print("| Data | Answerable, refused | Unanswerable, refused | Balanced accuracy |")
    for file in args.files:
        print("|", " | ".join([file, *cells_of(reader, file)]), "|", flush=True)


if __name__ == "__main__":
    main()
