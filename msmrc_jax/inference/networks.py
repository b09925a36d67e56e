"""Sets a stored model and its rankers up to run on this machine."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.config.answering import GeneratorDecoding, ModelSpec, SpanDecoding
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.inference import answering
from msmrc_jax.inference.answering import Network, Networks
from msmrc_jax.inference.decide import Policy, score_signals
from msmrc_jax.inference.device import DevicePredictor
from msmrc_jax.inference.engine import Engine
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.registry import CROSS_ENCODER, TASKS
from msmrc_jax.tasks.task import Task

# Model-written questions, to find out whether a reader has a null answer.
_PASSAGE = "The old bridge was built in 1902 by Anna Berg. It is 80 metres long."
_ANSWERABLE = ("When was the old bridge built?", "How long is the old bridge?")
_UNANSWERABLE = (
    "When was the old tunnel closed?",
    "Who destroyed the old bridge?",
    "How long is the new railway?",
    "How much did the old bridge cost?",
)


@dataclasses.dataclass(frozen=True)
class Runtime:
    """How this machine does the work. It is never stored, and changes no answer."""

    workers: int = 0  # As `data.workers`.
    attention_backend: str = "auto"
    # Whether the work is shared by the devices of all hosts, which must then make the same calls.
    uses_all_devices: bool = False

    @property
    def devices(self) -> list[Any]:
        return jax.local_devices() if self.uses_all_devices else jax.local_devices()[:1]


def reader_task(model: StoredModel, runtime: Runtime) -> Task:
    check_style(model.decoding.style, model.spec)
    parts = TASKS[model.spec.task]
    backend = runtime.attention_backend
    task = Task(parts, model.spec, model.decoding, model.tokenizer, attention_backend=backend)
    # Whatever composing needs, such as a parser or a plugin, is missed now and not hours later.
    task.composer.answers([], model.decoding)
    return task


def engine_maker(task: Task, runtime: Runtime) -> Callable[[Params], Engine]:
    """A function from the task's weights to an engine that runs them."""
    if task.engine == "jax":
        return DevicePredictor(task, runtime.devices).engine
    from msmrc_jax.inference.onnx_engine import onnx_engine

    return functools.partial(onnx_engine, task)


def ranker_networks(model: StoredModel, runtime: Runtime) -> dict[str, Network]:
    """The model's cross-encoders, by role. They compute in its type, and with its engine."""
    decoding = model.decoding
    names = {"ranker": decoding.ranker}
    if decoding.shortlist:
        names["shortlist_ranker"] = decoding.shortlist_ranker
    networks = {}
    for role, name in names.items():
        if ranker := model.rankers.get(name):
            spec = dataclasses.replace(ranker.spec, dtype=model.spec.dtype)
            task = Task(CROSS_ENCODER, spec, SpanDecoding(engine=decoding.engine), ranker.tokenizer)
            engine = engine_maker(task, runtime)(ranker.params)
            networks[role] = Network(task.featurizer, engine, task.composer)
    return networks


def has_null_answer(networks: Networks, policy: Policy) -> bool:
    """Whether a public reader was trained to find no answer, as on SQuAD 2.0.

    Nothing in a checkpoint's files says so. But only such a reader prefers its null answer when a
    passage is on a question's topic and lacks the answer.
    """

    def refuses(question: str) -> bool:
        (scores,) = answering.score(networks, [Example(question, _PASSAGE)], policy)
        return score_signals(scores)[1] < 0

    if isinstance(policy.decoding, GeneratorDecoding):
        # One that was never taught Flan's word does not say it by chance, so one refusal tells.
        return any(map(refuses, _UNANSWERABLE)) and not all(map(refuses, _ANSWERABLE))
    refusals = sum(map(refuses, _UNANSWERABLE))
    return 2 * refusals > len(_UNANSWERABLE) and not any(map(refuses, _ANSWERABLE))


def check_can_answer(model: StoredModel) -> None:
    if model.spec.task == "onespan" and "pointer" not in model.params:
        other_use = "as the ranker, or " if "relevance" in model.params else ""
        raise InputError(
            f"{model.name} has no head that was trained to answer questions. Use it {other_use}as"
            " model.backbone in `msmrc train`; to answer without training, use a SQuAD checkpoint"
            " such as distilbert/distilbert-base-cased-distilled-squad, or a T5 or BART"
        )


def check_style(style: str | None, spec: ModelSpec) -> None:
    if style and not spec.knows_styles:
        raise InputError(
            "this model was not trained on answers of a named style, so it can't give"
            f" {style} ones; leave the style out"
        )
