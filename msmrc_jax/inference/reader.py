"""`Reader`: load a model, and answer questions with it."""

import contextlib
import copy
import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax

from msmrc_jax.answer import Answer
from msmrc_jax.artifacts.stored import StoredModel, open_model
from msmrc_jax.config.keys import READER_SETTINGS
from msmrc_jax.devices.numerics import log_devices
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.inference import answering, networks, streaming
from msmrc_jax.inference.answering import Network
from msmrc_jax.inference.decide import Policy, decide
from msmrc_jax.inference.device import DevicePredictor
from msmrc_jax.inference.engine import PackingEngine
from msmrc_jax.inference.networks import Runtime
from msmrc_jax.inference.workers import Work, Workers
from msmrc_jax.tasks import overrides
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.scores import Scores
from msmrc_jax.workers import available_cores

logger = logging.getLogger(__name__)

T = TypeVar("T")

# One process hands out the work and drives the devices, and it can't keep more than this busy.
_MAX_DEFAULT_WORKERS = 32


class Reader(contextlib.AbstractContextManager["Reader"]):
    """Answers questions from passages. Get one from `Reader.load`; threads may share it."""

    policy: Policy

    def __init__(self, model: StoredModel, runtime: Runtime) -> None:
        self.runtime = runtime
        self._set_up(model)
        spec = model.spec
        if spec.null_answer == "auto" and (spec.task == "onespan" or spec.generative):
            if networks.has_null_answer(self._networks, self.policy):
                self.policy = dataclasses.replace(self.policy, null_answer=True)
            elif spec.generative:  # It was tried with Flan's prompt, which it does not know.
                self._set_up(model.with_settings({"null_answer": "no"}))

    def _set_up(self, model: StoredModel) -> None:
        self.model = model
        runtime = self.runtime
        self.task = networks.reader_task(model, runtime)
        self._engine_with = networks.engine_maker(self.task, runtime)
        self._networks = networks.ranker_networks(model, runtime)
        engine = self._engine_with(model.params)
        self._networks["reader"] = Network(self.task.featurizer, engine, self.task.composer)

        self._platform = platform_of()
        enough = 0 if runtime.workers else self._platform.prediction_characters_before_workers
        default_count = 1 if enough is None else min(available_cores(), _MAX_DEFAULT_WORKERS)
        self._workers = Workers(self._networks, runtime.workers or default_count, enough or 0)

        self.policy = Policy(model.decoding, model.calibration, model.spec.null_answer == "yes")

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        *,
        step: int | None = None,
        revision: str | None = None,
        workers: int = 0,
        **settings: Any,
    ) -> "Reader":
        """Opens a run's folder, an export, or a Hugging Face id or folder.

        Args:
            step: A run's checkpoint. By default its best.
            revision: The branch, tag or commit of a model on the Hub.
            workers: How many processes tokenise and compose for a batch or a stream. 1 keeps that
                in this process. By default a large job on an accelerator gets one for each core.
            settings: These override the model's own, as in `composer="ngram", threshold=0.3` or
                `dtype="float32"`. One that the model would not read is refused.
        """
        runtime = Runtime(workers=READER_SETTINGS["workers"].check(workers))
        return open_reader(open_model(model, step, revision, settings), runtime)

    def answer(
        self,
        question: str,
        passages: str | Sequence[str | Mapping[str, Any]],
        *,
        abstain: bool = True,
        top_k: int | None = None,
        abstain_threshold: float | None = None,
    ) -> Answer:
        """Answers one question. A passage is a string, or `{"text": ..., "id": ..., ...}`.

        `top_k` is the most answers to give, with the alternatives. It and `abstain_threshold`
        overrule the reader's own settings for this call.
        """
        policy = self.policy_for(abstain, top_k=top_k, abstain_threshold=abstain_threshold)
        return answering.answer(self._networks, [Example(question, passages)], policy)[0]

    def answer_batch(
        self,
        examples: Iterable[Example],
        *,
        abstain: bool = True,
        top_k: int | None = None,
        abstain_threshold: float | None = None,
    ) -> list[Answer]:
        """One answer for each example, in order."""
        policy = self.policy_for(abstain, top_k=top_k, abstain_threshold=abstain_threshold)
        return list(self._stream(answering.answer, examples, policy))

    def answer_stream(
        self,
        examples: Iterable[Example],
        *,
        abstain: bool = True,
        top_k: int | None = None,
        abstain_threshold: float | None = None,
    ) -> Iterator[Answer]:
        """Like `answer_batch`, but reads only as far ahead as keeps the device busy."""
        policy = self.policy_for(abstain, top_k=top_k, abstain_threshold=abstain_threshold)
        return self._stream(answering.answer, examples, policy)

    def warm_up(self) -> None:
        """Compiles ahead of time what `answer` needs, so that no first question waits for it."""
        for engine in (network.engine for network in self._networks.values()):
            if isinstance(engine, PackingEngine) and isinstance(engine.compute, DevicePredictor):
                engine.compute.warm_up(engine)
        self.answer("Is it ready?", ["It is ready."], abstain=False)

    def close(self) -> None:
        """Ends any worker processes now. Otherwise they end when the reader is deleted."""
        self._workers.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Training, tuning and studies use the rest.

    def score_stream(self, examples: Iterable[Example]) -> Iterator[Scores]:
        """The first half of answering, which needs the model."""
        return self._stream(answering.score, examples, self.policy)

    def decide(self, batch: Sequence[Scores], policy: Policy) -> list[Answer]:
        """The second half, which can be repeated under other policies."""
        return decide(batch, self.task.composer, policy)

    def policy_for(self, abstain: bool, **settings: Any) -> Policy:
        """The reader's policy, with some `decode` settings changed. None changes nothing."""
        decoding = self.policy.decoding
        if given := {name: value for name, value in settings.items() if value is not None}:
            _, decoding = overrides.with_settings(self.model.spec, decoding, given)
        return dataclasses.replace(self.policy, decoding=decoding, abstain=abstain)

    def with_params(self, params: Params, step: int | None = None) -> "Reader":
        """The same reader with other weights. The two share compiled programs and workers."""
        reader = copy.copy(self)
        reader.model = dataclasses.replace(self.model, params=params, step=step)
        network = dataclasses.replace(self._networks["reader"], engine=self._engine_with(params))
        reader._networks = self._networks | {"reader": network}
        return reader

    def check(self, example: Example) -> Example:
        """Returns the example, unless this model can't answer it as it asks."""
        if not isinstance(example, Example):
            raise InputError(
                f"expected an Example, not a {type(example).__name__};"
                " use Example(question, passages) or read_examples(file)"
            )
        networks.check_style(example.style, self.model.spec)
        return example

    def _stream(self, work: Work[T], examples: Iterable[Example], policy: Policy) -> Iterator[T]:
        """Runs `work` on chunks of the examples, with all the threads, workers and hosts."""
        chunking = self._platform.prediction_chunking
        if self.model.spec.generative:
            chunking = self._platform.search_chunking
        # With one more than there are devices, a chunk is tokenised while another is read.
        threads = len(self.runtime.devices) + chunking.overlapped
        if self._workers.count > 1:
            self._workers.may_start = True
            threads = max(threads, self._workers.count + 1)
        is_shared = self.runtime.uses_all_devices and jax.process_count() > 1
        if is_shared:
            # The context is most of an answer's bytes, and no notebook runs on several hosts.
            policy = dataclasses.replace(policy, keep_context=False)

        run_chunk = functools.partial(self._workers.run, work, self._networks, policy)
        stream = functools.partial(
            streaming.overlapped, run_chunk, chunking=chunking, threads=threads
        )
        checked = map(self.check, examples)
        return streaming.across_hosts(stream, checked) if is_shared else stream(checked)


def open_reader(model: StoredModel, runtime: Runtime, warns_if_uncalibrated: bool = True) -> Reader:
    """A reader for a user: refuses a model that can't answer, and says what it runs on."""
    networks.check_can_answer(model)
    reader = Reader(model, runtime)
    devices = jax.devices() if runtime.uses_all_devices else runtime.devices
    log_devices("Answering", devices, reader.task.describe())
    if warns_if_uncalibrated and model.calibration is None:
        logger.warning(
            "This model's scores are not calibrated, so they are only a guide;"
            " `msmrc tune` calibrates them on labelled data."
        )
    return reader
