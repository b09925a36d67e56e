"""Submit msmrc to a Slurm cluster, with one task for each GPU.

python launch/slurm.py --nodes 2 --gpus-per-node 8 --time 12:00:00 \\
    -- train --config=reag_t5_base --workdir=runs/reag

The nodes must see the current folder, and this Python with the cuda or cuda12 extra installed.
Each run of a sweep becomes a job of its own.
"""

import argparse
import re
import shlex
import subprocess
import sys

import msmrc_command
import statuses
from arguments import Parser, at_least, plain_word
from msmrc_command import Job, UsageError
from quoting import bash_line

# JAX gives task I of a node the Ith GPU that it sees, and these hide all but one from each task.
_GPU_BINDING_FLAGS = ("--gpus-per-task", "--ntasks-per-gpu", "--gpu-bind")
_MAX_SIGNAL_SECONDS = 65535
_SIGNAL_LEAD_SECONDS = 60  # Slurm may send its signal this much earlier than it was asked to.

_SCRIPT = """\
#!/bin/bash
{directives}

export MSMRC_DISTRIBUTED=auto
# A compilation cache on each node's own disk can hang the job, so the nodes share one.
export JAX_COMPILATION_CACHE_DIR=${{JAX_COMPILATION_CACHE_DIR:-$PWD/.msmrc_cache/compiled}}

# One task. srun reports only the highest status, so a mistake (2) leaves here as 250, which
# outranks the status of the peers that then lose this task.
task='
  "$@" <&0 &
  pid=$!
  trap "kill -TERM $pid" TERM
  while kill -0 $pid 2>/dev/null; do wait $pid; done  # A signal ends `wait` early.
  wait $pid
  status=$?
  exit $((status == 2 ? 250 : status))
'
# Outlive SIGTERM: the job would end with this shell, while its tasks are saving.
trap : TERM
{srun} bash -c "$task" task {msmrc}
status=$(($? == 250 ? 2 : $?))

# Only while RUNNING: scancel ends in such a status too, and a requeue would undo it.
if [[ $status =~ ^({restart_statuses})$ ]] && ((${{SLURM_RESTART_COUNT:-0}} < {max_restarts})) &&
  [[ $(scontrol show job "$SLURM_JOB_ID") == *JobState=RUNNING* ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
"""


def minutes(text: str) -> int:
    """An argparse type for a time limit, which it rounds up to whole minutes."""
    if text.isdecimal():
        return int(text)
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"must be MINUTES or [DAYS-]HH:MM:SS, not {text!r}")
    days, hours, whole_minutes, seconds = map(int, match.groups("0"))
    return (days * 24 + hours) * 60 + whole_minutes + (seconds + 59) // 60


def make_parser() -> Parser:
    parser = Parser(__doc__)
    count = at_least(1)
    parser.add_argument("--nodes", type=count, default=1, metavar="N", help="default: 1")
    parser.add_argument("--gpus-per-node", type=count, required=True, metavar="N")
    parser.add_argument("--gpu-type", type=plain_word, help="the cluster's name, such as h100")
    parser.add_argument("--cpus-per-task", type=count, default=4, metavar="N", help="default: 4")
    parser.add_argument("--time", type=minutes, required=True, help="MINUTES or [DAYS-]HH:MM:SS")
    parser.add_argument("--name", type=plain_word, default="msmrc", help="of the job")
    parser.add_grace(300, "SIGTERM comes this long before the limit, and tasks get as long to exit")
    parser.add_passed_flags("--sbatch-flag", "sbatch", "--partition=gpu")
    return parser


def check(args: argparse.Namespace) -> None:
    """Refuses a job that would fail once it has waited its turn."""
    if args.grace > _MAX_SIGNAL_SECONDS:
        raise UsageError(f"Slurm takes no --grace above {_MAX_SIGNAL_SECONDS}")
    shortest_seconds = args.grace + _SIGNAL_LEAD_SECONDS
    if args.time * 60 <= shortest_seconds:
        raise UsageError(f"--time must be over {shortest_seconds} seconds; or lower --grace")
    for flag in args.sbatch_flag:
        if flag.startswith(_GPU_BINDING_FLAGS):
            raise UsageError(f"leave out {flag}: JAX needs each task to see all of its node's GPUs")


def batch_script(args: argparse.Namespace, job: Job) -> str:
    gpu = f"gpu:{args.gpu_type}" if args.gpu_type else "gpu"
    cpus_flag = f"--cpus-per-task={args.cpus_per_task}"
    directives = [
        f"--job-name={job.name}",
        f"--nodes={args.nodes}",
        f"--ntasks-per-node={args.gpus_per_node}",
        f"--gres={gpu}:{args.gpus_per_node}",
        cpus_flag,
        f"--time={args.time}",
        "--requeue",
        "--open-mode=append",
    ]
    restart_statuses = list(statuses.WORTH_A_RESTART)
    if msmrc_command.saves_checkpoints(job.msmrc_arguments):
        directives.append(f"--signal=TERM@{args.grace}")  # Without B:, it goes to the tasks.
    else:
        # Other commands would only start over, and run out of time again.
        restart_statuses.remove(statuses.SAVED_AND_STOPPED)

    # Some Slurm releases don't hand the job's CPU count on to srun. With --kill-on-bad-exit, the
    # first task to have saved would kill those still saving; --wait ends those that hang.
    srun = ["srun", cpus_flag, "--kill-on-bad-exit=0", f"--wait={args.grace}"]
    return _SCRIPT.format(
        directives="\n".join(f"#SBATCH {directive}" for directive in directives),
        srun=bash_line(srun),
        msmrc=bash_line([sys.executable, "-m", "msmrc_jax", *job.msmrc_arguments]),
        restart_statuses="|".join(map(str, restart_statuses)),
        max_restarts=args.max_restarts,
    )


def main() -> int:
    parser = make_parser()
    args = parser.parse()
    with parser.reporting_usage_errors():
        check(args)
        jobs = msmrc_command.jobs(args.name, args.msmrc_arguments)
    if not args.dry_run:
        parser.require_program("sbatch", "run this on the cluster's login node")

    sbatch = ["sbatch", *args.sbatch_flag]
    for job in jobs:
        script = batch_script(args, job)
        if args.dry_run:
            print(f"{shlex.join(sbatch)} <<'SCRIPT'\n{script}SCRIPT")
        elif status := subprocess.run(sbatch, input=script, text=True).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
