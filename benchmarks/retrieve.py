"""Replaces each question's passages with BM25's best from the whole file, none of them marked.

    python benchmarks/retrieve.py DATA OUT.jsonl [--passages 5] [--questions N]

The corpus is every distinct passage of DATA. `--questions` keeps an evenly spaced sample.
"""

import argparse
import json

import bm25s
import numpy as np

from msmrc_jax import read_examples


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("data")
    flags.add_argument("out")
    flags.add_argument("--passages", type=int, default=5)
    flags.add_argument("--questions", type=int)
    args = flags.parse_args()
    examples = list(read_examples(args.data))
    corpus = list(dict.fromkeys(text for example in examples for text in example.passages))
    count = min(args.questions or len(examples), len(examples))
    examples = [examples[i * len(examples) // count] for i in range(count)]

    retriever = bm25s.BM25()
    retriever.index(bm25s.tokenize(corpus, show_progress=False), show_progress=False)
    questions = bm25s.tokenize([example.question for example in examples], show_progress=False)
    hits, _ = retriever.retrieve(questions, k=args.passages, show_progress=False)
    is_original = []  # For each question and hit: whether the passage was one of its own.
    with open(args.out, "x", encoding="utf-8") as file:
        for example, indices in zip(examples, hits.tolist(), strict=True):
            is_original.append([corpus[index] in example.passages for index in indices])
            record = {
                "id": example.id,
                "question": example.question,
                "passages": [{"text": corpus[index], "id": index} for index in indices],
                "answers": example.answers,
            }
            print(json.dumps(record), file=file)
    first = np.mean(is_original, axis=0)[0]
    anywhere = np.any(is_original, axis=1).mean()
    print(
        f"{count} questions; their own passage is first for {first:.1%}, found for {anywhere:.1%}"
    )


if __name__ == "__main__":
    main()
