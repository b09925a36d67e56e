"""Writes BERT and T5 with random weights, and makes the batches that both sides train on."""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed import jax_training, made_up, untrained
from benchmarks.speed.options import Options
from msmrc_jax import load_config
from msmrc_jax.dataset.packing import Batch, Row
from msmrc_jax.devices.chips import chip_named
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import plan, throughput

# With MS MARCO's lengths a batch has this many times the rows, as `multispan_base`'s has with a
# passage and five negatives for each question. It then holds about as many tokens as a full one.
_SHORT_ROWS_PER_FULL_ROW = 6
_TASKS = {"bert": "multispan", "t5": "reag"}
# What the fused kernels need, and only the heads that the peer has.
_TRAINING = {
    "model.dtype": "bfloat16",
    "model.attention_dropout": 0.0,
    "model.relevance_head": False,
    "model.yes_no_head": False,
    "train.deterministic": False,
    "data.dev": "none",
}


class Devices(NamedTuple):
    platform: str
    kind: str
    number: int
    peak_tflops: float | None  # Of all together.


class TrainingJob(NamedTuple):
    """One model's two workloads: as a config and batches for us, and as rows for the peer."""

    devices: Devices
    numerics: str  # How we compute the model, in words.
    heads: Params
    full_config: ConfigDict
    full_batch: Batch
    full_rows: list[Row]
    flops_per_token: float  # Of the full batch.
    marco_config: ConfigDict
    marco_batches: list[list[Row]]


def export_readers(scratch: str, options: Options) -> tuple[Devices, str, str]:
    """Returns the folders of a span reader that also ranks, and of a generator."""
    language = made_up.Language()
    span_reader, generator = (_export(family, language, scratch, options) for family in _TASKS)
    return _devices(), span_reader, generator


def training_job(family: str, scratch: str, options: Options, steps: int) -> TrainingJob:
    language = made_up.Language()
    backbone = _export(family, language, scratch, options)
    common = _TRAINING | {"task": _TASKS[family], "model.backbone": backbone}
    full_rows = {
        "model.max_length": options.length,
        "model.max_question_length": 8,
        "model.window_overlap": 0,
    }
    task, _ = jax_training.open_task(load_config(None, common | full_rows))
    batch = _full_batch(task, options.batch_size)
    work = jax.device_get(jax.jit(lambda batch: throughput.work_done(task, batch))(batch))

    batch_size = _SHORT_ROWS_PER_FULL_ROW * options.batch_size
    data = Path(scratch, "questions.jsonl")
    _write_questions(language, batch_size * steps, data)
    marco = {
        "data.train": str(data),
        "data.cache_dir": scratch,
        "model.max_length": 512,
        "train.batch_size": batch_size,
    }
    marco_config = load_config(None, common | marco)
    store = jax_training.prepared_store(build_task(marco_config, task.architecture, task.tokenizer))
    rows = [store[question][0] for question in range(store.size)]
    return TrainingJob(
        devices=_devices(),
        numerics=task.describe(),
        heads=jax_training.random_heads(task),
        full_config=task.config,
        full_batch=batch,
        full_rows=_rows_of(batch),
        flops_per_token=float(work["model_flops"] / work["tokens"]),
        marco_config=marco_config,
        marco_batches=[
            rows[start : start + batch_size] for start in range(0, len(rows), batch_size)
        ],
    )


def _devices() -> Devices:
    device = jax.devices()[0]
    chip = chip_named(device.device_kind)
    peak_tflops = chip and chip.peak_tflops * jax.device_count()
    return Devices(device.platform, device.device_kind, jax.device_count(), peak_tflops)


def _export(family: str, language: made_up.Language, scratch: str, options: Options) -> str:
    """Writes a model that both we and transformers can load, and returns its folder."""
    backbone = Path(scratch, f"{family}_backbone")
    backbone.mkdir()
    language.save_tokenizer(backbone)
    end = {"eos_token_id": made_up.END_ID} if family == "t5" else {}
    untrained.write_backbone(backbone, family, options.layers, options.width, **end)
    settings = {
        "task": _TASKS[family],
        "model.backbone": str(backbone),
        "model.max_length": 512,
        "model.yes_no_head": False,
    }
    return untrained.export(Path(scratch, family), settings)


def _write_questions(language: made_up.Language, count: int, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            example = language.example(passages=1)
            fields = ("question", "passages", "answers")
            print(json.dumps({name: getattr(example, name) for name in fields}), file=file)


def _full_batch(task: Task, rows: int) -> Batch:
    """Rows of random tokens, with no padding."""
    batch = {name: array.repeat(rows, 0) for name, array in plan.full_batch(task, 1).items()}
    rng = np.random.default_rng(0)
    for name in sorted(batch.keys() & {"tokens", "target_inputs", "target_tokens"}):
        batch[name] = rng.integers(5, task.tokenizer.size, batch[name].shape, np.int32)
    return batch


def _rows_of(batch: Batch) -> list[Row]:
    """Undoes the packing of a batch in which each row is one sequence."""
    slots = batch["first_tokens"].shape[1]
    columns = {}
    for name, array in batch.items():
        is_scalar = array.shape[1] == slots and not name.startswith("target_")
        columns[name] = array[:, 0] if is_scalar else array
    row_count = len(batch["tokens"])
    return [{name: array[row] for name, array in columns.items()} for row in range(row_count)]
