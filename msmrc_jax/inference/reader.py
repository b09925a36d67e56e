"""`Reader`: load a model, and answer questions with it."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from jax.sharding import Mesh

from msmrc_jax.answer import Answer
from msmrc_jax.artifacts.stored import StoredModel, open_model
from msmrc_jax.config import READER_SETTINGS
from msmrc_jax.config.source import knows_styles
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.inference.null_answer import has_null_answer
from msmrc_jax.inference.pipeline import Pipeline, has_own_threshold
from msmrc_jax.tasks.registry import build_task

logger = logging.getLogger(__name__)


class Reader:
    """Answers questions from passages. Get one from `Reader.load`; threads may share it."""

    def __init__(
        self, model: StoredModel, settings: Mapping[str, Any], mesh: Mesh | None = None
    ) -> None:
        self._pipeline = open_pipeline(model, settings, mesh)
        self._params = self._pipeline.place(model.params)
        self._knows_styles = knows_styles(model.metadata.config)
        if self._pipeline.abstention.calibration is None:
            logger.warning(
                "This model's scores are not calibrated, so they are only a guide;"
                " `msmrc tune` calibrates them on labelled data."
            )

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        *,
        step: int | None = None,
        revision: str | None = None,
        **settings: Any,
    ) -> "Reader":
        """Opens a run's folder, an export, or a Hugging Face id or folder.

        A run opens at its best checkpoint unless `step` names another. `revision` pins a model on
        the Hub to a branch, tag or commit. `settings` override the config's `decode` keys, as in
        `Reader.load(run, composer="ngram", threshold=0.3)`. Two more say how the work is done:

        dtype: "float32", "bfloat16", or "auto", which is bfloat16 on an accelerator. By default a
            trained model keeps its own, and a public checkpoint takes "auto".
        workers: how many processes tokenise and compose for a batch or a stream. 1 keeps that in
            this process. By default a large job on an accelerator gets one for each core.
        """
        return cls(open_model(model, step, revision), settings)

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
        examples = [Example(question, passages)]
        return self.answer_batch(
            examples, abstain=abstain, top_k=top_k, abstain_threshold=abstain_threshold
        )[0]

    def answer_batch(
        self,
        examples: Iterable[Example],
        *,
        abstain: bool = True,
        top_k: int | None = None,
        abstain_threshold: float | None = None,
    ) -> list[Answer]:
        """One answer for each example, in order."""
        return list(
            self.answer_stream(
                examples, abstain=abstain, top_k=top_k, abstain_threshold=abstain_threshold
            )
        )

    def answer_stream(
        self,
        examples: Iterable[Example],
        *,
        abstain: bool = True,
        top_k: int | None = None,
        abstain_threshold: float | None = None,
    ) -> Iterator[Answer]:
        """Like `answer_batch`, but reads only as far ahead as keeps the device busy."""
        given = {"top_k": top_k, "abstain_threshold": abstain_threshold}
        overrides = {
            name: READER_SETTINGS[name].check(value)
            for name, value in given.items()
            if value is not None
        }
        checked = _checked(examples, self._knows_styles)
        return self._pipeline.answer_stream(self._params, checked, abstain, **overrides)

    def warm_up(self) -> None:
        """Compiles ahead of time what `answer` needs, so that no first question waits for it."""
        self._pipeline.warm_up(self._params)
        self.answer("Is it ready?", ["It is ready."], abstain=False)

    def close(self) -> None:
        """Ends any worker processes now. Otherwise they end when the reader is deleted."""
        self._pipeline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_pipeline(
    model: StoredModel, settings: Mapping[str, Any], mesh: Mesh | None = None
) -> Pipeline:
    """The pipeline of a model that can answer, with `settings` over its own."""
    metadata = model.metadata
    if metadata.config.task == "onespan" and "pointer" not in model.params:
        other_use = "as the ranker, or " if "relevance" in model.params else ""
        raise InputError(
            f"{metadata.config.model.backbone} has no head that was trained to answer questions."
            f" Use it {other_use}as model.backbone in `msmrc train`; to answer without training,"
            " use a SQuAD checkpoint such as distilbert/distilbert-base-cased-distilled-squad, or a"
            " T5 or BART"
        )
    # The stored number of workers suited the machine that trained the model.
    config = metadata.settings({"workers": 0, **settings})
    if config.decode.style and not knows_styles(metadata.config):
        raise _style_error(config.decode.style)
    task = build_task(config, metadata.architecture, model.tokenizer)
    pipeline = Pipeline(task, metadata.calibration, mesh, metadata.confidence_calibration)

    null_answer = pipeline.abstention.null_answer
    if config.model.null_answer == "auto" and config.task == "onespan":
        null_answer = has_null_answer(pipeline, pipeline.place(model.params))
    # A threshold that was stored with no calibration is one that the user gave to `tune`.
    was_stored = "abstain_threshold" in metadata.tuned and not metadata.calibration
    user_threshold = "abstain_threshold" in settings or has_own_threshold(metadata.config)
    pipeline.abstention = dataclasses.replace(
        pipeline.abstention, null_answer=null_answer, user_threshold=user_threshold or was_stored
    )
    return pipeline


def _style_error(style: str) -> InputError:
    return InputError(
        "this model was not trained on answers of a named style, so it can't give"
        f" {style} ones; leave the style out"
    )


def _checked(examples: Iterable[Example], allow_style: bool) -> Iterator[Example]:
    for example in examples:
        if not isinstance(example, Example):
            raise InputError(
                f"expected an Example, not a {type(example).__name__};"
                " use Example(question, passages) or read_examples(file)"
            )
        if example.style and not allow_style:
            raise _style_error(example.style)
        yield example
