"""The multi-span paper's Table 3 on one file: every composer, from one pass of each model.

    python benchmarks/composers.py DATA --multispan MODEL [--onespan MODEL] [--paper MODEL]

`--paper` is a run with the paper's loss. `--parser DIR` adds syntactic spans. Each row is also
split by whether the reference is one span of its passage.
"""

import argparse
from typing import Any

from msmrc_jax import Example, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices.cpu import keep_freed_memory
from msmrc_jax.evaluation.inspection import label
from msmrc_jax.evaluation.intervals import bootstrap
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.inference.reader import open_pipeline

# The `decode` settings of each system, by its title.
Systems = dict[str, dict[str, Any]]
Texts = list[str | None]

BIGRAMS = {"composer": "ngram", "n_max": 2, "threshold": 0.5}


def multispan_systems(parser: str | None) -> Systems:
    systems: Systems = {
        "Word threshold (0.5)": BIGRAMS | {"n_max": 1},
        "N-grams (2, 0.5)": BIGRAMS,
        "N-grams (4, 0.5)": BIGRAMS | {"n_max": 4},
    }
    if parser:
        syntactic = {"composer": "syntactic", "alpha": 1.0, "parser": parser}
        systems["Syntactic (1.0, 0.5)"] = BIGRAMS | syntactic
    return systems | {"Expected overlap": {"composer": "expected_overlap"}}


def answer_texts(name: str, examples: list[Example], systems: Systems) -> dict[str, Texts]:
    """Runs the model once, and composes its scores as each system does."""
    model = open_model(name)
    pipeline = open_pipeline(model, {})
    scores = pipeline.scores(pipeline.place(model.params), examples)
    return {
        title: [answer.text for answer in pipeline.answers(scores, abstain=False, **settings)]
        for title, settings in systems.items()
    }


def cell(texts: Texts, examples: list[Example], indices: list[int], metric: str) -> str:
    """The metric on some of the examples, with its interval."""
    if not indices:
        return ""
    references = [examples[index].answers or () for index in indices]
    measured = measure([texts[index] for index in indices], references)
    low, high = bootstrap(measured)[metric]
    return f"{measured.summary()[metric]:.1f} ({low:.1f} to {high:.1f})"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("data")
    flags.add_argument("--multispan", required=True)
    for name in ("--onespan", "--paper", "--parser"):
        flags.add_argument(name)
    args = flags.parse_args()
    keep_freed_memory()
    examples = [example for example in read_examples(args.data) if example.answers]

    texts: dict[str, Texts] = {}
    if args.onespan:
        texts |= answer_texts(args.onespan, examples, {"One-span": {}})
    if args.paper:
        texts |= answer_texts(args.paper, examples, {"The paper's recipe": BIGRAMS})
    texts |= answer_texts(args.multispan, examples, multispan_systems(args.parser))
    gold = list(map(label, examples))
    texts["Gold labels, best single span"] = [labelled.one_span for labelled in gold]
    texts["Gold labels, multi-span"] = [labelled.multi_span for labelled in gold]

    everything = list(range(len(examples)))
    one_span = [index for index in everything if gold[index].kind == "one_span"]
    others = [index for index in everything if gold[index].kind != "one_span"]
    columns = {
        "ROUGE-L": (everything, "rouge_l"),
        "BLEU-1": (everything, "bleu_1"),
        f"One-span answers ({len(one_span)})": (one_span, "rouge_l"),
        f"Others ({len(others)})": (others, "rouge_l"),
    }
    print(f"| System | {' | '.join(columns)} |")
    print("|---" * (1 + len(columns)) + "|")
    for title, own_texts in texts.items():
        cells = [cell(own_texts, examples, *column) for column in columns.values()]
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
