"""One TPU slice as a queued resource, through gcloud."""

import contextlib
import json
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass

ABSENT = "ABSENT"  # Our own state, beside those of gcloud, for a resource that it does not list.
ENDED = {ABSENT, "SUSPENDING", "SUSPENDED", "DELETING", "FAILED"}
_MAX_POLLS = 40  # Before giving up on gcloud.


class LaunchError(Exception):
    """Something that starting again would not mend."""


def report(message: str) -> None:
    with contextlib.suppress(OSError):  # A closed terminal must not prevent the deletion.
        print(f"tpu_vm.py: {message}", file=sys.stderr, flush=True)


def run_program(command: list[str], capture: bool = False) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=capture, text=True, errors="replace"
    )


@dataclass(frozen=True)
class QueuedResource:
    """A `_command` method only builds a command, which --dry-run prints. The others run gcloud."""

    name: str  # Of the request, and of its one node.
    location_flags: list[str]  # --zone and --project.
    create_flags: list[str]
    poll_seconds: float

    def _gcloud(self, *words: str) -> list[str]:
        return ["gcloud", "compute", "tpus", *words, *self.location_flags, "--quiet"]

    def create_command(self) -> list[str]:
        flags = [f"--node-id={self.name}", *self.create_flags]
        return self._gcloud("queued-resources", "create", self.name, *flags)

    def list_command(self) -> list[str]:
        # Unlike `describe`, this tells a missing resource from a failed request.
        return self._gcloud("queued-resources", "list", "--format=json")

    def delete_command(self) -> list[str]:
        return self._gcloud("queued-resources", "delete", self.name, "--force")

    def copy_command(self, *files: str) -> list[str]:
        return self._gcloud("tpu-vm", "scp", *files, f"{self.name}:", "--worker=all")

    def ssh_command(self, line: str) -> list[str]:
        # Without probes, ssh would wait for hours on a worker that was preempted.
        flags = ["--worker=all", "--ssh-flag=-oServerAliveInterval=30", f"--command={line}"]
        return self._gcloud("tpu-vm", "ssh", self.name, *flags)

    def state(self, tries: int = _MAX_POLLS) -> str:
        """Returns the state as gcloud names it, or ABSENT."""
        for attempt in range(tries):
            time.sleep(self.poll_seconds if attempt else 0)
            listing = run_program(self.list_command(), capture=True)
            if listing.returncode == 0:
                for resource in json.loads(listing.stdout):
                    if resource["name"].rpartition("/")[2] == self.name:
                        return resource.get("state", {}).get("state", "CREATING")
                return ABSENT
        raise LaunchError(f"gcloud cannot list queued resources: {listing.stderr.strip()}")

    def create(self) -> None:
        if run_program(self.create_command()).returncode:
            raise LaunchError(f"gcloud could not create {self.name}")

    def wait(self) -> str:
        """Waits for as long as the request is queued, and returns the state that it reaches."""
        reported_state = None
        while True:
            state = self.state()
            if state != reported_state:
                report(f"{self.name} is {state}")
                reported_state = state
            if state == "ACTIVE" or state in ENDED:
                return state
            time.sleep(self.poll_seconds)

    def delete(self) -> None:
        """Keeps trying, since a resource that is between two states may refuse."""
        try:
            for _ in range(_MAX_POLLS):
                if self.state() == ABSENT:
                    return
                report(f"deleting {self.name}")
                deletion = run_program(self.delete_command(), capture=True)
                if deletion.returncode == 0:
                    return
                report(deletion.stderr.strip())
                time.sleep(self.poll_seconds)
        except LaunchError as error:
            report(str(error))
        command = shlex.join(self.delete_command())
        raise LaunchError(f"{self.name} may still exist and be billed; delete it with: {command}")
