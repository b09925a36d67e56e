"""`model.prompt`: the text that a generator reads around the question and the passage."""

import re

from msmrc_jax.config.answering import ModelSpec
from msmrc_jax.errors import InputError
from msmrc_jax.text.tokenizer import Tokenizer

# One of the templates with which Flan's models were taught SQuAD.
_NAMED = {"flan": "Read this and answer the question\n\n{passage}\n\n{question}"}
_FIELD = re.compile(r"\{(?:question|passage)\}")


class Prompt:
    """The ids of a prompt's text before, between and after its two fields."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        template = template_of(spec)
        before, between, after = (part.strip() for part in _FIELD.split(template))
        frame = tokenizer.pair_frame()
        self._before = frame.before + _ids(tokenizer, before, mid_text=False)
        self._between = _ids(tokenizer, between, mid_text=True)
        self._after = _ids(tokenizer, after, mid_text=True)
        self._question_is_first = template.index("{question}") < template.index("{passage}")

        length = len(self._before + self._between + self._after + frame.after)
        if length + spec.max_question_length + spec.window_overlap >= spec.max_length:
            raise InputError(
                f"model.prompt takes {length} tokens, which leaves no room for a passage in"
                f" model.max_length ({spec.max_length}); shorten it"
            )

    def around_passage(self, question_ids: list[int]) -> tuple[list[int], list[int]]:
        """Returns the ids before the passage, and those after it."""
        if self._question_is_first:
            return self._before + question_ids + self._between, self._after
        return self._before, self._between + question_ids + self._after


def template_of(spec: ModelSpec) -> str:
    """The prompt's text, with the fields `{question}` and `{passage}`."""
    return _NAMED.get(spec.prompt, spec.prompt)


def _ids(tokenizer: Tokenizer, text: str, mid_text: bool) -> list[int]:
    return tokenizer.encode(text, mid_text=mid_text).ids.tolist() if text else []
