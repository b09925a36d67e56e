"""A span reader's own ranking beside a cross-encoder's, and its abstention on swapped passages.

    python benchmarks/ranking.py MODEL DATA

DATA needs several passages for each question, with `selected` flags.
"""

import argparse
import dataclasses

import numpy as np
from jaxtyping import Float

from msmrc_jax import Answer, Example, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices.cpu import keep_freed_memory
from msmrc_jax.evaluation.confidence import abstention_figures
from msmrc_jax.evaluation.intervals import mean_interval
from msmrc_jax.inference.reader import open_pipeline
from msmrc_jax.tasks.scores import Scores


def ranks(batch: list[Scores]) -> Float[np.ndarray, " questions"]:
    """Where each question's best selected passage stands in the ranking, from 1."""
    found = []
    for scores in batch:
        order = sorted(scores.relevance, key=scores.relevance.__getitem__, reverse=True)
        selected = scores.example.selected or ()
        found.append(1 + [selected[index] for index in order].index(True))
    return np.array(found, float)


def percent(values: Float[np.ndarray, " questions"]) -> str:
    mean, low, high = mean_interval(100 * values)
    return f"{mean:.1f} ({low:.1f} to {high:.1f})"


def print_ranking(our_ranks: np.ndarray, their_ranks: np.ndarray) -> None:
    print(f"{len(our_ranks)} answerable questions with a selected passage")
    measures = {"MRR": lambda ranks: 1 / ranks, "Top 1": lambda ranks: 1.0 * (ranks == 1)}
    for name, measure in measures.items():
        ours = measure(our_ranks)
        theirs = measure(their_ranks)
        sides = f"ours {percent(ours)}, cross-encoder {percent(theirs)}"
        print(f"{name}: {sides}, paired {percent(ours - theirs)}")


def with_swapped_passages(examples: list[Example]) -> list[Example]:
    """Each question with the passages of one far from it, so that it has no answer."""
    middle = len(examples) // 2
    others = examples[middle:] + examples[:middle]
    return [
        dataclasses.replace(other, question=example.question, answers=())
        for example, other in zip(examples, others, strict=True)
    ]


def print_abstention(originals: list[Answer], swapped: list[Answer]) -> None:
    answers = originals + swapped
    answered = np.array([answer.text is not None for answer in answers])
    answerable = np.arange(len(answers)) < len(originals)
    f1 = 200 * answered[answerable].sum() / (answered.sum() + answerable.sum())
    print(f"Originals answered: {percent(answered[answerable])}")
    print(f"Swapped refused: {percent(~answered[~answerable])}")
    print(f"Answerability F1: {f1:.1f}")
    print(abstention_figures([answer.score for answer in answers], answerable.tolist()))


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    flags.add_argument("data")
    flags.add_argument("--cross-encoder", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    args = flags.parse_args()
    keep_freed_memory()
    examples = [e for e in read_examples(args.data) if e.answers and any(e.selected or ())]
    model = open_model(args.model)
    pipeline = open_pipeline(model, {})
    params = pipeline.place(model.params)
    scores = pipeline.scores(params, examples)
    with_cross_encoder = open_pipeline(model, {"ranker": args.cross_encoder})
    print_ranking(ranks(scores), ranks(with_cross_encoder.scores(params, examples)))

    swapped = pipeline.answer_stream(params, with_swapped_passages(examples), abstain=True)
    print_abstention(pipeline.answers(scores, abstain=True), list(swapped))


if __name__ == "__main__":
    main()
