"""Submit msmrc to a GKE cluster, through Cluster Toolkit (gcluster).

python launch/gke.py --project PROJECT --cluster mine --location us-west4 --name reag \\
    --tpu-type v5litepod-16 --repository us-docker.pkg.dev/PROJECT/images/msmrc \\
    -- train --config=reag_t5_base --workdir=gs://BUCKET/reag

Each run of a sweep becomes a job of its own.
"""

import argparse
import shlex
import subprocess
import sys
import time

import installation
import msmrc_command
from arguments import Parser, plain_word, resource_name
from gke_submission import gcluster_command
from msmrc_command import CHECKOUT, UsageError

_HOW_TO_INSTALL = {
    "gcluster": "install Google Cloud's Cluster Toolkit",
    "docker": "install Docker, or name a pushed image with --image",
}


def make_parser() -> Parser:
    parser = Parser(__doc__)
    parser.add_argument("--cluster", type=plain_word, required=True)
    parser.add_argument("--name", type=resource_name, required=True, help="of the new job")
    # gcluster would ask for the project and the location only after the image has been pushed.
    parser.add_argument("--project", type=plain_word, required=True)
    parser.add_argument(
        "--service-account",
        type=plain_word,
        default="workload-identity-k8s-sa",
        help="the pods' Kubernetes account, which reaches the buckets (default: %(default)s)",
    )

    place = parser.add_mutually_exclusive_group(required=True)
    place.add_argument("--location", type=plain_word, help="the cluster's region or zone")
    place.add_argument("--zone", type=plain_word, help="a zone of a regional cluster")

    devices = parser.add_mutually_exclusive_group(required=True)
    devices.add_argument("--tpu-type", type=plain_word, help="one slice, such as v5litepod-16")
    devices.add_argument("--gpu-type", type=plain_word, help="one node, such as h100-80gb-8")

    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--repository", type=plain_word, help="build an image and push it here")
    source.add_argument("--image", type=plain_word, help="use an image that was pushed earlier")
    parser.add_installation_flags()

    parser.add_grace(300, "the time from SIGTERM to SIGKILL when a pod is stopped")
    parser.add_passed_flags("--gcluster-flag", "gcluster job submit", "--priority=high")
    return parser


def check(args: argparse.Namespace) -> None:
    """Refuses a job that would fail, or lose its results, once it has been paid for."""
    msmrc_command.require_lasting_outputs(args.msmrc_arguments)
    for name, count, _ in msmrc_command.flags(args.gcluster_flag):
        if name in ("--num-slices", "--num-nodes") and count != "1":
            raise UsageError(
                f"leave out {name}: a job on GKE has one TPU slice or one GPU node;"
                " choose a larger one"
            )
    if args.image and (args.extra or args.install):
        raise UsageError("--extra and --install need a new image; use --repository")
    if args.repository:
        installation.require_installed_plugins(args.msmrc_arguments, args.install)
        if ":" in args.repository.rpartition("/")[2]:
            raise UsageError(
                "--repository takes no tag, since each build gets a new one; or use --image"
            )


def image_commands(args: argparse.Namespace, image: str) -> list[list[str]]:
    """The commands that build this checkout's image and push it."""
    accelerator_extra = "cuda" if args.gpu_type else "tpu"
    extras = installation.extras(accelerator_extra, args.extra, args.msmrc_arguments)
    build_flags = [
        "--platform=linux/amd64",
        f"--file={CHECKOUT}/launch/Dockerfile",
        f"--build-arg=EXTRAS={extras}",
        f"--build-arg=PACKAGES={' '.join(args.install)}",
        f"--tag={image}",
    ]
    return [["docker", "build", *build_flags, str(CHECKOUT)], ["docker", "push", image]]


def all_commands(args: argparse.Namespace) -> list[list[str]]:
    """Everything that the launch runs, in order."""
    # A new tag each time: nodes would keep using their cached copy of an old one.
    tag = f"{args.name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    image = args.image or f"{args.repository}:{tag}"
    commands = [] if args.image else image_commands(args, image)
    for job in msmrc_command.jobs(args.name, args.msmrc_arguments):
        user_files = installation.pack_user_files(job.msmrc_arguments)
        job_on_worker = job._replace(msmrc_arguments=user_files.msmrc_arguments)
        commands.append(gcluster_command(args, job_on_worker, image, user_files.archive))
    return commands


def main() -> int:
    parser = make_parser()
    args = parser.parse()
    with parser.reporting_usage_errors():
        check(args)
        commands = all_commands(args)
    if args.dry_run:
        print(*map(shlex.join, commands), sep="\n")
        return 0

    for program, *_ in reversed(commands):
        parser.require_program(program, _HOW_TO_INSTALL[program])
    for command in commands:
        if status := subprocess.run(command).returncode:
            print(f"gke.py: {command[0]} {command[1]} failed with status {status}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
