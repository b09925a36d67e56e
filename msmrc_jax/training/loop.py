"""The training loop."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from msmrc_jax.data.batches import BatchPlan
from msmrc_jax.data.store import Store
from msmrc_jax.errors import InputError
from msmrc_jax.runtime import sharding
from msmrc_jax.runtime.checkpoints import Checkpoints
from msmrc_jax.tasks.base import Params, Task
from msmrc_jax.training import step as stepping
from msmrc_jax.training.logs import Logs

logger = logging.getLogger(__name__)

# Gives a step's figures. The first one selects the best checkpoint: higher is better.
Evaluate = Callable[[Params, int], Mapping[str, float]]


def fit(
    task: Task,
    pretrained: Params,
    store: Store,
    mesh: Mesh,
    workdir: Path,
    evaluate: Evaluate | None,
) -> None:
    """Trains from the latest checkpoint in `workdir`, or else from `pretrained`."""
    config = task.config.train
    plan = BatchPlan(store, config.batch_size, task.config.seed, sharding.batch_shards(mesh))
    steps = config.steps or math.ceil(config.epochs * plan.steps_per_epoch)

    shapes = jax.eval_shape(task.init, jax.random.key(0))
    pretrained = {name: tree for name, tree in pretrained.items() if name in shapes}
    idle = set(task.idle_heads(store.counts)) - pretrained.keys()
    shapes = {name: tree for name, tree in (shapes | pretrained).items() if name not in idle}
    optimizer = stepping.make_optimizer(task, steps, shapes.keys() - pretrained.keys())
    target = stepping.abstract_state(shapes, optimizer, mesh)
    train_step = stepping.make_step(task, optimizer, steps, target)
    # A copy, since the step donates the buffers of the parameters that it is given.
    anchor = jax.tree.map(np.array, task.anchor(pretrained))
    anchor = jax.tree.map(sharding.distribute, anchor, sharding.state_shardings(anchor, mesh))

    with contextlib.ExitStack() as stack:
        checkpoints = Checkpoints(workdir, config.keep_checkpoints)
        stack.callback(checkpoints.close)
        start = checkpoints.latest_step() or 0
        if start:
            logger.info("Resuming from step %d of %d.", start, steps)
            state = checkpoints.restore(start, target)
        else:
            state = stepping.initial_state(task, pretrained, optimizer, target)
        logs = Logs(workdir, start)
        stack.callback(logs.close)
        bar = tqdm(desc="Training", initial=start, total=steps, unit="step", disable=None)
        stack.callback(bar.close)

        batches = plan.batches(range(start, steps), functools.partial(sharding.own_groups, mesh))
        pending: list[stepping.Metrics] = []
        clock = time.monotonic()
        for step, batch in enumerate(batches, start + 1):
            state, metrics = train_step(state, anchor, sharding.shard_batch(batch, mesh), step - 1)
            # Waiting for the step before this one keeps the device busy and the bar honest.
            jax.block_until_ready(pending[-1:])
            pending.append(metrics)
            bar.update()
            every = config.evaluate_every
            evaluating = every and (step % every == 0 or step == steps)
            saving = evaluating or step % config.checkpoint_every == 0 or step == steps
            if not saving and step % config.log_every:
                continue

            means = _finite_means(pending, step)
            speed = len(pending) * config.batch_size / (time.monotonic() - clock)
            logs.write(step, "train", means | {"questions_per_second": speed})
            bar.set_postfix(loss=f"{means['loss']:.3f}")
            if bar.disable:
                logger.info("Step %d of %d: loss %.3f", step, steps, means["loss"])
            score = None
            if evaluating and evaluate:
                figures = evaluate(state["params"], step)
                logs.write(step, "dev", figures)
                name, score = next(iter(figures.items()))
                logger.info("Step %d: dev %s %.2f", step, name, score)
            if saving:
                checkpoints.save(step, state, score)
            pending, clock = [], time.monotonic()


def _finite_means(pending: list[stepping.Metrics], step: int) -> dict[str, float]:
    fetched = jax.device_get(pending)
    means = {name: float(np.mean([metrics[name] for metrics in fetched])) for name in fetched[0]}
    if not all(map(math.isfinite, means.values())):
        raise InputError(
            f"the loss or its gradient stopped being finite by step {step}, and that state was not"
            " saved; train in a new folder with a lower train.learning_rate"
        )
    return means
