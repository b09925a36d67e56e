"""From a request's body and query to the questions that it asks."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from msmrc_jax.config import READER_SETTINGS
from msmrc_jax.config.key import Key
from msmrc_jax.dataset.reading import Fault
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats import json_text
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.records import example_fields, id_of

# Each alternative is composed on the thread that all clients share.
MAX_TOP_K = 100

SETTING_KEYS = {
    "abstain": Key("abstain", True, "False always gives the best answer there is"),
    "abstain_threshold": READER_SETTINGS["abstain_threshold"],
    "top_k": READER_SETTINGS["top_k"],
}


@dataclasses.dataclass(frozen=True)
class CallSettings:
    """The keywords of `Reader.answer_batch`. Questions with the same ones can share a batch."""

    abstain: bool = True
    abstain_threshold: float | None = None
    top_k: int | None = None

    def updated(self, values: Mapping[str, Any]) -> "CallSettings":
        """Returns these settings, overruled by any that `values` holds."""
        given = {
            name: key.check(values[name])
            for name, key in SETTING_KEYS.items()
            if values.get(name) is not None
        }
        if given.get("top_k", 1) > MAX_TOP_K:
            raise InputError(f"top_k is {given['top_k']}; the limit is {MAX_TOP_K}")
        return dataclasses.replace(self, **given)


class Call(NamedTuple):
    """One question, and how to answer it."""

    example: Example
    settings: CallSettings


def query_settings(query: Mapping[str, str], defaults: CallSettings) -> CallSettings:
    """Reads a URL's parameters. A misspelt one is refused, since it would change nothing."""
    if unknown := query.keys() - SETTING_KEYS.keys():
        raise InputError(f"there is no setting {min(unknown)!r}; use {', '.join(SETTING_KEYS)}")
    return defaults.updated(query)


def parse_body(body: bytes) -> Any:
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"the body is not UTF-8, at byte {error.start}") from None
    return json_text.parse(text, advice="send one record, or a list of them")


def read_record(record: Any, number: int, columns: Columns, settings: CallSettings) -> Call | Fault:
    """Reads a record as `msmrc answer` does. `number` counts from 1, and stands in for an id."""
    try:
        example = Example(**example_fields(record, columns, default_id=number))
        return Call(example, settings.updated(record))
    except InputError as error:
        record_id = id_of(record, columns)
        return Fault(number if record_id is None else record_id, f"record {number}: {error}")
