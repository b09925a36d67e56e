import operator
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from msmrc_jax.workers import WorkerPool

# It has no `if __name__ == "__main__"`, as users' scripts often don't.
SCRIPT = """
import os, time
from msmrc_jax.workers import WorkerPool
pool = WorkerPool(None, 1)
print(pool.submit(lambda state: os.getpid()).result(), flush=True)
time.sleep(60)
"""


def test_workers_keep_their_state_and_pass_errors_on():
    with WorkerPool({"a": 1}, 1) as pool:
        assert pool.submit(operator.getitem, "a").result() == 1
        pool.submit(operator.setitem, "b", 2).result()
        assert pool.submit(operator.getitem, "b").result() == 2
        with pytest.raises(KeyError):
            pool.submit(operator.getitem, "c").result()
        assert pool.submit(lambda _: os.environ["TOKENIZERS_PARALLELISM"]).result() == "false"


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_ends_when_its_parent_is_killed():
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = int(parent.stdout.readline())
        assert is_running(worker)
        parent.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 20
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(worker)
