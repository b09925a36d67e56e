"""Run msmrc as several cooperating processes on this machine.

python launch/local.py --processes 2 -- train --config=multispan_small --workdir=runs/x
"""

import argparse
import contextlib
import ctypes
import os
import shlex
import signal
import socket
import subprocess
import sys

import msmrc_command
from arguments import Parser, at_least
from statuses import ABORTED, CRASH, INFRASTRUCTURE_FAULT, MISTAKE

_FORWARDED_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_PR_SET_PDEATHSIG = 1  # Linux's request for a signal when the parent dies.


class Supervisor:
    """Starts the processes, passes signals on to them, and waits for all of them to exit."""

    def __init__(self, command: list[str], grace_seconds: int) -> None:
        self.was_signalled = False
        self._command = command
        self._grace_seconds = grace_seconds
        self._running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}  # By pid, with index.
        for number in _FORWARDED_SIGNALS:
            signal.signal(number, self._forward)
        signal.signal(signal.SIGALRM, lambda *_: self._send(signal.SIGKILL))

    def run(self, environments: list[dict[str, str]]) -> list[int]:
        """Runs one process in each environment. Returns the statuses other than 0, as they came."""
        # Held back until all have started, so that no process misses a signal.
        signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED_SIGNALS)
        for index, environment in enumerate(environments):
            process = _start(self._command, environment)
            self._running[process.pid] = index, process
            _report(f"process {index}: pid {process.pid}")
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED_SIGNALS)

        failures: list[int] = []
        while self._running:
            if status := self._wait_for_one():
                if not failures:
                    signal.alarm(self._grace_seconds)
                failures.append(status)
        signal.alarm(0)
        return failures

    def _wait_for_one(self) -> int:
        """Returns the status of the next process that exits, as a shell would give it."""
        pid, wait_status = os.wait()
        while pid not in self._running:  # An orphan, handed to us as process 1 of a container.
            pid, wait_status = os.wait()
        index, process = self._running.pop(pid)
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)  # Any workers that it left behind.
        status = process.returncode if process.returncode >= 0 else 128 - process.returncode
        _report(f"process {index}: exit status {status}")
        return status

    def _forward(self, number: int, _frame: object) -> None:
        self.was_signalled = True
        self._send(number)

    def _send(self, number: int) -> None:
        for pid in self._running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def make_parser() -> Parser:
    parser = Parser(__doc__)
    parser.add_argument("--processes", type=at_least(1), required=True, metavar="N")
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument(
        "--cpu-devices", type=at_least(1), metavar="K", help="give each process K CPU devices"
    )
    devices.add_argument("--gpus", action="store_true", help="give process I the Ith visible GPU")
    parser.add_grace(90, "after one process fails, kill the others this much later")
    return parser


def process_environments(args: argparse.Namespace) -> list[dict[str, str]]:
    """The variables that make each process join the others, at a port that is free now."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environments = []
    for index in range(args.processes):
        environment = {
            "MSMRC_DISTRIBUTED": f"127.0.0.1:{port}",
            "MSMRC_PROCESS_COUNT": str(args.processes),
            "MSMRC_PROCESS_INDEX": str(index),
        }
        if args.cpu_devices:
            environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(args.cpu_devices)}
        if args.gpus:
            environment["JAX_LOCAL_DEVICE_IDS"] = str(index)
        environments.append(environment)
    return environments


def should_restart(failures: list[int], msmrc_arguments: list[str]) -> bool:
    """The peers of a process that crashes or finds a mistake report a fault too: they lost it."""
    outputs = [
        flag.value for flag in msmrc_command.flags(msmrc_arguments) if flag.name == "--output"
    ]
    would_repeat_answers = msmrc_arguments[0] == "answer" and outputs in ([], ["-"])
    has_other_cause = MISTAKE in failures or CRASH in failures
    has_fault = INFRASTRUCTURE_FAULT in failures or ABORTED in failures
    return has_fault and not has_other_cause and not would_repeat_answers


def _start(command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    launcher_pid = os.getpid()

    def before_exec() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != launcher_pid:  # It died before the request above took hold.
            os._exit(1)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED_SIGNALS)

    # In its own session, a process hears of Ctrl-C once, from us, and not from the terminal too.
    return subprocess.Popen(
        command, env=os.environ | environment, start_new_session=True, preexec_fn=before_exec
    )


def _report(event: str) -> None:
    # One write, so that the processes' output cannot land inside the line.
    with contextlib.suppress(BrokenPipeError):  # Ctrl-C also ends a `| tee`.
        os.write(sys.stderr.fileno(), f"{event}\n".encode())


def main() -> int:
    args = make_parser().parse()
    command = [sys.executable, "-m", "msmrc_jax", *args.msmrc_arguments]
    if args.dry_run:
        for environment in process_environments(args):
            assignments = [f"{name}={value}" for name, value in environment.items()]
            print(*assignments, shlex.join(command), "&")
        print("wait")
        return 0

    supervisor = Supervisor(command, args.grace)
    failures = supervisor.run(process_environments(args))
    for restart in range(1, args.max_restarts + 1):
        if supervisor.was_signalled or not should_restart(failures, args.msmrc_arguments):
            break
        _report(f"restart {restart} of at most {args.max_restarts}")
        failures = supervisor.run(process_environments(args))
    if MISTAKE in failures:
        return MISTAKE
    return failures[0] if failures else 0


if __name__ == "__main__":
    sys.exit(main())
