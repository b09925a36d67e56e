"""Our side in training: the step, state and batches that `msmrc train` uses."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed.harness import Round, Work
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.cli import process
from msmrc_jax.dataset import sources
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.dataset.packing import Batch
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import sharding
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import preemption, prepare
from msmrc_jax.training.state import initial_state, parameter_shapes, set_up_training
from msmrc_jax.training.step import make_step


class Stepper:
    def __init__(self, task: Task, pretrained: Params) -> None:
        self._mesh = sharding.make_mesh(task.config.mesh)
        setup = set_up_training(task, self._mesh, 1000, pretrained)
        self._state, self._step = initial_state(setup, pretrained), make_step(setup)
        votes = np.zeros(self._mesh.size, bool)
        self._votes = sharding.distribute(votes, preemption.vote_sharding(self._mesh))

    def __call__(self, batches: Iterable[Batch]) -> float:
        """Trains on the batches, and gives the number of real tokens."""
        counts = []
        for step, batch in enumerate(batches):
            placed = sharding.shard_batch(batch, self._mesh)
            self._state, metrics, _ = self._step(self._state, None, placed, step, self._votes)
            counts.append(metrics["tokens"])
        return float(sum(jax.device_get(counts)))


def prepared(config: ConfigDict) -> tuple[Task, Params, Store]:
    model = open_model(config.model.backbone)
    task = build_task(config, model.metadata.architecture, model.tokenizer)
    return task, model.params["backbone"], prepare.prepare(task, sources.fingerprints(config))


def random_heads(task: Task) -> Params:
    rng = np.random.default_rng(0)
    shapes = {name: tree for name, tree in parameter_shapes(task).items() if name != "backbone"}
    return jax.tree.map(lambda like: rng.normal(0, 0.02, like.shape).astype(like.dtype), shapes)


def trainer(config: ConfigDict, heads: Mapping[str, Any], steps: int, rounds: int) -> Work:
    """Round 0 meets every shape that the others will."""
    process.keep_freed_memory()
    task, backbone, store = prepared(config)
    plan = BatchPlan(store, config.train.batch_size, config.seed)
    train = Stepper(task, {"backbone": backbone, **heads})
    shapes = {plan.layout(step).shape: step for step in range(steps * rounds)}

    def work(number: int) -> Round:
        if not number:
            return Round(train(map(plan.batch, shapes.values())))
        return Round(train(plan.batches(range(steps * (number - 1), steps * number))))

    return work


def loss_without_dropout(task: Task, params: Params, batch: Batch) -> float:
    config = task.config.copy_and_resolve_references()
    config.model.dropout = config.model.attention_dropout = 0.0
    plain = build_task(config, task.architecture, task.tokenizer)
    terms = jax.jit(plain.model.loss)(params, batch, jax.random.key(0))
    weights = plain.model.coefficients(np.zeros(()))
    return float(sum(weights[name] * term.total / term.weight for name, term in terms.items()))
