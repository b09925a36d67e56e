"""Create a TPU slice, run msmrc on all its workers through any preemptions, and delete it.

python launch/tpu_vm.py --name reag --zone us-west4-a --accelerator-type v5litepod-16 \\
    --runtime-version v2-alpha-tpuv5-lite --spot \\
    -- train --config=reag_t5_base --workdir=gs://BUCKET/reag
"""

import argparse
import contextlib
import re
import shlex
import signal
import sys
import tempfile
import time
import uuid
from pathlib import Path

from arguments import MISTAKE, SAVED_AND_STOPPED, Parser, plain_word, resource_name
from queued_resource import ABSENT, ENDED, LaunchError, QueuedResource, call, say
from quoting import bash_line

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGE = ["setup.py", "pyproject.toml", "README.md", "LICENSE", "configs", "msmrc_jax"]
WORKER = CHECKOUT / "launch" / "tpu_worker.sh"
ARCHIVE = "msmrc.tar.gz"
STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
TRIES = 5  # of a command on the workers; a preemption takes a while to show in the state


class Preempted(Exception):
    """The slice is gone, or cannot be reached."""


def parse() -> argparse.Namespace:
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
    parser.add_max_restarts()
    parser.add_grace(300, "the time that the workers get to save after Ctrl-C")
    parser.add_argument(
        "--poll", type=float, default=30, metavar="SECONDS", help="between checks (default: 30)"
    )
    parser.add_passed_flags("--create-flag", "queued-resources create", "--reserved")
    args = parser.parse()
    parser.require_lasting_outputs(args.msmrc)
    if not 0 < args.poll <= 3600:
        parser.error("--poll must be above 0 and at most 3600")
    if not args.dry_run:
        parser.require("gcloud", "install the Google Cloud CLI and run `gcloud auth login`")
    return args


def resource(args: argparse.Namespace) -> QueuedResource:
    location = [f"--zone={args.zone}", *([f"--project={args.project}"] if args.project else [])]
    flags = [
        f"--accelerator-type={args.accelerator_type}",
        f"--runtime-version={args.runtime_version}",
        *(["--spot"] if args.spot else []),
        *args.create_flag,
    ]
    return QueuedResource(args.name, location, flags, args.poll)


def pack_command(archive: str) -> list[str]:
    return ["tar", "-czf", archive, "--exclude=__pycache__", "-C", str(CHECKOUT), *PACKAGE]


def on_workers(tpu: QueuedResource, *words: str) -> list[str]:
    return tpu.ssh_command(bash_line(["bash", WORKER.name, *words]))


def persist(tpu: QueuedResource, command: list[str], capture: bool = False) -> str | None:
    """Repeats a command until it works, and gives its output; None if it never does."""
    for _ in range(TRIES):
        result = call(command, capture)
        if result.returncode == 0:
            return result.stdout or ""
        time.sleep(tpu.poll)
        if tpu.state() != "ACTIVE":
            raise Preempted
    return None


def provide(tpu: QueuedResource, archive: str, grace: int) -> None:
    if tpu.state() in ENDED:
        tpu.delete()  # a preempted request keeps its name and its quota
        tpu.create()
    state = tpu.wait()
    if state in ("FAILED", ABSENT):
        raise LaunchError(f"the request for {tpu.name} was refused, expired or withdrawn")
    if state != "ACTIVE":
        raise Preempted
    for command in tpu.copy_command(archive, str(WORKER)), on_workers(tpu, "install", str(grace)):
        if persist(tpu, command) is None:
            raise LaunchError("could not install on the workers; the cause is printed above")


def attempt(tpu: QueuedResource, msmrc: list[str]) -> int | None:
    """Runs msmrc once. Gives its exit status, or None if it was interrupted."""
    name = uuid.uuid4().hex
    if persist(tpu, on_workers(tpu, "run", name, *msmrc)) is None:
        raise Preempted
    report = persist(tpu, on_workers(tpu, "status", name), capture=True)
    statuses = re.findall(r"msmrc-status (\d+|lost)", report or "")
    if not statuses:
        raise Preempted
    say(f"the workers' exit statuses: {' '.join(statuses)}")
    # The peers of a worker that stops fail in other ways, so the telling statuses come first.
    if str(MISTAKE) in statuses:
        return MISTAKE
    failures = set(statuses) - {"0"}
    if failures and tpu.state() != "ACTIVE":
        raise Preempted
    if failures & {str(SAVED_AND_STOPPED), "lost"}:
        return None
    return min(map(int, failures), default=0)


def run(tpu: QueuedResource, args: argparse.Namespace, archive: str) -> int:
    installed = False
    for restart in range(args.max_restarts + 1):
        if restart:
            say(f"restart {restart} of at most {args.max_restarts}")
        try:
            if not installed:
                provide(tpu, archive, args.grace)
                installed = True
            status = attempt(tpu, args.msmrc)
            if status is not None:
                return status
        except Preempted:
            say(f"{tpu.name} was preempted or cannot be reached")
            installed = False
            tpu.delete()
        except SystemExit:
            if installed:
                say(f"the workers get {args.grace} seconds to save; Ctrl-C again to skip that")
                call(on_workers(tpu, "stop", str(args.grace)), capture=True)
            raise
    raise LaunchError(f"gave up after {args.max_restarts} restarts; the same command resumes")


def launch(tpu: QueuedResource, args: argparse.Namespace) -> int:
    if tpu.state(tries=1) != ABSENT and not args.keep:
        say(f"{tpu.name} exists already; choose another --name, or reuse it with --keep")
        return MISTAKE
    with contextlib.ExitStack() as cleanup:
        # Packed once, so that edits to the checkout don't change a run at its next preemption.
        archive = f"{cleanup.enter_context(tempfile.TemporaryDirectory())}/{ARCHIVE}"
        if call(pack_command(archive)).returncode:
            raise LaunchError("could not pack the checkout")
        cleanup.callback(release, tpu, args.keep)
        return run(tpu, args, archive)


def release(tpu: QueuedResource, keep: bool) -> None:
    for number in STOPPING:  # an impatient Ctrl-C must not leave a slice to be billed
        signal.signal(number, signal.SIG_IGN)
    if keep:
        say(f"{tpu.name} is kept; delete it with: {shlex.join(tpu.delete_command())}")
    else:
        tpu.delete()


def print_commands(tpu: QueuedResource, args: argparse.Namespace) -> None:
    print(shlex.join(pack_command(ARCHIVE)))
    print(shlex.join(tpu.create_command()))
    print(shlex.join(tpu.list_command()), " # until it is ACTIVE")
    print(shlex.join(tpu.copy_command(ARCHIVE, str(WORKER))))
    name = uuid.uuid4().hex
    for words in ("install", str(args.grace)), ("run", name, *args.msmrc), ("status", name):
        print(shlex.join(on_workers(tpu, *words)))
    if not args.keep:
        print(shlex.join(tpu.delete_command()))


def main() -> int:
    args = parse()
    tpu = resource(args)
    if args.dry_run:
        print_commands(tpu, args)
        return 0
    for number in STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        return launch(tpu, args)
    except LaunchError as error:
        say(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
