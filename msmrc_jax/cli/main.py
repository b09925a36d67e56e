"""The `msmrc` command: parses flags, runs a command, and turns mistakes into one message."""

import importlib
import os
import sys
from collections.abc import Sequence

from msmrc_jax.cli import flags, process
from msmrc_jax.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = flags.parse(sys.argv[1:] if argv is None else argv)
        process.configure()
        status = importlib.import_module(f"msmrc_jax.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As in `msmrc answer ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"msmrc: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("msmrc: interrupted", file=sys.stderr)
        return 130
    return status or 0
