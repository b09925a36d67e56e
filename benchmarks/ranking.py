"""A span reader's own ranking beside a cross-encoder's, and its abstention on swapped passages.

    python benchmarks/ranking.py MODEL DATA

DATA needs several passages for each question, with `selected` flags.
"""

import argparse
import dataclasses

import numpy as np
from jaxtyping import Float

from msmrc_jax import Example, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.cli import process
from msmrc_jax.evaluation.abstention import abstention_figures
from msmrc_jax.evaluation.intervals import mean_interval
from msmrc_jax.inference.pipeline import CrossEncoder
from msmrc_jax.inference.reader import open_pipeline


def ranks(examples: list[Example], logits: list[dict[int, float]]) -> Float[np.ndarray, " n"]:
    """Where each question's best selected passage stands, from 1."""
    orders = [sorted(own, key=own.__getitem__, reverse=True) for own in logits]
    flags = [
        [(e.selected or ())[i] for i in order] for e, order in zip(examples, orders, strict=True)
    ]
    return np.array([own.index(True) + 1.0 for own in flags])


def percent(values: Float[np.ndarray, " n"]) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*mean_interval(100 * values))


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    flags.add_argument("data")
    flags.add_argument("--cross-encoder", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    args = flags.parse_args()
    process.keep_freed_memory()
    examples = [e for e in read_examples(args.data) if e.answers and any(e.selected or ())]
    model = open_model(args.model)
    pipeline = open_pipeline(model, {})
    params = pipeline.place(model.params)
    batch = pipeline.all_scores(params, examples)

    ours = ranks(examples, [scores.relevance for scores in batch])
    theirs = ranks(examples, CrossEncoder(args.cross_encoder).relevance(examples))
    print(f"{len(examples)} answerable questions with a selected passage")
    for name, a, b in [("MRR", 1 / ours, 1 / theirs), ("Top 1", 1.0 * (ours == 1), theirs == 1)]:
        print(f"{name}: ours {percent(a)}, cross-encoder {percent(b)}, paired {percent(a - b)}")

    others = examples[len(examples) // 2 :] + examples[: len(examples) // 2]
    swapped = [
        dataclasses.replace(other, question=example.question, answers=())
        for example, other in zip(examples, others, strict=True)
    ]
    answers = pipeline.answers(batch + pipeline.all_scores(params, swapped), abstain=True)
    answered = np.array([answer.text is not None for answer in answers])
    truth = np.arange(len(answers)) < len(examples)
    print(f"Originals answered: {percent(answered[truth])}")
    print(f"Swapped refused: {percent(~answered[~truth])}")
    print(f"Answerability F1: {200 * answered[truth].sum() / (answered.sum() + truth.sum()):.1f}")
    print(abstention_figures([answer.score for answer in answers], truth.tolist()))


if __name__ == "__main__":
    main()
