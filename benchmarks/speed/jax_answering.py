"""Our side in answering: `Reader`, as a user calls it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.speed.jax_training import random_heads
from benchmarks.speed.rounds import Answerer, Question, Reply
from msmrc_jax import Answer, Example, Reader, load_config
from msmrc_jax.artifacts.metadata import ModelMetadata
from msmrc_jax.artifacts.stored import StoredModel, export_model, open_model
from msmrc_jax.tasks.registry import build_task


def span_reader(name: str, warm_up: bool = False, **settings: Any) -> Answerer:
    reader = _load(name, warm_up, settings)
    return lambda questions: [
        Reply(answer.text or "", answer.spans[0].passage) for answer in _answers(reader, questions)
    ]


def generator(
    name: str, beams: int, max_tokens: int, warm_up: bool = False, **settings: Any
) -> Answerer:
    search = {"beams": beams, "max_answer_length": max_tokens, "length_penalty": 1.0}
    return trained_generator(name, warm_up, **search, **settings)


def trained_generator(name: str, warm_up: bool = False, **settings: Any) -> Answerer:
    """Decodes as the model's own settings say, apart from `settings`."""
    reader = _load(name, warm_up, settings)
    return lambda questions: [Reply(answer.text or "") for answer in _answers(reader, questions)]


def export_span_reader(encoder: str, parent: str) -> str:
    """Writes a multi-span reader with the cross-encoder's weights, and returns its folder.

    Its other heads are untrained.
    """
    start = open_model(encoder)
    config = load_config(None, {"model.backbone": encoder, "model.yes_no_head": False})
    task = build_task(config, start.metadata.architecture, start.tokenizer)
    metadata = ModelMetadata(config, task.architecture)
    folder = Path(parent, "reader")
    export_model(StoredModel(metadata, task.tokenizer, random_heads(task) | start.params), folder)
    return str(folder)


def _load(name: str, warm_up: bool, settings: dict[str, Any]) -> Reader:
    reader = Reader.load(name, **settings)
    if warm_up:
        reader.warm_up()
    return reader


def _answers(reader: Reader, questions: Sequence[Question]) -> list[Answer]:
    examples = (Example(question.text, question.passages) for question in questions)
    return reader.answer_batch(examples, abstain=False)
