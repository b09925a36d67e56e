"""What a config key is: its type, its allowed values, and how the rest of the package treats it."""

import ast
import contextlib
import dataclasses
import enum
import math
import os
import re
from collections.abc import Callable
from typing import Any

from msmrc_jax.config.source import spell_source
from msmrc_jax.errors import InputError

_TYPE_WORDING = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    type(None): "a number, or auto",
    str: "text",
    tuple: "text, or a list of texts",
}


class Trait(enum.Flag):
    """How a key is treated outside the code that it configures."""

    NONE = 0
    # It acts before or inside the model, so cached scores can't follow a change.
    NEEDS_MODEL = enum.auto()
    # It may change when a run resumes.
    FREE_ON_RESUME = enum.auto()
    # The hosts of one run may give it different values.
    PER_HOST = enum.auto()
    # The prepared rows depend on its value.
    CHANGES_ROWS = enum.auto()
    # The prepared rows depend only on whether it is empty or zero.
    SWITCHES_ROWS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a key allows. `wording` completes the sentence "It must be ..."."""

    allows: Callable[[Any], bool]
    wording: str
    choices: tuple[str, ...] = ()


def one_of(*choices: str) -> Range:
    return Range(lambda value: value in choices, f"one of {', '.join(choices)}", choices)


ANY = Range(lambda value: True, "")
SOURCES = Range(lambda sources: True, "files or named splits")
NAME = Range(bool, "a name")
POSITIVE = Range(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Range(lambda value: value >= 0, "0 or more")
SHARE = Range(lambda value: 0 <= value <= 1, "from 0 to 1")
RATE = Range(lambda value: 0 <= value < 1, "at least 0 and below 1")
COLUMN_PAIRS = Range(
    lambda pairs: all("=" in pair for pair in pairs), "FIELD=NAME pairs, as in question=Query"
)
OPTION_PAIRS = Range(
    lambda pairs: all("=" in pair for pair in pairs), "NAME=VALUE pairs, as in share=0.5"
)


@dataclasses.dataclass(frozen=True)
class Key:
    """One setting. Its type is that of its default.

    A tuple stands for a list of strings, and None for a number that need not be chosen.
    `meaning` is Markdown. It fills the manual's table of keys, and the help of the key's flag.
    """

    name: str
    default: bool | int | float | str | tuple[str, ...] | None
    meaning: str
    range: Range = ANY
    traits: Trait = Trait.NONE

    @property
    def short_name(self) -> str:
        """The name without its section, which is how `Reader.load` and the flags spell it."""
        return self.name.rpartition(".")[2]

    def check(self, value: Any) -> Any:
        """Converts a value, or its spelling as text, to this key's type, and checks its range."""
        if self.default is None and value in (None, "auto"):
            return None
        try:
            converted = self._convert(value)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        except (TypeError, ValueError, KeyError, OverflowError):
            wanted = _TYPE_WORDING[type(self.default)]
            raise InputError(f"{self.name} must be {wanted}, not {value!r}") from None
        if not self.range.allows(converted):
            raise InputError(f"{self.name} must be {self.range.wording}, not {converted!r}")
        return converted

    def _convert(self, value: Any) -> Any:
        if isinstance(self.default, bool):
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        if isinstance(self.default, str):
            return os.fspath(value)
        if isinstance(self.default, tuple):
            if isinstance(value, str | os.PathLike):
                value = _split_list(os.fspath(value), self.range in (COLUMN_PAIRS, OPTION_PAIRS))
            if self.range is SOURCES:
                sources = [value] if hasattr(value, "items") else value
                return tuple(spell_source(source) for source in sources if source)
            return tuple(os.fspath(item) for item in value if item)
        number = float(value)
        converted = int(number) if isinstance(self.default, int) else number
        if isinstance(value, bool) or not math.isfinite(number) or converted != number:
            raise ValueError(value)
        return converted


def setting(
    section: str, default: Any, meaning: str, range: Range = ANY, traits: Trait = Trait.NONE
) -> Any:
    """Declares a dataclass field that the config key `section.FIELD` sets."""
    metadata = {"section": section, "key": Key("", default, meaning, range, traits)}
    return dataclasses.field(default=default, metadata=metadata)


def keys_of(settings: Any) -> dict[str, Key]:
    """The config keys of a dataclass's fields, by the field's name."""
    keys = {}
    for field in dataclasses.fields(settings):
        if field.metadata:
            name = f"{field.metadata['section']}.{field.name}".removeprefix(".")
            keys[field.name] = dataclasses.replace(field.metadata["key"], name=name)
    return keys


def _split_list(text: str, pairs: bool) -> list[str]:
    """The items of `a,b`, `[a, b]` or `("a", "b")`.

    A comma stays where it is quoted, or is part of an existing file's name. Among `pairs`, it also
    stays unless a new `NAME=` follows, so that `passages=Intro,Body` is one pair.
    """
    if os.path.exists(text):
        return [text]
    if text.startswith(("(", "[")):
        with contextlib.suppress(ValueError, SyntaxError):
            items = ast.literal_eval(text)
            if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
                return list(items)
        text = text[1:-1]
    separator = r",(?=[^,=]*=|\s*$)" if pairs else ","
    return [item.strip(" '\"") for item in re.split(separator, text)]
