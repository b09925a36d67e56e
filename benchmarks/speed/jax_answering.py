"""Our side in answering: `Reader`, as a user calls it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.speed.jax_training import random_heads
from msmrc_jax import Example, Reader, load_config
from msmrc_jax.artifacts.metadata import ModelMetadata
from msmrc_jax.artifacts.stored import StoredModel, export_model, open_model
from msmrc_jax.cli import process
from msmrc_jax.tasks.registry import build_task


def reader(name: str, command_line: bool, **settings: Any) -> Callable[[Sequence[Any]], list[Any]]:
    """`settings` are a generator's. A server warms up, and may not tune the allocator."""
    if command_line:
        process.keep_freed_memory()
    loaded = Reader.load(name, **settings)
    if not command_line:
        loaded.warm_up()

    def answer(questions: Sequence[Any]) -> list[Any]:
        answers = loaded.answer_batch((Example(*question) for question in questions), abstain=False)
        return [a.text if settings else (a.spans[0].passage, a.text) for a in answers]

    return answer


def export_span_reader(encoder: str, out: Path) -> None:
    """A multi-span reader with the cross-encoder's weights. Its other heads are untrained."""
    start = open_model(encoder)
    config = load_config(None, {"model.backbone": encoder, "model.yes_no_head": False})
    task = build_task(config, start.metadata.architecture, start.tokenizer)
    params = random_heads(task) | start.params
    export_model(StoredModel(ModelMetadata(config, task.architecture), task.tokenizer, params), out)
