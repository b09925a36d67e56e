"""Training on a CPU, against transformers with dynamic padding and with length-grouped batches."""

from functools import partial

import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed import harness, jax_training, torch_training
from benchmarks.speed.harness import OURS
from benchmarks.speed.options import Options
from msmrc_jax import load_config
from msmrc_jax.dataset.packing import Row

# Every layer learns, with both kinds of dropout, and a question is one row on either side.
_LIKE_THE_PEER = {
    "train.frozen_share": 0,
    "model.attention_dropout": 0.1,
    "model.max_length": 512,
    "model.relevance_head": False,
    "model.yes_no_head": False,
    "data.dev": "none",
}
# The peer has the paper's loss and decoding, and none of our additions.
_PAPERS_REAG = {"task": "reag", "model.max_answer_length": 64, "train.batch_size": 16}
# transformers' sampler sorts this many batches at a time.
_GROUPED_BATCHES = 50
_STEPS_IN_ROUND = 3
_DYNAMIC_PADDING = "transformers, dynamic padding"
_LOSS_TOLERANCE = 1e-3


def multispan(options: Options) -> None:
    _compare(_small_config("multispan", options), options)


def reag(options: Options) -> None:
    _compare(_small_config("reag", options), options)


def _small_config(task: str, options: Options) -> ConfigDict:
    given = _LIKE_THE_PEER | {"data.train": options.data}
    if task == "reag":
        return load_config(None, given | _PAPERS_REAG | {"model.backbone": options.generator})
    return load_config("multispan_small", given | {"model.backbone": options.encoder})


def _compare(config: ConfigDict, options: Options) -> None:
    task, params = jax_training.open_task(config)
    store = jax_training.prepared_store(task)
    plan = jax_training.batch_plan(task, store)
    steps = options.steps or _STEPS_IN_ROUND
    batch_size = config.train.batch_size

    batch_count = min(_GROUPED_BATCHES, store.size // batch_size)
    drawn = np.random.default_rng(0).permutation(store.size)[: batch_count * batch_size]
    rows = [store[question][0] for question in drawn.tolist()]
    first_batch = [row for question in plan.questions(0).tolist() for row in store[question]]
    heads = jax_training.random_heads(task)

    def peer(rows: list[Row]) -> harness.Loader:
        rounds = _peer_rounds(rows, batch_size, steps, options.rounds)
        backbone = config.model.backbone
        return partial(torch_training.cpu_trainer, backbone, heads, rounds, first_batch)

    def ours(config: ConfigDict) -> harness.Loader:
        trainer = jax_training.pipeline_trainer
        return partial(trainer, config, steps, options.rounds, compile_early=False)

    loaders = {
        OURS: ours(config),
        _DYNAMIC_PADDING: peer(rows),
        "transformers, grouped by length": peer(sorted(rows, key=lambda row: -len(row["tokens"]))),
    }
    records = harness.race(loaders, options.rounds)
    # Rounds count real tokens, so that no side gains from drawing shorter questions.
    mean_tokens = store.question_tokens.mean()
    for record in records.values():
        record.rounds = [done._replace(amount=done.amount / mean_tokens) for done in record.rounds]
    harness.print_rates(f"Training {config.task} on {config.model.backbone}", "Questions", records)

    our_loss = jax_training.loss_without_dropout(task, params, plan.batch(0))
    their_loss = records[_DYNAMIC_PADDING].rounds[0].output
    harness.require_agreement(
        abs(our_loss - their_loss) < _LOSS_TOLERANCE * their_loss,
        f"The first batch's loss without dropout: {our_loss:.5f}, against {their_loss:.5f}.",
    )


def _peer_rounds(
    rows: list[Row], batch_size: int, steps: int, rounds: int
) -> list[list[list[Row]]]:
    """Each round's batches. A round samples them evenly, since sorted ones differ in length."""
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    total = steps * rounds
    picked = [batches[int((number + 0.5) * len(batches) / total)] for number in range(total)]
    return [batches[:1], *(picked[number::rounds] for number in range(rounds))]
