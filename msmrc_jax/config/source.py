"""One entry of `data.train`: a file or a named split, with options of its own.

A config holds it as text, such as `faq.csv:weight=2:style=long:column=question=Query`. A config
file may also give it as a dict, such as `{"path": "faq.csv", "weight": 2}`.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.values import STYLES

_OPTIONS = ("weight", "style", "format", "encoding", "column")
_OPTION_START = re.compile(f":(?=(?:{'|'.join(_OPTIONS)})=)")


@dataclasses.dataclass(frozen=True)
class DataSource:
    """What to read, and how. An empty option leaves the choice to the config's own key.

    Attributes:
        weight: How many times an epoch has each of its questions. May be a fraction.
        style: The length of its answers, "short" or "long".
        columns: `FIELD=NAME` pairs, as in `data.columns`.
    """

    path: str
    weight: float = 1.0
    style: str = ""
    format: str = ""
    encoding: str = ""
    columns: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "DataSource":
        """Reads a source's spelling. The name of an existing file has no options."""
        path, *options = [text] if os.path.exists(text) else _OPTION_START.split(text)
        fields: dict[str, Any] = {"columns": ()}
        for option in options:
            name, _, value = option.partition("=")
            if name == "column":
                fields["columns"] += (value,)
            elif name == "weight":
                fields["weight"] = _checked_weight(value, text)
            elif name == "style" and value not in STYLES:
                raise InputError(f"{text}: the style must be {' or '.join(STYLES)}")
            else:
                fields[name] = value
        return cls(path, **fields)

    @property
    def options(self) -> dict[str, Any]:
        """The options that were given."""
        defaults = vars(DataSource(self.path))
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


def spell_source(source: str | os.PathLike[str] | Mapping[str, Any]) -> str:
    """Returns a source as the text that a config holds, and refuses a mistake in it."""
    if hasattr(source, "items"):  # A dict, or the ConfigDict that one may have become.
        options = dict(source.items())
        if "path" not in options:
            raise InputError(f'the source {options} has no "path"')
        parts = [os.fspath(options.pop("path"))]
        for field, names in dict(options.pop("columns", {})).items():
            parts.append(f"column={field}={names if isinstance(names, str) else ','.join(names)}")
        if unknown := sorted(options.keys() - _OPTIONS):
            known = "path, weight, style, format, encoding or columns"
            raise InputError(f"the source {parts[0]} has the key {unknown[0]!r}; use {known}")
        source = ":".join([*parts, *(f"{name}={value}" for name, value in options.items())])
    text = os.fspath(source)
    DataSource.parse(text)
    return text


def _checked_weight(value: str, source: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(value) <= 1000:
            return float(value)
    raise InputError(f"{source}: the weight must be a number above 0, and at most 1000")


def knows_styles(config: Mapping[str, Any]) -> bool:
    """Whether a config names the style of the answers that it trains on."""
    sources = map(DataSource.parse, config["data.train"])
    return bool(config["decode.style"]) or any(source.style for source in sources)
