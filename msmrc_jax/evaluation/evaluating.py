"""All the figures of a model's answers to labelled data, and their record in a run's folder."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from msmrc_jax import atomic, storage
from msmrc_jax.answer import Answer
from msmrc_jax.config import Trait, values_with
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.abstention import abstention_figures
from msmrc_jax.evaluation.drift import drift_figures
from msmrc_jax.evaluation.scoring import score_examples
from msmrc_jax.example import Example, references_of

_FOLDER = "evaluations"


class Evaluation(NamedTuple):
    """What `evaluate --save` keeps. `settings` holds the config keys that decoding depends on."""

    data: str
    fingerprint: str
    references: str
    abstain: bool
    passages_per_question: float
    step: int | None
    settings: dict[str, Any]
    figures: dict[str, Any]


def labelled(examples: Sequence[Example], references: str, name: str) -> list[Example]:
    kept = [example for example in examples if references_of(example, references) is not None]
    if not kept:
        wanted = "answers" if references == "answers" else "well-formed answers"
        raise InputError(f"{name} has no {wanted} to score against; use `msmrc answer`")
    return kept


def all_figures(
    answers: Sequence[Answer],
    examples: Sequence[Example],
    references: str,
    generative: bool,
    **options: bool,
) -> dict[str, Any]:
    """`options` are those of `score_examples`."""
    texts, spans = [answer.text for answer in answers], [answer.spans for answer in answers]
    result = score_examples(texts, examples, reference_kind=references, spans=spans, **options)
    answerable = [bool(references_of(example, references)) for example in examples]
    result |= abstention_figures([answer.score for answer in answers], answerable)
    return result | (drift_figures(answers, examples, references) if generative else {})


def decoding_keys(config: ConfigDict) -> dict[str, Any]:
    return values_with(config, Trait.STORED)


def save(folder: Path, evaluation: Evaluation) -> None:
    """Replaces an earlier record of the same rows, checkpoint and settings."""
    identity = json.dumps(evaluation._replace(data="", figures={}))
    name = hashlib.sha256(identity.encode()).hexdigest()[:16]
    atomic.write_json(folder / _FOLDER / f"{name}.json", evaluation._asdict())


def saved(folder: Path) -> list[Evaluation]:
    found = []
    for path in storage.children(folder / _FOLDER):
        if path.suffix == ".json" and not path.name.startswith("."):
            try:
                found.append(Evaluation(**json.loads(path.read_bytes())))
            except (ValueError, TypeError) as error:
                raise InputError(f"{path} is damaged ({error}); delete it") from error
    return found
