"""Base-size training in bfloat16 on an accelerator. Weights and tokens are random: no download."""

import argparse
import concurrent.futures
import functools
import importlib.util
import multiprocessing
import os
from typing import Any

import jax
import numpy as np

from benchmarks.speed import harness, jax_training
from msmrc_jax import load_config
from msmrc_jax.dataset.packing import Batch
from msmrc_jax.devices.chips import chip_of
from msmrc_jax.models.families import architecture_from_config
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.tasks.task import Task
from msmrc_jax.text.tokenizer import Tokenizer
from msmrc_jax.training import plan, throughput

BACKBONES: dict[str, dict[str, Any]] = {
    "BERT-base": {"model_type": "bert"},
    "T5-base": {"model_type": "t5", "d_model": 768, "num_heads": 12, "d_ff": 3072}
    | {"num_layers": 12, "decoder_start_token_id": 0},
}


def compare(args: argparse.Namespace) -> None:
    # The two sides share the device's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for name, sizes in BACKBONES.items():
        depth = "num_layers" if sizes["model_type"] == "t5" else "num_hidden_layers"
        sizes = sizes | {depth: args.layers}
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            facts = pool.submit(_facts, sizes, args).result()
        contenders = {"msmrc_jax": functools.partial(_trainer, sizes, args)}
        if importlib.util.find_spec("torch") and facts["devices"] == 1:
            from benchmarks.speed import torch_training

            if torch_training.has_device(facts["platform"]):
                rounds = [[facts["rows"]] * args.steps] * (args.rounds + 1)
                contenders["PyTorch"] = functools.partial(
                    torch_training.trainer, sizes, facts["heads"], rounds, dtype="bfloat16"
                )
        records = harness.race(contenders, args.rounds)
        title = f"{name}, {args.layers} layers, on {facts['devices']} × {facts['kind']}"
        harness.print_rates(title, "Tokens", records)
        for side, record in records.items():
            tflops = float(np.median(record.rates)) * facts["flops_per_token"] / 1e12
            share = f", {tflops / facts['peak']:.0%} of the peak" if facts["peak"] else ""
            print(f"{side}: {tflops:.3g} model TFLOP/s{share}")


def _task_and_batch(sizes: dict[str, Any], args: argparse.Namespace) -> tuple[Task, Batch]:
    architecture = architecture_from_config(sizes)
    settings = {
        "task": "reag" if architecture.generative else "multispan",
        "model.dtype": "bfloat16",
        "model.pretrained": False,
        "model.relevance_head": False,
        "model.yes_no_head": False,
        "model.max_length": args.length,
        "model.max_question_length": 8,
        "model.window_overlap": 0,
    }
    task = build_task(load_config(None, settings), architecture, Tokenizer.placeholder())
    batch = {name: a.repeat(args.batch_size, 0) for name, a in plan.full_batch(task, 1).items()}
    rng = np.random.default_rng(0)
    for name in batch.keys() & {"tokens", "target_inputs", "target_tokens"}:
        batch[name] = rng.integers(5, architecture.vocab_size, batch[name].shape, np.int32)
    return task, batch


def _facts(sizes: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    """All that needs JAX's backend, in a process that then lets go of it."""
    task, batch = _task_and_batch(sizes, args)
    work, device = jax.device_get(throughput.work_done(task, batch)), jax.devices()[0]
    chip, slots = chip_of(device), batch["first_tokens"].shape[1:]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "devices": jax.device_count(),
        "peak": chip and chip.peak_tflops * jax.device_count(),
        "flops_per_token": float(work["model_flops"] / work["tokens"]),
        "heads": jax_training.random_heads(task),
        "rows": [
            {
                name: a[row, 0] if a.shape[1:] == slots and "target" not in name else a[row]
                for name, a in batch.items()
            }
            for row in range(args.batch_size)
        ],
    }


def _trainer(sizes: dict[str, Any], args: argparse.Namespace) -> harness.Work:
    task, batch = _task_and_batch(sizes, args)
    train = jax_training.Stepper(task, {})
    return lambda _: harness.Round(train([batch] * args.steps))
