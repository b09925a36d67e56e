"""The multi-span paper's Table 3 on one file: every composer, from one pass of each model.

    python benchmarks/composers.py DATA --multispan MODEL [--onespan MODEL] [--paper MODEL]

`--paper` is a run with the paper's loss. `--parser DIR` adds syntactic spans. Each row is also
split by whether the reference is one span of its passage.
"""

import argparse
from collections.abc import Iterator
from typing import Any

from msmrc_jax import Example, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.cli import process
from msmrc_jax.evaluation.inspection import label
from msmrc_jax.evaluation.intervals import bootstrap
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.inference.reader import open_pipeline

Rows = dict[str, dict[str, Any]]

BIGRAMS = {"composer": "ngram", "n_max": 2, "threshold": 0.5}
COMPOSERS: Rows = {
    "Word threshold (0.5)": BIGRAMS | {"n_max": 1},
    "N-grams (2, 0.5)": BIGRAMS,
    "N-grams (4, 0.5)": BIGRAMS | {"n_max": 4},
    "Syntactic (1.0, 0.5)": BIGRAMS | {"composer": "syntactic", "alpha": 1.0},
    "Expected overlap": {"composer": "expected_overlap"},
}


def decoded(name: str, examples: list[Example], rows: Rows) -> Iterator[tuple[str, list[Any]]]:
    model = open_model(name)
    pipeline = open_pipeline(model, {})
    batch = pipeline.all_scores(pipeline.place(model.params), examples)
    for title, overrides in rows.items():
        yield title, [answer.text for answer in pipeline.answers(batch, False, **overrides)]


def cell(texts: list[Any], examples: list[Example], rows: list[int], metric: str) -> str:
    measured = measure([texts[i] for i in rows], [examples[i].answers or () for i in rows])
    low, high = bootstrap(measured)[metric]
    return f"{measured.summary()[metric]:.1f} ({low:.1f} to {high:.1f})"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("data")
    flags.add_argument("--multispan", required=True)
    for name in ("--onespan", "--paper", "--parser"):
        flags.add_argument(name)
    args = flags.parse_args()
    process.keep_freed_memory()
    examples = [example for example in read_examples(args.data) if example.answers]
    gold = list(map(label, examples))
    composers = {
        title: settings | {"parser": args.parser or ""}
        for title, settings in COMPOSERS.items()
        if args.parser or settings["composer"] != "syntactic"
    }
    answers: dict[str, list[Any]] = {}
    for model, rows in [
        (args.onespan, {"One-span": {}}),
        (args.paper, {"The paper's recipe": BIGRAMS}),
        (args.multispan, composers),
    ]:
        answers |= decoded(model, examples, rows) if model else ()
    answers["Gold labels, best single span"] = [found.one_span for found in gold]
    answers["Gold labels, multi-span"] = [found.multi_span for found in gold]

    everything = list(range(len(examples)))
    single = [i for i in everything if gold[i].kind == "one_span"]
    other = [i for i in everything if gold[i].kind != "one_span"]
    columns = [
        (everything, "rouge_l"),
        (everything, "bleu_1"),
        (single, "rouge_l"),
        (other, "rouge_l"),
    ]
    print(
        f"| System | ROUGE-L | BLEU-1 | One-span answers ({len(single)}) | Others ({len(other)}) |"
    )
    print("|---" * 5 + "|")
    for title, texts in answers.items():
        print(
            "|", " | ".join([title, *(cell(texts, examples, *column) for column in columns)]), "|"
        )


if __name__ == "__main__":
    main()
