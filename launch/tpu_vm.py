"""Create a TPU slice, run msmrc on all its workers through any preemptions, and delete it.

python launch/tpu_vm.py --name reag --zone us-west4-a --accelerator-type v5litepod-16 \\
    --runtime-version v2-alpha-tpuv5-lite --spot \\
    -- train --config=reag_t5_base --workdir=gs://BUCKET/reag

The runs of a sweep take turns on the one slice.
"""

import argparse
import contextlib
import shlex
import signal
import sys
import tempfile
import time

import installation
import msmrc_command
from arguments import Parser, at_least, plain_word, resource_name
from msmrc_command import CHECKOUT, UsageError
from queued_resource import ABSENT, ENDED, LaunchError, QueuedResource, report, run_program
from statuses import MISTAKE
from tpu_workers import Preempted, Workers

_COPIED_FILES = [
    "setup.py",
    "pyproject.toml",
    "README.md",
    "LICENSE",
    "launch/install.sh",
    "configs",
    "msmrc_jax",
]
_ARCHIVE_NAME = "msmrc.tar.gz"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def make_parser() -> Parser:
    parser = Parser(__doc__)
    parser.add_argument("--name", type=resource_name, required=True, help="of the new slice")
    parser.add_argument("--zone", type=plain_word, required=True)
    parser.add_argument("--project", type=plain_word, help="default: gcloud's")
    parser.add_argument("--accelerator-type", type=plain_word, required=True, metavar="TYPE")
    parser.add_argument("--runtime-version", type=plain_word, required=True, metavar="IMAGE")
    parser.add_argument("--spot", action="store_true", help="use cheap, preemptible capacity")
    parser.add_argument(
        "--keep", action="store_true", help="leave the slice at the end, and reuse it if it exists"
    )
    parser.add_argument(
        "--idle",
        type=at_least(1),
        default=900,
        metavar="SECONDS",
        help="if the launcher is killed, the slice deletes itself after this long without work,"
        " unless --keep is given (default: %(default)s)",
    )
    parser.add_installation_flags()
    parser.add_grace(300, "the time that the workers get to save after Ctrl-C")
    parser.add_argument(
        "--poll", type=float, default=30, metavar="SECONDS", help="between checks (default: 30)"
    )
    parser.add_passed_flags("--create-flag", "queued-resources create", "--reserved")
    return parser


def describe_workers(args: argparse.Namespace) -> Workers:
    """Checks the command line, and returns the slice's workers. Creates nothing yet."""
    if not 0 < args.poll <= 3600:
        raise UsageError("--poll must be above 0 and at most 3600")
    msmrc_command.require_lasting_outputs(args.msmrc_arguments)
    installation.require_installed_plugins(args.msmrc_arguments, args.install)

    location_flags = [f"--zone={args.zone}"]
    if args.project:
        location_flags.append(f"--project={args.project}")
    create_flags = [
        f"--accelerator-type={args.accelerator_type}",
        f"--runtime-version={args.runtime_version}",
        *(["--spot"] if args.spot else []),
        *args.create_flag,
    ]
    return Workers(
        tpu=QueuedResource(args.name, location_flags, create_flags, args.poll),
        user_files=installation.pack_user_files(args.msmrc_arguments),
        extras=installation.extras("tpu", args.extra, args.msmrc_arguments),
        packages=args.install,
        grace_seconds=args.grace,
        idle_seconds=None if args.keep else args.idle,
    )


def pack_command(archive: str) -> list[str]:
    return ["tar", "-czf", archive, "--exclude=__pycache__", "-C", str(CHECKOUT), *_COPIED_FILES]


def launch(workers: Workers, max_restarts: int, keep: bool) -> int:
    """Runs msmrc to its end, and then deletes the slice unless `keep`. Returns the exit status."""
    tpu = workers.tpu
    if tpu.state(tries=1) != ABSENT and not keep:
        report(f"{tpu.name} exists already; choose another --name, or reuse it with --keep")
        return MISTAKE
    with contextlib.ExitStack() as cleanup:
        # Packed once, so that edits to the checkout don't change a run at its next preemption.
        archive = f"{cleanup.enter_context(tempfile.TemporaryDirectory())}/{_ARCHIVE_NAME}"
        if run_program(pack_command(archive)).returncode:
            raise LaunchError("could not pack the checkout")
        cleanup.callback(release_slice, tpu, keep)
        return run_with_restarts(workers, archive, max_restarts)


def run_with_restarts(workers: Workers, archive: str, max_restarts: int) -> int:
    """A slice that is still active is kept for the next attempt. A preempted one is replaced."""
    tpu = workers.tpu
    is_installed = False
    for restart in range(max_restarts + 1):
        try:
            if restart:
                report(f"restart {restart} of at most {max_restarts}")
                time.sleep(tpu.poll_seconds)  # A storage fault may need a while to pass.
            if not is_installed:
                acquire_slice(tpu)
                workers.install(archive)
                is_installed = True
            status = workers.attempt()
            if status is not None:
                return status
        except Preempted:
            report(f"{tpu.name} was preempted or cannot be reached")
            is_installed = False
            tpu.delete()
        except SystemExit:  # Raised by the signal handlers.
            if is_installed:
                grace = workers.grace_seconds
                report(f"the workers get {grace} seconds to save; Ctrl-C again to skip that")
                workers.stop()
            raise
    raise LaunchError(f"gave up after {max_restarts} restarts; the same command resumes")


def acquire_slice(tpu: QueuedResource) -> None:
    """Requests the slice unless it exists, and waits until it is active."""
    if tpu.state() in ENDED:
        tpu.delete()  # A preempted request keeps its name and its quota.
        tpu.create()
    state = tpu.wait()
    if state in ("FAILED", ABSENT):
        raise LaunchError(f"the request for {tpu.name} was refused, expired or withdrawn")
    if state != "ACTIVE":
        raise Preempted


def release_slice(tpu: QueuedResource, keep: bool) -> None:
    for number in _STOP_SIGNALS:  # An impatient Ctrl-C must not leave a slice to be billed.
        signal.signal(number, signal.SIG_IGN)
    if keep:
        report(f"{tpu.name} is kept; delete it with: {shlex.join(tpu.delete_command())}")
    else:
        tpu.delete()


def print_commands(workers: Workers, keep: bool) -> None:
    tpu = workers.tpu
    print(shlex.join(pack_command(_ARCHIVE_NAME)))
    print(shlex.join(tpu.create_command()))
    print(shlex.join(tpu.list_command()), " # until it is ACTIVE")
    for command in [*workers.install_commands(_ARCHIVE_NAME), *workers.attempt_commands()]:
        print(shlex.join(command))
    if not keep:
        print(shlex.join(tpu.delete_command()))


def main() -> int:
    parser = make_parser()
    args = parser.parse()
    with parser.reporting_usage_errors():
        workers = describe_workers(args)
    if args.dry_run:
        print_commands(workers, args.keep)
        return 0

    parser.require_program("gcloud", "install the Google Cloud CLI and run `gcloud auth login`")
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As it is under nohup.
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        return launch(workers, args.max_restarts, args.keep)
    except LaunchError as error:
        report(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
