"""Sweeps: a config file's `get_sweep()` lists the overrides of several runs.

Its `get_table()`, if it has one, gives the fields of a `SweepTable`.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from msmrc_jax.config.loading import call_config_file, flatten, load_config
from msmrc_jax.errors import InputError

_LONGEST_NAME = 120


class SweepRun(NamedTuple):
    """One run. Its name follows from its own entry, so adding or reordering runs moves none."""

    number: int
    name: str
    overrides: dict[str, Any]
    config: ConfigDict
    decodings: list[dict[str, Any]]  # For each evaluation, its changes to the `decode` settings.

    def folder(self, workdir: str) -> str:
        return f"{workdir.rstrip('/')}/{self.name}"


class SweepTable(NamedTuple):
    """What a sweep's runs are evaluated on, and which of the papers' tables is then printed."""

    test: str = ""
    selected_passage: bool = False
    name: str = ""  # Empty is all that have a run.


def load_table(source: str) -> SweepTable:
    fields = call_config_file(source, "get_table", default={})
    if not isinstance(fields, Mapping) or not fields.keys() <= set(SweepTable._fields):
        raise InputError(f"{source}: get_table() must return any of {SweepTable._fields} in a dict")
    return SweepTable(**fields)


def load_sweep(source: str, common_overrides: Mapping[str, Any]) -> list[SweepRun]:
    """Every run of a config file's sweep, checked. `common_overrides` apply to all of them."""
    runs: list[SweepRun] = []
    for index, entry in enumerate(_entries(source)):
        given_name = entry.pop("name", None)
        decodings = list(entry.pop("decodings", [{}]))
        if clashes := sorted(entry.keys() & common_overrides.keys()):
            raise InputError(f"{source} sweeps over {clashes[0]}; leave out --config.{clashes[0]}")
        try:
            config = load_config(source, {**common_overrides, **entry})
        except InputError as error:
            raise InputError(f"run {index} of the sweep: {error}") from error
        overrides = {key: config[key] for key in sorted(entry)}
        name = _folder_name(overrides, given_name)
        # Some file systems ignore case.
        if name.lower() in (run.name.lower() for run in runs):
            raise InputError(f"{source}: get_sweep() lists {name} twice; remove one")
        runs.append(SweepRun(index, name, overrides, config, decodings))
    return runs


def _entries(source: str) -> list[dict[str, Any]]:
    """What `get_sweep()` returns or yields, with each run's overrides by dotted key."""
    sweep = call_config_file(source, "get_sweep")
    entries = list(sweep) if isinstance(sweep, Iterable) else []
    if not entries or not all(isinstance(entry, ConfigDict | Mapping) for entry in entries):
        raise InputError(
            f"{source}: get_sweep() must return a list of overrides, such as"
            f' [{{"seed": 0}}, {{"seed": 1}}], not {sweep!r}'
        )
    return [flatten(entry) for entry in entries]


def _folder_name(overrides: dict[str, Any], given_name: str | None) -> str:
    """As in `loss.word=squared,seed=0`. A hash stands in for what a folder's name can't hold."""
    spelt = ",".join(f"{key}={_spelt(value)}" for key, value in overrides.items()) or "base"
    if given_name:
        spelt = f"{given_name},seed={overrides.get('seed', 0)}"
    name = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", spelt)[:_LONGEST_NAME]
    if name == spelt:
        return name
    return f"{name}-{hashlib.sha256(json.dumps(overrides).encode()).hexdigest()[:8]}"


def _spelt(value: Any) -> str:
    if isinstance(value, tuple):
        return "+".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
