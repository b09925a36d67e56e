"""The command that submits one job to GKE through Cluster Toolkit."""

import argparse
import re

import statuses
from msmrc_command import Job, UsageError
from quoting import bash_line

_MAX_GCLUSTER_NAME = 28
# What Kubernetes reports for a container whose node restarted under it.
_NODE_RESTARTED = 255

_MACHINE_TYPES = {
    "v4": "ct4p-hightpu-4t",
    "v5p": "ct5p-hightpu-4t",
    "tpu7x": "tpu7x-standard-4t",
    "v5litepod": "ct5lp-hightpu-4t",
    "v6e": "ct6e-standard-4t",
}
# These families are sized in cores, two to a chip, where gcluster would count chips.
_SIZED_IN_CORES = ("v4", "v5p", "tpu7x")
_TOPOLOGY_BY_CHIPS = {
    4: "2x2x1",
    8: "2x2x2",
    16: "2x2x4",
    32: "2x4x4",
    64: "4x4x4",
    128: "4x4x8",
    256: "4x8x8",
    512: "8x8x8",
    1024: "8x8x16",
    2048: "8x16x16",
}


def gcluster_command(args: argparse.Namespace, job: Job, image: str, archive: str) -> list[str]:
    """`archive` holds the user's files, as `installation.pack_user_files` packs them."""
    if len(job.name) > _MAX_GCLUSTER_NAME:
        raise UsageError(
            f"gcluster takes names of up to {_MAX_GCLUSTER_NAME} characters, and {job.name} is"
            " longer; shorten --name"
        )
    compute = {"compute-type": args.gpu_type} if args.gpu_type else _tpu_flags(args.tpu_type)
    # Any status that is not listed fails the job for good, even that of an evicted pod.
    restart_statuses = [*_restart_statuses(job), _NODE_RESTARTED]
    flags = {
        "cluster": args.cluster,
        "location": args.location or _region(args.zone),
        "project": args.project,
        "service-account": args.service_account,
        "name": job.name,
        **compute,
        "image": image,
        "restarts": args.max_restarts,
        "restart-on-exit-codes": ",".join(map(str, restart_statuses)),
        "grace-period": f"{args.grace}s",
        "command": _container_command(job, archive, is_distributed=not args.gpu_type),
    }
    return ["gcluster", "job", "submit", *_as_words(flags), *args.gcluster_flag]


def _container_command(job: Job, archive: str, is_distributed: bool) -> str:
    """Kubernetes sends SIGTERM to the shell that runs this line alone, so msmrc replaces it."""
    environment = ["MSMRC_DISTRIBUTED=auto"] if is_distributed else []
    start = bash_line(["exec", "env", *environment, "msmrc", *job.msmrc_arguments])
    return f"echo {archive} | base64 -d | tar -xzm && {start}" if archive else start


def _restart_statuses(job: Job) -> list[int]:
    # The first pod to fail decides for all, and libtpu may end one with 1 when its peer is
    # preempted. From `answer`, 1 also means unreadable records, which would stay unreadable.
    crashes = [] if job.msmrc_arguments[0] == "answer" else [statuses.CRASH]
    return [*crashes, *statuses.WORTH_A_RESTART]


def _tpu_flags(tpu_type: str) -> dict[str, str]:
    """Says in gcluster's terms what a name such as v4-32 or v6e-4x4 means to gcloud."""
    family, _, size = tpu_type.partition("-")
    if family in _MACHINE_TYPES and re.fullmatch(r"\d+(x\d+)+", size):
        return {"compute-type": _MACHINE_TYPES[family], "topology": size}
    if family not in _SIZED_IN_CORES or not size.isdecimal():
        return {"compute-type": tpu_type}
    if int(size) / 2 not in _TOPOLOGY_BY_CHIPS:
        raise UsageError(f"name the topology of {tpu_type}, as in --tpu-type={family}-4x4x12")
    return {"compute-type": _MACHINE_TYPES[family], "topology": _TOPOLOGY_BY_CHIPS[int(size) // 2]}


def _region(zone: str) -> str:
    """`--zone` names a regional cluster by one of its zones."""
    return re.sub(r"-[a-z]$", "", zone)


def _as_words(flags: dict[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in flags.items() if value is not None]
