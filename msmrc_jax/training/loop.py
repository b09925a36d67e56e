"""The training loop."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict
from tqdm import tqdm

from msmrc_jax.artifacts.checkpoints import Checkpoints
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import hosts, sharding
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import preemption, throughput
from msmrc_jax.training.logs import Callback, LogLine, Logs
from msmrc_jax.training.optimizer import total_steps
from msmrc_jax.training.state import initial_state, set_up_training
from msmrc_jax.training.step import Metrics, make_step

logger = logging.getLogger(__name__)

# Gives the dev figures of a step's parameters. The highest first figure marks the best checkpoint.
Evaluate = Callable[[Params, int], Mapping[str, float]]


class _Schedule:
    """Which steps log, save, evaluate and are profiled. Steps count from 1."""

    def __init__(self, train: ConfigDict, steps_per_epoch: int) -> None:
        self._train = train
        self.last_step = total_steps(train, steps_per_epoch)

    def logs(self, step: int) -> bool:
        return self._is_due(step, self._train.log_every)

    def evaluates(self, step: int) -> bool:
        return self._is_due(step, self._train.evaluate_every)

    def saves(self, step: int) -> bool:
        periods = self._train.checkpoint_every, self._train.keep_every, self._train.evaluate_every
        return any(self._is_due(step, period) for period in periods)

    def profiles(self, step: int) -> bool:
        start = self._train.profile_start
        return 0 < start <= step < start + self._train.profile_steps

    def _is_due(self, step: int, period: int) -> bool:
        """A period of 0 means never. Any other also falls on the last step."""
        return step > 0 and period > 0 and (step % period == 0 or step == self.last_step)


def fit(
    task: Task,
    pretrained: Params,
    store: Store,
    mesh: Mesh,
    workdir: Path,
    evaluate: Evaluate | None,
    callbacks: Sequence[Callback] = (),
    *,
    freeze_final_norm: bool = False,
) -> None:
    """Trains from the latest checkpoint in `workdir`, or else from `pretrained`.

    Every process calls this together. After SIGTERM it saves, and raises SystemExit.
    """
    train = task.config.train
    batch_parts = sharding.batch_shards(mesh) * train.microbatches
    platform = platform_of()
    plan = BatchPlan(
        store,
        train.batch_size,
        task.config.seed,
        batch_parts,
        platform.row_length_multiple,
        platform.few_shapes,
    )
    schedule = _Schedule(train, plan.steps_per_epoch)
    last_step = schedule.last_step
    idle_heads = task.model.heads_without_labels(store.counts)
    setup = set_up_training(task, mesh, last_step, pretrained, idle_heads, freeze_final_norm)
    train_step = make_step(setup)
    # A copy, since the step donates the buffers of the parameters that it is given.
    teacher = jax.tree.map(np.array, task.model.teacher_params(pretrained))
    teacher = sharding.shard_params(teacher, mesh)

    def notify(line: LogLine) -> None:
        # Called once the step is stored, so that a callback which raises loses nothing.
        for callback in callbacks:
            callback(dict(line))

    def evaluate_if_due(step: int, params: Params) -> None:
        if evaluate is None or not schedule.evaluates(step) or step in checkpoints.scores:
            return
        figures = evaluate(params, step)
        name, score = next(iter(figures.items()))
        logger.info("Step %d: dev %s %.2f", step, name, score)
        line = {"step": step, "split": "dev", **figures}
        logs.write(line)
        logs.flush()
        checkpoints.record_score(step, score)
        notify(line)

    with contextlib.ExitStack() as stack:
        checkpoints = Checkpoints(workdir, train.keep_checkpoints, train.keep_every)
        stack.callback(checkpoints.close)
        start, state = checkpoints.restore_latest(setup.abstract_state)
        if state is None:
            state = initial_state(setup, pretrained)
        else:
            logger.info("Resuming from step %d of %d.", start, last_step)
        logs = Logs(workdir, start, is_evaluated=start in checkpoints.scores)
        stack.callback(logs.close)
        evaluate_if_due(start, state["params"])  # The run may have been stopped while evaluating.
        stop_votes = stack.enter_context(preemption.stop_votes(mesh))
        bar = stack.enter_context(_progress_bar(start, last_step))

        batches = plan.batches(
            range(start, last_step), functools.partial(sharding.own_groups, mesh)
        )
        unlogged_metrics: list[Metrics] = []
        last_log_time = time.monotonic()
        voted_to_stop = False
        for step, batch in enumerate(batches, start + 1):
            logs.profile(schedule.profiles(step))
            device_batch = sharding.shard_batch(batch, mesh)
            state, metrics, vote = train_step(state, teacher, device_batch, step - 1, stop_votes())
            # Reading the previous step's vote waits for that step alone, so the device stays busy.
            is_stopping = bool(voted_to_stop) and step < last_step
            voted_to_stop = vote
            unlogged_metrics.append(metrics)
            bar.update()
            is_saving = is_stopping or schedule.saves(step)
            if not is_saving and not schedule.logs(step):
                continue

            means = _finite_means(unlogged_metrics, step)
            steps_per_second = len(unlogged_metrics) / (time.monotonic() - last_log_time)
            figures = throughput.with_rates(means, steps_per_second, task, mesh)
            line = {"step": step, "split": "train", **figures}
            logs.write(line)
            bar.set_postfix(loss=f"{means['loss']:.3f}")
            if bar.disable:
                logger.info("Step %d of %d: loss %.3f", step, last_step, means["loss"])
            checkpoints.check()
            if is_saving:
                logs.flush()
                checkpoints.save(step, state)
            notify(line)
            if is_stopping:
                checkpoints.wait()
                logger.warning("Saved step %d after SIGTERM. The same command resumes.", step)
                raise SystemExit(preemption.EXIT_STATUS)
            evaluate_if_due(step, state["params"])
            unlogged_metrics = []
            last_log_time = time.monotonic()


def _progress_bar(start: int, last_step: int) -> tqdm:
    """Shown only by the first process, and only in a terminal."""
    disable = None if hosts.is_first() else True
    return tqdm(desc="Training", initial=start, total=last_step, disable=disable)


def _finite_means(unlogged_metrics: list[Metrics], step: int) -> dict[str, float]:
    """Each metric's mean over some steps. Refuses a run that has diverged, before it is saved."""
    fetched = jax.device_get(unlogged_metrics)
    means = {name: float(np.mean([metrics[name] for metrics in fetched])) for name in fetched[0]}
    if not all(map(math.isfinite, means.values())):
        raise InputError(
            f"the loss or its gradient stopped being finite by step {step}, and that state was not"
            " saved; train in a new folder with a lower train.learning_rate"
        )
    return means
