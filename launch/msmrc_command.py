"""What a launcher needs to know about the msmrc arguments that it passes on."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]


class UsageError(Exception):
    """A command that can't work. It is refused before anything is paid for."""


class Flag(NamedTuple):
    """A flag with a value, which is the end of the word at `position`."""

    name: str
    value: str
    position: int


class Job(NamedTuple):
    name: str
    msmrc_arguments: list[str]


def flags(msmrc_arguments: list[str]) -> Iterator[Flag]:
    """Yields each `--name=value` and `--name value`."""
    for position, word in enumerate(msmrc_arguments):
        if not word.startswith("--"):
            continue
        name, equals, value = word.partition("=")
        if equals:
            yield Flag(name, value, position)
        elif position + 1 < len(msmrc_arguments):
            yield Flag(name, msmrc_arguments[position + 1], position + 1)


def saves_checkpoints(msmrc_arguments: list[str]) -> bool:
    """Whether the command saves on SIGTERM, and goes on from there when it is run again."""
    return msmrc_arguments[0] in ("train", "sweep")


def require_lasting_outputs(msmrc_arguments: list[str]) -> None:
    """Refuses paths on a cloud worker's own disk, which vanishes with the worker."""
    for name, path, _ in flags(msmrc_arguments):
        is_lasting = path == "-" or path.startswith("/") or "://" in path
        if name in ("--workdir", "--output", "--per-example") and not is_lasting:
            raise UsageError(
                f"{name} {path} would be lost with the worker; "
                "give a gs:// path, or an absolute path on a shared mount"
            )


def jobs(name: str, msmrc_arguments: list[str]) -> list[Job]:
    """One job for each run of a sweep, named NAME-INDEX. Any other command is one job."""
    given_flags = {word.partition("=")[0] for word in msmrc_arguments}
    if msmrc_arguments[0] != "sweep" or given_flags & {"--only", "--list"}:
        return [Job(name, msmrc_arguments)]
    return [
        Job(f"{name}-{index}", [*msmrc_arguments, f"--only={index}"])
        for index in _sweep_indices(msmrc_arguments)
    ]


def _sweep_indices(msmrc_arguments: list[str]) -> list[int]:
    """Asks msmrc, on this machine, for the sweep's runs. That also checks each run's config."""
    environment = dict(os.environ)
    environment.pop("MSMRC_DISTRIBUTED", None)
    search_path = [environment.get("PYTHONPATH"), str(CHECKOUT)]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    listing = subprocess.run(
        [sys.executable, "-m", "msmrc_jax", *msmrc_arguments, "--list"],
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if listing.returncode:
        last_line = listing.stderr.strip().rpartition("\n")[2]
        raise UsageError(f"msmrc, run by this Python, could not list the sweep: {last_line}")
    return [run["index"] for run in json.loads(listing.stdout)]
