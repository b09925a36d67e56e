"""Training, against transformers with dynamic padding and with length-grouped batches."""

import argparse
import functools

import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed import harness, jax_training, torch_training
from msmrc_jax import load_config
from msmrc_jax.dataset.batches import BatchPlan

# Every layer learns, with both kinds of dropout, and a question is one row on either side.
_LIKE_THE_PEER = {
    "train.frozen_share": 0,
    "model.attention_dropout": 0.1,
    "model.max_length": 512,
    "model.relevance_head": False,
    "model.yes_no_head": False,
    "data.dev": "none",
}
# transformers' sampler sorts this many batches at a time.
_GROUPED_BATCHES = 50


def configured(name: str, args: argparse.Namespace) -> ConfigDict:
    backbone = args.generator if name == "reag_small" else args.encoder
    return load_config(name, _LIKE_THE_PEER | {"data.train": args.data, "model.backbone": backbone})


def compare(name: str, args: argparse.Namespace) -> None:
    config = configured(name, args)
    task, backbone, store = jax_training.prepared(config)
    size, heads = config.train.batch_size, jax_training.random_heads(task)
    plan = BatchPlan(store, size, config.seed)
    count = min(_GROUPED_BATCHES, store.size // size)
    pool = np.random.default_rng(0).permutation(store.size)[: count * size]
    rows = [store[question][0] for question in pool.tolist()]
    probe = [row for question in plan.questions(0).tolist() for row in store[question]]

    def peer(rows: list[torch_training.Row]) -> functools.partial[harness.Work]:
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        # Each round samples the whole range of lengths.
        picks = (np.arange(args.steps * args.rounds) + 0.5) * count / (args.steps * args.rounds)
        rounds = [[batches[int(i)] for i in picks[n :: args.rounds]] for n in range(args.rounds)]
        return functools.partial(
            torch_training.trainer, config.model.backbone, heads, [batches[:1], *rounds], probe
        )

    records = harness.race(
        {
            "msmrc_jax": functools.partial(
                jax_training.trainer, config, heads, args.steps, args.rounds
            ),
            "transformers, dynamic padding": peer(rows),
            "transformers, grouped by length": peer(sorted(rows, key=lambda r: -len(r["tokens"]))),
        },
        args.rounds,
    )
    # Rounds count real tokens, so that no side gains from drawing shorter questions.
    each = store.question_tokens.mean()
    for record in records.values():
        record.rounds = [done._replace(amount=done.amount / each) for done in record.rounds]
    harness.print_rates(f"Training {config.task} on {config.model.backbone}", "Questions", records)
    ours = jax_training.loss_without_dropout(task, {"backbone": backbone, **heads}, plan.batch(0))
    theirs = records["transformers, dynamic padding"].rounds[0].output
    harness.require(
        abs(ours - theirs) < 1e-3 * theirs,
        f"The first batch's loss without dropout: {ours:.5f}, against {theirs:.5f}.",
    )
