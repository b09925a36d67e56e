"""The `msmrc` command: parses flags, runs a command, and turns mistakes into one message."""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from msmrc_jax.cli import flags, process
from msmrc_jax.errors import InputError

_DISTRIBUTED_COMMANDS = ("train", "sweep", "prepare", "evaluate", "answer")


def main(argv: Sequence[str] | None = None) -> int:
    distributed = bool(os.environ.get("MSMRC_DISTRIBUTED"))
    try:
        arguments = flags.parse(sys.argv[1:] if argv is None else argv)
        process.configure()
        if distributed:
            if arguments.command not in _DISTRIBUTED_COMMANDS:
                raise InputError(f"`{arguments.command}` is one process; unset MSMRC_DISTRIBUTED")
            process.join_hosts()
        for plugin in getattr(arguments, "plugin", ()):
            importlib.import_module("msmrc_jax.plugins").load_plugin(plugin)
        status = importlib.import_module(f"msmrc_jax.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # As in `msmrc answer ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (InputError, OSError) as error:
        print(f"msmrc: error: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        print("msmrc: interrupted", file=sys.stderr)
        status = 130
    except Exception:
        if not distributed:
            raise
        traceback.print_exc()
        status = 1
    if distributed:
        # An orderly exit would wait for the other processes, which may be waiting for this one.
        sys.stderr.flush()
        os._exit(status)
    return status
