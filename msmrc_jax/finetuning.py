"""Training that goes on from a working reader, whose settings it keeps."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.artifacts.stored import StoredModel, open_rankers
from msmrc_jax.config.answering import as_config_values
from msmrc_jax.config.loading import chosen_values, flatten, resolve
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.evaluation.tuning import change_in_words
from msmrc_jax.example import Example
from msmrc_jax.inference.networks import Runtime, check_can_answer
from msmrc_jax.inference.reader import Reader

logger = logging.getLogger(__name__)

# These training keys say which heads a reader has, and what they have learnt.
_HEAD_KEYS = (
    "model.relevance_hidden_layer",
    "model.max_spans",
    "loss.boundary_weight",
    "loss.beta_start",
    "loss.beta_end",
    "loss.rationale",
    "loss.rationale_boundary_weight",
)
# A public reader's word scores start at random, so at first its pointer must carry the answer.
_PUBLIC_SPAN_READER = {"task": "multispan", "decode.pointer_weight": 0.5}
# A generator that is only ever shown answers forgets how to say that there is none.
_NULL_GENERATOR = {"data.sample_passages": True, "data.unanswerable_share": 0.25}


def with_inherited(config: ConfigDict, start: StoredModel) -> ConfigDict:
    """Returns the config with what it leaves to the starting model filled in.

    That is `model.null_answer=auto`, and under `model.inherit` each setting that was not chosen.
    """
    chosen = chosen_values(config)
    if chosen.get("model.null_answer") == "auto":
        del chosen["model.null_answer"]
    elif not config.model.inherit:
        return config
    check_can_answer(start)
    inherited = _settings_of(start) if config.model.inherit else {}
    inherited["model.null_answer"] = start.spec.null_answer
    if start.spec.null_answer == "auto":
        has_null_answer = Reader(start, Runtime()).policy.null_answer
        inherited["model.null_answer"] = "yes" if has_null_answer else "no"
    if config.model.inherit and start.spec.generative and inherited["model.null_answer"] == "yes":
        inherited |= _NULL_GENERATOR
    return resolve(chosen, defaults=flatten(config) | inherited)


def finish(
    trained: StoredModel, start: StoredModel, examples: Sequence[Example], runtime: Runtime
) -> StoredModel:
    """Compares a trained model with its start, whose calibration it takes if it has none."""
    fit = start.calibration
    if fit and not trained.calibration and fit.ranker == trained.decoding.ranker:
        fit = dataclasses.replace(fit, step=trained.step)
        trained = dataclasses.replace(trained, calibration=fit)
    if trained.params:
        rankers = open_rankers(start.decoding, start, start.folder)
        before = _measured(dataclasses.replace(start, rankers=rankers), examples, runtime)
        change, is_worse = change_in_words(before, _measured(trained, examples, runtime))
        if is_worse:
            logger.warning("Training made the model worse than %s. %s", start.name, change)
        else:
            logger.info("Training is done. %s", change)
    return trained


def _measured(model: StoredModel, examples: Sequence[Example], runtime: Runtime) -> Measurements:
    if not model.spec.knows_styles:
        examples = [dataclasses.replace(example, style=None) for example in examples]
    with Reader(model, runtime) as reader:
        texts = [answer.text for answer in reader.answer_batch(examples)]
    return measure(texts, [example.answers or () for example in examples])


def _settings_of(model: StoredModel) -> dict[str, Any]:
    """The settings with which a model answers, as a config for training it further."""
    values = as_config_values(model.spec, model.decoding)
    if model.training:
        values |= {name: model.training.config[name] for name in _HEAD_KEYS}
    # A few hundred rows are too few to learn ranking from nothing.
    values["model.relevance_head"] = "relevance" in model.params
    values["data.unanswerable_share"] = 0.0
    # A calibration holds only for the task that it was made with.
    if not model.training and model.spec.task == "onespan" and not model.calibration:
        values |= _PUBLIC_SPAN_READER
    return values
