"""The `msmrc` command: parses flags, runs a command, and gives a failure its message and status."""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from msmrc_jax import errors
from msmrc_jax.cli import flags, output, process
from msmrc_jax.devices import chips
from msmrc_jax.errors import InputError
from msmrc_jax.plugins import load_plugin

# Launchers restart a job after INFRASTRUCTURE_FAULT, and give up after MISTAKE.
BUG = 1
MISTAKE = 2
INFRASTRUCTURE_FAULT = 75  # EX_TEMPFAIL in sysexits.h
INTERRUPTED = 130
CLOSED_PIPE = 141

_DISTRIBUTED_COMMANDS = ("train", "sweep", "prepare", "evaluate", "answer")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    is_distributed = bool(os.environ.get("MSMRC_DISTRIBUTED"))
    try:
        arguments = flags.parse(sys.argv[1:] if argv is None else argv)
        return _run(arguments, is_distributed)
    except (Exception, KeyboardInterrupt, process.Terminated) as error:
        status = _report(error)
        if status == BUG:
            if not is_distributed:
                raise
            traceback.print_exc()
    if is_distributed:
        # An orderly exit would wait for the other processes, which may be waiting for this one.
        sys.stderr.flush()
        os._exit(status)
    return status


def _run(arguments: argparse.Namespace, is_distributed: bool) -> int:
    process.configure()
    if is_distributed:
        if arguments.command not in _DISTRIBUTED_COMMANDS:
            raise InputError(f"`{arguments.command}` is one process; unset MSMRC_DISTRIBUTED")
        process.join_hosts()
    if arguments.topology:  # JAX reads these switches on import, which a plugin may cause.
        chips.prepare_environment(arguments.topology)
    arguments.plugin_modules = [load_plugin(name) for name in arguments.plugin]
    module = importlib.import_module(f"msmrc_jax.cli.{arguments.module}")
    status = getattr(module, arguments.command)(arguments)
    sys.stdout.flush()
    return status or 0


def _report(error: BaseException) -> int:
    """Prints one line on a failure that is not a bug, and returns its exit status."""
    if isinstance(error, BrokenPipeError):  # As in `msmrc answer ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    if isinstance(error, KeyboardInterrupt):
        return _say("interrupted", INTERRUPTED)
    if isinstance(error, process.Terminated):
        return _say(f"stopped by {error}", error.status)
    if isinstance(error, errors.InfrastructureError):
        return _say(f"error: {error}", INFRASTRUCTURE_FAULT)

    fault = errors.device_fault(error)
    if fault and fault.startswith("RESOURCE_EXHAUSTED"):  # A restart would run out of memory again.
        return _say(f"error: {fault}. In training, try {output.MEMORY_ADVICE}", MISTAKE)
    is_device_fault = fault and not fault.startswith(("INVALID_ARGUMENT", "UNIMPLEMENTED"))
    if is_device_fault or errors.is_infrastructure_fault(error):
        message = f"a host, device or service failed ({errors.summary(error)})"
        return _say(f"error: {message}; run the same command again", INFRASTRUCTURE_FAULT)
    if isinstance(error, InputError | OSError):
        return _say(f"error: {error}", MISTAKE)
    if interruption := _interruption_behind(error):
        return _report(interruption)
    return BUG


def _interruption_behind(error: BaseException) -> BaseException | None:
    """A signal can arrive anywhere, and a library's `finally` may then fail and hide it."""
    earlier = error.__context__
    while earlier and not isinstance(earlier, KeyboardInterrupt | process.Terminated):
        earlier = earlier.__context__
    return earlier


def _say(message: str, status: int) -> int:
    print(f"msmrc: {output.escape_controls(message)}", file=sys.stderr)
    return status
