"""Training that goes on from a working reader, whose settings it keeps."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.artifacts.metadata import ModelMetadata
from msmrc_jax.artifacts.stored import StoredModel, open_model
from msmrc_jax.config import KEYS, Trait, flatten, resolve, values_with
from msmrc_jax.config.origin import origin_of, was_assigned
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example
from msmrc_jax.inference.pipeline import has_own_threshold
from msmrc_jax.inference.reader import open_pipeline

logger = logging.getLogger(__name__)

# With fewer held-out questions, the starting reader's calibration is better than a new one.
MIN_QUESTIONS_TO_CALIBRATE = 30

_THRESHOLD = "abstain_threshold"
# Besides the stored settings, these say what a reader's weights expect.
_INHERITED = (
    "task",
    "model.dtype",
    "model.max_length",
    "model.max_question_length",
    "model.window_overlap",
    "model.relevance_hidden_layer",
    "loss.boundary_weight",
    "loss.beta_start",
    "loss.beta_end",
)
# A public reader's word scores start at random, so at first its pointer must carry the answer.
_PUBLIC_SPAN_READER = {"task": "multispan", "decode.pointer_weight": 0.5}


def with_inherited(config: ConfigDict, requested: ConfigDict, revision: str | None) -> ConfigDict:
    """Returns the config with what it leaves to the starting model filled in.

    That is `model.null_answer=auto`, and under `model.inherit` each setting that the caller has not
    chosen in `requested`. A resumed run finds the same values again, at the same `revision`.
    """
    if not config.model.inherit and config.model.null_answer != "auto":
        return config
    starting = open_model(config.model.backbone, revision=revision)
    with contextlib.closing(open_pipeline(starting, {})) as pipeline:
        null_answer = "yes" if pipeline.abstention.null_answer else "no"
    values = flatten(config)
    if config.model.inherit:
        inherited = _settings_of(starting) | {"model.null_answer": null_answer}
        values |= {name: value for name, value in inherited.items() if not _is_set(requested, name)}
    if values["model.null_answer"] == "auto":
        values["model.null_answer"] = null_answer
    return resolve(values)


def rouge_l_of(model: StoredModel, examples: Sequence[Example]) -> float:
    """A model's ROUGE-L on the answerable examples, with no abstention."""
    answerable = [example for example in examples if example.answers]
    with contextlib.closing(open_pipeline(model, {})) as pipeline:
        answers = pipeline.answer_stream(pipeline.place(model.params), answerable, abstain=False)
        texts = [answer.text for answer in answers]
    return measure(texts, [example.answers or () for example in answerable]).summary()["rouge_l"]


def with_starting_abstention(metadata: ModelMetadata, starting: ModelMetadata) -> ModelMetadata:
    """Returns a new model's metadata, with the calibration of the reader that it started from."""
    logger.warning(
        "Fewer than %d questions were held out, which is too few to calibrate on. The model"
        " abstains as %s does. `msmrc tune` calibrates it on more rows.",
        MIN_QUESTIONS_TO_CALIBRATE,
        metadata.config.model.backbone,
    )
    threshold = {name: value for name, value in starting.tuned.items() if name == _THRESHOLD}
    return dataclasses.replace(
        metadata,
        tuned=metadata.tuned | ({} if has_own_threshold(metadata.config) else threshold),
        calibration=starting.calibration,
        confidence_calibration=starting.confidence_calibration,
    )


def _settings_of(model: StoredModel) -> dict[str, Any]:
    """The settings with which a model answers, as a config for training it further."""
    config = model.metadata.settings({})
    values = values_with(config, Trait.STORED) | {name: config[name] for name in _INHERITED}
    # A tuned threshold goes with its calibration, and is not the user's choice.
    values[f"decode.{_THRESHOLD}"] = model.metadata.config.decode.abstain_threshold
    # A few hundred rows are too few to learn ranking from nothing.
    values["model.relevance_head"] = "relevance" in model.params
    is_public = not model.metadata.config.data.train
    # A calibration holds only for the task that it was made with.
    if is_public and config.task == "onespan" and not model.metadata.calibration:
        values |= _PUBLIC_SPAN_READER
    return values


def _is_set(config: ConfigDict, name: str) -> bool:
    """Whether the config or its caller chose a key's value."""
    origin = origin_of(config)
    was_given = origin is not None and (name in origin.overrides or was_assigned(config, name))
    return was_given or config[name] != KEYS[name].default
