"""`Reader`: load a model, and answer questions with it."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from jax.sharding import Mesh

from msmrc_jax.answer import Answer
from msmrc_jax.artifacts.stored import StoredModel, open_model
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.inference.pipeline import Pipeline
from msmrc_jax.tasks.registry import build_task

logger = logging.getLogger(__name__)


class Reader:
    """Answers questions from passages. Get one from `Reader.load`; threads may share it."""

    def __init__(
        self, model: StoredModel, settings: Mapping[str, Any], mesh: Mesh | None = None
    ) -> None:
        self._pipeline = open_pipeline(model, settings, mesh)
        self._params = self._pipeline.place(model.params)
        if self._pipeline.calibration is None:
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
    ) -> Answer:
        """Answers one question. A passage is a string or `{"text": ..., "id": ...}`."""
        return self.answer_batch([Example(question, passages)], abstain=abstain)[0]

    def answer_batch(self, examples: Iterable[Example], *, abstain: bool = True) -> list[Answer]:
        """One answer for each example, in order."""
        return list(self.answer_stream(examples, abstain=abstain))

    def answer_stream(
        self, examples: Iterable[Example], *, abstain: bool = True
    ) -> Iterator[Answer]:
        """Like `answer_batch`, but reads only as far ahead as keeps the device busy."""
        return self._pipeline.answer_stream(self._params, _checked(examples), abstain)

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
    task = build_task(config, metadata.architecture, model.tokenizer)
    return Pipeline(task, metadata.calibration, mesh)


def _checked(examples: Iterable[Example]) -> Iterator[Example]:
    for example in examples:
        if not isinstance(example, Example):
            raise InputError(
                f"expected an Example, not a {type(example).__name__};"
                " use Example(question, passages) or read_examples(file)"
            )
        yield example
