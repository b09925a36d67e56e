"""Our side in training: the step, state and batches that `msmrc train` uses."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed.harness import Round, Work
from msmrc_jax import experiment
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.dataset import sources
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.dataset.packing import Batch
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import sharding
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import preemption
from msmrc_jax.training.state import initial_state, parameter_shapes, set_up_training
from msmrc_jax.training.step import make_step

_SCHEDULE_STEPS = 1000  # Only a constant in the learning rate's schedule.


class Trainer:
    """A train state and its step."""

    def __init__(self, task: Task, params: Params) -> None:
        self._mesh = sharding.make_mesh(task.config.mesh)
        setup = set_up_training(task, self._mesh, _SCHEDULE_STEPS, params)
        self._state = initial_state(setup, params)
        self._step = make_step(setup)
        no_votes = np.zeros(self._mesh.size, bool)
        self._stop_votes = sharding.distribute(no_votes, preemption.vote_sharding(self._mesh))

    def compile(self, batch: Batch) -> None:
        """Compiles the step for the batch's shape. Unlike running it, this takes little memory."""
        self._step.lower(*self._arguments(batch, 0)).compile()

    def train(self, batches: Iterable[Batch]) -> Round:
        """Takes a step on each batch, waits for the last, and counts the real tokens."""
        tokens = []
        for step, batch in enumerate(batches):
            self._state, metrics, _ = self._step(*self._arguments(batch, step))
            tokens.append(metrics["tokens"])
        return Round(float(sum(jax.device_get(tokens))))

    def _arguments(self, batch: Batch, step: int) -> tuple[Any, ...]:
        return self._state, None, sharding.shard_batch(batch, self._mesh), step, self._stop_votes


def open_task(config: ConfigDict) -> tuple[Task, Params]:
    """The config's task, and its backbone's parameters with random heads."""
    model = open_weights(config.model.backbone)
    task = build_task(config, model.spec.architecture, model.tokenizer)
    return task, {"backbone": model.params["backbone"], **random_heads(task)}


def prepared_store(task: Task) -> Store:
    return experiment.prepared_store(task, sources.fingerprints(task.config))


def batch_plan(task: Task, store: Store) -> BatchPlan:
    config = task.config
    shards = sharding.batch_shards(sharding.make_mesh(config.mesh))
    platform = platform_of()
    shaping = (platform.row_length_multiple, platform.few_shapes)
    return BatchPlan(store, config.train.batch_size, config.seed, shards, *shaping)


def random_heads(task: Task) -> Params:
    """The same in every process, so that both sides of a comparison can be given them."""
    rng = np.random.default_rng(0)
    shapes = {name: tree for name, tree in parameter_shapes(task).items() if name != "backbone"}
    return jax.tree.map(lambda array: rng.normal(0, 0.02, array.shape).astype(array.dtype), shapes)


def pipeline_trainer(config: ConfigDict, steps: int, rounds: int, compile_early: bool) -> Work:
    """Trains from the prepared store, through the input pipeline.

    Round 0 meets every shape that the others will. `compile_early` compiles them while loading.
    """
    task, params = open_task(config)
    plan = batch_plan(task, prepared_store(task))
    trainer = Trainer(task, params)
    step_of_shape = {plan.layout(step).shape: step for step in range(steps * rounds)}
    one_of_each_shape = [plan.batch(step) for step in step_of_shape.values()]
    if compile_early:
        for batch in one_of_each_shape:
            trainer.compile(batch)

    def work(number: int) -> Round:
        if number == 0:
            return trainer.train(one_of_each_shape)
        return trainer.train(plan.batches(range(steps * (number - 1), steps * number)))

    return work


def fixed_batch_trainer(config: ConfigDict, batch: Batch, steps: int, first_step: bool) -> Work:
    """Trains on one batch over and over. While loading it takes its `first_step`, or compiles."""
    trainer = Trainer(*open_task(config))
    if first_step:
        trainer.train([batch])
    else:
        trainer.compile(batch)
    return lambda _: trainer.train([batch] * steps)


def loss_without_dropout(task: Task, params: Params, batch: Batch) -> float:
    config = task.config.copy_and_resolve_references()
    config.model.dropout = 0.0
    config.model.attention_dropout = 0.0
    model = build_task(config, task.architecture, task.tokenizer).model
    losses = jax.jit(model.loss)(params, batch, jax.random.key(0))
    coefficients = model.coefficients(np.zeros(()))
    return float(
        sum(coefficients[name] * loss.total / loss.weight for name, loss in losses.items())
    )
