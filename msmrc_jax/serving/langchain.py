"""A LangChain runnable that answers from a retriever's documents."""

from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig

from msmrc_jax.answer import Answer
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.inference.reader import Reader

Input = Mapping[str, Any]


class ReaderRunnable(Runnable[Input, Answer]):
    """Takes `{"question": text, "context": documents}`, and gives an `Answer`.

    Its spans carry their document's id and metadata. `invoke`, `batch` and `bind` take the
    keywords of `Reader.answer`, such as `top_k`.
    """

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def invoke(self, input: Input, config: RunnableConfig | None = None, **settings: Any) -> Answer:
        return self.batch([input], config, **settings)[0]

    def batch(
        self,
        inputs: list[Input],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **settings: Any,
    ) -> list[Answer]:
        """The inputs share the model's batches, unless each is to fail by itself."""
        if return_exceptions:
            return super().batch(inputs, config, return_exceptions=True, **settings)

        def answer_all(inputs: list[Input]) -> list[Answer | Exception]:
            return list(self.reader.answer_batch(map(_example, inputs), **settings))

        return self._batch_with_config(answer_all, inputs, config)


def _example(input: Input) -> Example:
    if not isinstance(input, Mapping) or not {"question", "context"} <= input.keys():
        raise InputError('the input must be {"question": text, "context": documents}')
    context = input["context"]
    items = [context] if isinstance(context, str | Document) else context
    documents = [Document(item) if isinstance(item, str) else item for item in items]
    return Example(
        input["question"],
        [document.page_content for document in documents],
        passage_ids=[document.id for document in documents],
        passage_metadata=[document.metadata for document in documents],
    )
