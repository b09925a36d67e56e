"""Installing and running msmrc on all the workers of a TPU slice, through tpu_worker.sh."""

import dataclasses
import re
import time
import uuid

import statuses
from installation import UserFiles
from msmrc_command import CHECKOUT
from queued_resource import LaunchError, QueuedResource, report, run_program
from quoting import bash_line

_WORKER_SCRIPT = CHECKOUT / "launch" / "tpu_worker.sh"
_TRIES = 5  # Of a command on the workers. A preemption takes a while to show in the state.


class Preempted(Exception):
    """The slice is gone, or cannot be reached."""


@dataclasses.dataclass(frozen=True)
class Workers:
    tpu: QueuedResource
    user_files: UserFiles
    extras: str
    packages: list[str]
    grace_seconds: int
    idle_seconds: int | None  # Without work, before a worker deletes the slice. None: never.

    def install_commands(self, checkout_archive: str) -> list[list[str]]:
        """These also stop any msmrc that an earlier launch left running."""
        arguments = [str(self.grace_seconds), self.user_files.archive, self.extras, *self.packages]
        guard = []
        if self.idle_seconds is not None:
            # A live launcher leaves the workers idle while it waits between tries.
            patience = self.idle_seconds + round(_TRIES * self.tpu.poll_seconds)
            guard = [str(patience), *self.tpu.delete_command(), "--async"]
        return [
            self.tpu.copy_command(checkout_archive, str(_WORKER_SCRIPT)),
            self._on_each_worker("guard", *guard),
            self._on_each_worker("install", *arguments),
        ]

    def attempt_commands(self) -> tuple[list[str], list[str]]:
        """The command that runs msmrc once more, and the one that then prints its statuses."""
        attempt_id = uuid.uuid4().hex
        return (
            self._on_each_worker("run", attempt_id, *self.user_files.msmrc_arguments),
            self._on_each_worker("status", attempt_id),
        )

    def install(self, checkout_archive: str) -> None:
        for command in self.install_commands(checkout_archive):
            if self._retry(command) is None:
                raise LaunchError("could not install on the workers; the cause is printed above")

    def attempt(self) -> int | None:
        """Runs msmrc once. Returns its exit status, or None if it should be run again."""
        run_command, status_command = self.attempt_commands()
        if self._retry(run_command) is None:
            raise Preempted
        output = self._retry(status_command, capture=True)
        reported = re.findall(r"msmrc-status (\d+|lost)", output or "")
        if not reported:
            raise Preempted
        report(f"the workers' exit statuses: {' '.join(reported)}")
        failures = {statuses.KILLED if word == "lost" else int(word) for word in reported} - {0}

        # The peers of a worker that stops fail in other ways, so the telling statuses come first.
        if not failures:
            return 0
        if statuses.MISTAKE in failures:
            return statuses.MISTAKE
        if self.tpu.state() != "ACTIVE":
            raise Preempted
        # An abort only says that a peer has gone, so any other status explains it.
        causes = failures - {statuses.ABORTED} or failures
        return None if causes.intersection(statuses.WORTH_A_RESTART) else min(causes)

    def stop(self) -> None:
        """Sends SIGTERM to msmrc on each worker, and waits while it saves."""
        run_program(self._on_each_worker("stop", str(self.grace_seconds)), capture=True)

    def _on_each_worker(self, function: str, *arguments: str) -> list[str]:
        return self.tpu.ssh_command(bash_line(["bash", _WORKER_SCRIPT.name, function, *arguments]))

    def _retry(self, command: list[str], capture: bool = False) -> str | None:
        """Repeats a command until it works, and returns its output; None if it never does."""
        for _ in range(_TRIES):
            result = run_program(command, capture)
            if result.returncode == 0:
                return result.stdout or ""
            time.sleep(self.tpu.poll_seconds)
            if self.tpu.state() != "ACTIVE":
                raise Preempted
        return None
