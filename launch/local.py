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

from arguments import Parser, at_least

FORWARDED = {signal.SIGTERM, signal.SIGINT}
PR_SET_PDEATHSIG = 1


def parse() -> argparse.Namespace:
    parser = Parser(__doc__)
    parser.add_argument("--processes", type=at_least(1), required=True, metavar="N")
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument(
        "--cpu-devices", type=at_least(1), metavar="K", help="give each process K CPU devices"
    )
    devices.add_argument("--gpus", action="store_true", help="give process I the Ith visible GPU")
    parser.add_grace(90, "after one process fails, kill the others this much later")
    return parser.parse()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def variables(args: argparse.Namespace, index: int, port: int) -> dict[str, str]:
    chosen = {
        "MSMRC_DISTRIBUTED": f"127.0.0.1:{port}",
        "MSMRC_PROCESS_COUNT": str(args.processes),
        "MSMRC_PROCESS_INDEX": str(index),
    }
    if args.cpu_devices:
        chosen |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(args.cpu_devices)}
    if args.gpus:
        chosen["JAX_LOCAL_DEVICE_IDS"] = str(index)
    return chosen


def start(command: list[str], extra: dict[str, str]) -> subprocess.Popen[bytes]:
    launcher = os.getpid()

    def before_exec() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != launcher:  # it died before the request above took hold
            os._exit(1)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, FORWARDED)

    # In its own session, a child hears of Ctrl-C once, from us, and not from the terminal too.
    return subprocess.Popen(
        command, env=os.environ | extra, start_new_session=True, preexec_fn=before_exec
    )


def report(index: int, event: str) -> None:
    # One write, so that the children's output cannot land inside the line.
    with contextlib.suppress(BrokenPipeError):  # Ctrl-C also ends a `| tee`
        os.write(sys.stderr.fileno(), f"process {index}: {event}\n".encode())


def supervise(command: list[str], environments: list[dict[str, str]], grace: int) -> int:
    """Runs one child for each environment. Gives the first status that is not 0, if any."""
    running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}

    def send(number: int) -> None:
        for pid in running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    # Held back until all have started, so that no child misses a signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
    for index, extra in enumerate(environments):
        child = start(command, extra)
        running[child.pid] = index, child
        report(index, f"pid {child.pid}")
    for forwarded in FORWARDED:
        signal.signal(forwarded, lambda number, _: send(number))
    signal.signal(signal.SIGALRM, lambda *_: send(signal.SIGKILL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, FORWARDED)

    first_failure = 0
    while running:
        pid, outcome = os.wait()
        if pid not in running:  # an orphan, handed to us as process 1 of a container
            continue
        index, child = running.pop(pid)
        child.returncode = code = os.waitstatus_to_exitcode(outcome)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)  # workers that it left behind
        status = code if code >= 0 else 128 - code
        report(index, f"exit status {status}")
        if status and not first_failure:
            first_failure = status
            signal.alarm(grace)
    signal.alarm(0)
    return first_failure


def main() -> int:
    args = parse()
    command = [sys.executable, "-m", "msmrc_jax", *args.msmrc]
    port = free_port()
    environments = [variables(args, index, port) for index in range(args.processes)]
    if not args.dry_run:
        return supervise(command, environments, args.grace)
    for extra in environments:
        print(*(f"{name}={value}" for name, value in extra.items()), shlex.join(command), "&")
    print("wait")
    return 0


if __name__ == "__main__":
    sys.exit(main())
