"""Submit msmrc to a Slurm cluster, with one task for each GPU.

python launch/slurm.py --nodes 2 --gpus-per-node 8 --time 12:00:00 \\
    -- train --config=reag_t5_base --workdir=runs/reag

The nodes must see this Python, with msmrc_jax[cuda] installed, and the current folder.
"""

import argparse
import re
import shlex
import subprocess
import sys

from arguments import SAVED_AND_STOPPED, Parser, at_least, plain_word
from quoting import bash_line

# JAX gives task I of a node the Ith GPU that it sees, and these hide all but one from each task.
BINDING_FLAGS = ("--gpus-per-task", "--ntasks-per-gpu", "--gpu-bind")
SIGNAL_LEAD = 60  # Slurm may send its signal this many seconds earlier than asked

RUN = """
export MSMRC_DISTRIBUTED=auto
# Outlive SIGTERM: the job would end with this shell, while its tasks are saving.
trap : TERM
{srun}
status=$?
"""
REQUEUE = """\
# Only while RUNNING: scancel also ends in this status, and a requeue would undo it.
if ((status == {saved} && ${{SLURM_RESTART_COUNT:-0}} < {max_restarts})) &&
  [[ $(scontrol show job "$SLURM_JOB_ID") == *JobState=RUNNING* ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
"""


def minutes(text: str) -> int:
    if text.isdecimal():
        return int(text)
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"must be MINUTES or [DAYS-]HH:MM:SS, not {text!r}")
    days, hours, whole, seconds = map(int, match.groups("0"))
    return (days * 24 + hours) * 60 + whole + (seconds + 59) // 60


def parse() -> argparse.Namespace:
    parser = Parser(__doc__)
    count = at_least(1)
    parser.add_argument("--nodes", type=count, default=1, metavar="N", help="default: 1")
    parser.add_argument("--gpus-per-node", type=count, required=True, metavar="N")
    parser.add_argument("--gpu-type", type=plain_word, help="the cluster's name, such as h100")
    parser.add_argument("--cpus-per-task", type=count, default=4, metavar="N", help="default: 4")
    parser.add_argument("--time", type=minutes, required=True, help="MINUTES or [DAYS-]HH:MM:SS")
    parser.add_argument("--name", type=plain_word, default="msmrc", help="of the job")
    parser.add_max_restarts()
    parser.add_grace(300, "SIGTERM comes this long before the limit, and tasks get as long to exit")
    parser.add_passed_flags("--sbatch-flag", "sbatch", "--partition=gpu")
    args = parser.parse()
    if args.grace > 65535:
        parser.error("Slurm takes no --grace above 65535")
    if args.time * 60 <= args.grace + SIGNAL_LEAD:
        parser.error(f"--time must be over {args.grace + SIGNAL_LEAD} seconds; or lower --grace")
    for flag in args.sbatch_flag:
        if flag.startswith(BINDING_FLAGS):
            parser.error(f"leave out {flag}: JAX needs each task to see all of its node's GPUs")
    if not args.dry_run:
        parser.require("sbatch", "run this on the cluster's login node")
    return args


def script(args: argparse.Namespace) -> str:
    gpu = f"gpu:{args.gpu_type}" if args.gpu_type else "gpu"
    cpus = f"--cpus-per-task={args.cpus_per_task}"
    directives = [
        f"--job-name={args.name}",
        f"--nodes={args.nodes}",
        f"--ntasks-per-node={args.gpus_per_node}",
        f"--gres={gpu}:{args.gpus_per_node}",
        cpus,
        f"--time={args.time}",
        "--requeue",
        "--open-mode=append",
    ]
    # Some Slurm releases don't hand the job's CPU count on to srun. With --kill-on-bad-exit, the
    # first task to have saved would kill those still saving; --wait ends those that hang.
    srun = ["srun", cpus, "--kill-on-bad-exit=0", f"--wait={args.grace}"]
    body = RUN.format(srun=bash_line([*srun, sys.executable, "-m", "msmrc_jax", *args.msmrc]))
    if args.msmrc[0] == "train":  # other commands would only start over, and run out of time again
        directives.append(f"--signal=TERM@{args.grace}")  # without B:, it goes to the tasks
        body += REQUEUE.format(saved=SAVED_AND_STOPPED, max_restarts=args.max_restarts)
    header = "".join(f"#SBATCH {directive}\n" for directive in directives)
    return f'#!/bin/bash\n{header}{body}exit "$status"\n'


def main() -> int:
    args = parse()
    sbatch = ["sbatch", *args.sbatch_flag]
    if args.dry_run:
        print(f"{shlex.join(sbatch)} <<'SCRIPT'\n{script(args)}SCRIPT")
        return 0
    return subprocess.run(sbatch, input=script(args), text=True).returncode


if __name__ == "__main__":
    sys.exit(main())
