"""Submit msmrc to the TPUs of a GKE cluster, through XPK.

python launch/gke.py --cluster mine --name reag --tpu-type v5litepod-16 \\
    --repository us-docker.pkg.dev/PROJECT/images/msmrc \\
    -- train --config=reag_t5_base --workdir=gs://BUCKET/reag
"""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path

from arguments import Parser, plain_word, resource_name
from quoting import bash_line

CHECKOUT = Path(__file__).resolve().parents[1]


def parse() -> argparse.Namespace:
    parser = Parser(__doc__)
    parser.add_argument("--cluster", type=plain_word, required=True, help="a cluster made by XPK")
    parser.add_argument("--name", type=resource_name, required=True, help="of the new workload")
    parser.add_argument("--tpu-type", type=plain_word, required=True, help="such as v5litepod-16")
    parser.add_argument("--project", type=plain_word, help="default: gcloud's")
    parser.add_argument("--zone", type=plain_word, help="default: gcloud's")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--repository", type=plain_word, help="build an image and push it here")
    source.add_argument("--image", type=plain_word, help="use an image that was pushed earlier")
    parser.add_max_restarts()
    parser.add_grace(300, "the time from SIGTERM to SIGKILL when a pod is stopped")
    parser.add_passed_flags("--xpk-flag", "xpk workload create", "--num-slices=2")
    args = parser.parse()
    parser.require_lasting_outputs(args.msmrc)
    if args.repository and ":" in args.repository.rpartition("/")[2]:
        parser.error("--repository takes no tag, since each build gets a new one; or use --image")
    if not args.dry_run:
        parser.require("xpk", "install it with `pip install xpk`")
        if args.repository:
            parser.require("docker", "install Docker, or name a pushed image with --image")
    return args


def create_workload(args: argparse.Namespace, image: str) -> list[str]:
    # XPK runs `(COMMAND) &` and passes SIGTERM to that subshell alone, so msmrc must replace it.
    command = bash_line(["exec", "env", "MSMRC_DISTRIBUTED=auto", "msmrc", *args.msmrc])
    flags = {
        "cluster": args.cluster,
        "workload": args.name,
        "tpu-type": args.tpu_type,
        "project": args.project,
        "zone": args.zone,
        "docker-image": image,
        "max-restarts": args.max_restarts,
        # XPK restarts after 42 and 127 to 255. A process whose peer was preempted exits 1, which
        # would fail the whole workload. From `answer`, 1 also means unreadable records.
        "restart-on-exit-codes": None if args.msmrc[0] == "answer" else 1,
        "termination-grace-period-seconds": args.grace,
        "command": command,
    }
    given = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    return ["xpk", "workload", "create", *given, *args.xpk_flag]


def commands(args: argparse.Namespace) -> list[list[str]]:
    if args.image:
        return [create_workload(args, args.image)]
    # A new tag each time: nodes would keep using their cached copy of an old one.
    image = f"{args.repository}:{args.name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    build = ["--platform=linux/amd64", f"--file={CHECKOUT}/launch/Dockerfile", f"--tag={image}"]
    return [
        ["docker", "build", *build, str(CHECKOUT)],
        ["docker", "push", image],
        create_workload(args, image),
    ]


def main() -> int:
    args = parse()
    for command in commands(args):
        if args.dry_run:
            print(shlex.join(command))
        elif status := subprocess.run(command).returncode:
            print(f"gke.py: {command[0]} {command[1]} failed with status {status}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
