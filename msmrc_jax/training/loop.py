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

from msmrc_jax.artifacts.checkpoints import Checkpoints
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import hosts, sharding
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import preemption, throughput
from msmrc_jax.training.logs import Logs
from msmrc_jax.training.state import initial_state, set_up_training
from msmrc_jax.training.step import Metrics, make_step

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
    """Trains from the latest checkpoint in `workdir`, or else from `pretrained`.

    After SIGTERM it saves, and raises SystemExit.
    """
    config = task.config.train
    parts = sharding.batch_shards(mesh) * config.microbatches
    plan = BatchPlan(store, config.batch_size, task.config.seed, parts)
    steps = config.steps or math.ceil(config.epochs * plan.steps_per_epoch)
    setup = set_up_training(
        task, mesh, steps, pretrained, task.model.heads_without_labels(store.counts)
    )
    train_step = make_step(setup)
    # A copy, since the step donates the buffers of the parameters that it is given.
    anchor = sharding.shard_params(
        jax.tree.map(np.array, task.model.teacher_params(pretrained)), mesh
    )

    def due(step: int, every: int) -> bool:
        return bool(step and every) and (step % every == 0 or step == steps)

    def score(step: int, params: Params) -> None:
        if evaluate and due(step, config.evaluate_every) and step not in checkpoints.scores:
            figures = evaluate(params, step)
            name, value = next(iter(figures.items()))
            logger.info("Step %d: dev %s %.2f", step, name, value)
            logs.write(step, "dev", figures)
            logs.flush()
            checkpoints.record_score(step, value)

    with contextlib.ExitStack() as stack:
        checkpoints = Checkpoints(workdir, config.keep_checkpoints, config.keep_every)
        stack.callback(checkpoints.close)
        start, state = checkpoints.restore_latest(setup.abstract_state)
        if state is None:
            state = initial_state(setup, pretrained)
        else:
            logger.info("Resuming from step %d of %d.", start, steps)
        logs = Logs(workdir, start, start in checkpoints.scores)
        stack.callback(logs.close)
        score(start, state["params"])
        votes = stack.enter_context(preemption.stop_votes(mesh))
        quiet = None if hosts.is_first() else True
        bar = stack.enter_context(tqdm(None, "Training", steps, initial=start, disable=quiet))

        batches = plan.batches(range(start, steps), functools.partial(sharding.own_groups, mesh))
        saves = config.checkpoint_every, config.keep_every, config.evaluate_every
        pending: list[Metrics] = []
        clock, agreed = time.monotonic(), False
        for step, batch in enumerate(batches, start + 1):
            logs.profile(
                0 < config.profile_start <= step < config.profile_start + config.profile_steps
            )
            on_devices = sharding.shard_batch(batch, mesh)
            state, metrics, outcome = train_step(state, anchor, on_devices, step - 1, votes())
            # Waiting for the step before this one keeps the device busy and the bar honest.
            stopping, agreed = bool(agreed) and step < steps, outcome
            pending.append(metrics)
            bar.update()
            saving = stopping or any(due(step, every) for every in saves)
            if not saving and step % config.log_every:
                continue

            means = _finite_means(pending, step)
            speed = len(pending) / (time.monotonic() - clock)
            logs.write(step, "train", throughput.with_rates(means, speed, task, mesh))
            bar.set_postfix(loss=f"{means['loss']:.3f}")
            if bar.disable:
                logger.info("Step %d of %d: loss %.3f", step, steps, means["loss"])
            checkpoints.check()
            if saving:
                logs.flush()
                checkpoints.save(step, state)
            if stopping:
                checkpoints.wait()
                logger.warning("Saved step %d after SIGTERM. The same command resumes.", step)
                raise SystemExit(preemption.EXIT_STATUS)
            score(step, state["params"])
            pending, clock = [], time.monotonic()


def _finite_means(pending: list[Metrics], step: int) -> dict[str, float]:
    fetched = jax.device_get(pending)
    means = {name: float(np.mean([metrics[name] for metrics in fetched])) for name in fetched[0]}
    if not all(map(math.isfinite, means.values())):
        raise InputError(
            f"the loss or its gradient stopped being finite by step {step}, and that state was not"
            " saved; train in a new folder with a lower train.learning_rate"
        )
    return means
