"""Stand-ins for msmrc and the programs that launchers call.

Each records its call, and acts out the test's plan.json. None opens a socket. A test starts
dozens of them, so slow imports wait until they are needed.
"""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

WORLD = Path(os.environ["WORLD"])
PLAN = json.loads((WORLD / "plan.json").read_text())


def record(kind, **fields):
    with (WORLD / "calls.jsonl").open("a") as calls:
        calls.write(json.dumps({"kind": kind, **fields}) + "\n")


def take(name, default=None):
    """The next entry of one of the plan's lists."""
    counter = WORLD / f"taken-{name}"
    taken = counter.stat().st_size if counter.exists() else 0
    counter.write_text("." * (taken + 1))
    entries = PLAN.get(name, [])
    return entries[taken] if taken < len(entries) else default


def flags(words):
    return dict(word.partition("=")[::2] for word in words if word.startswith("--"))


def wait_for(name):
    deadline = time.monotonic() + 20
    while not (WORLD / name).exists() and time.monotonic() < deadline:
        time.sleep(0.01)


def start(command, **options):
    import subprocess

    return subprocess.Popen(command, **options)


def msmrc(words):
    """Process I exits with the next entry of the plan's `pI`, or does what that entry names."""
    if "--list" in words:
        print(json.dumps([{"index": index} for index in range(PLAN["sweep"])]))
        return 0
    index = os.environ.get("MSMRC_PROCESS_INDEX") or os.environ.get("WORKER", "0")
    act = take(f"p{index}", 0)

    def save(number, _):
        time.sleep(0.05)
        record("saved", signal=number)
        sys.exit(143)

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, signal.SIG_IGN if act == "hang" else save)
    pids = [os.getpid()]
    if act == "leave a child":
        pids.append(start(["sleep", "20"]).pid)
    env = {key: value for key, value in os.environ.items() if key.startswith(("MSMRC", "JAX"))}
    named = [Path(word.rpartition("=")[2]) for word in words if word.endswith(".py")]
    files = [path.read_text() for path in named if path.is_file()]
    record("started", words=words, env=env, pids=pids, index=index, files=files)
    (WORLD / f"started-{index}").touch()
    if index == "0":
        print("the result", flush=True)
    print(f"progress of {index}", file=sys.stderr, flush=True)
    if act in ("train", "hang"):
        wait_for("finish")
    if act == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if act == "reboot":  # nothing is left to record a status
        os.kill(os.getppid(), signal.SIGKILL)
    if act == "preempted":
        (WORLD / "tpu" / "state").write_text("SUSPENDED")
        return 143
    return act if isinstance(act, int) else 0


def gcloud(words):
    tpu, verb, given = WORLD / "tpu", words[3], flags(words)
    homes = [tpu / str(worker) for worker in range(PLAN.get("workers", 2))]
    state = (tpu / "state").read_text() if tpu.exists() else None
    if status := take(f"fail {verb}", 0):
        print(f"ERROR: {verb} failed", file=sys.stderr)
        return status
    if verb == "create":
        assert state is None
        assert {"--node-id", "--accelerator-type", "--runtime-version"} <= set(given)
        for home in homes:
            home.mkdir(parents=True)
        (tpu / "state").write_text("WAITING_FOR_RESOURCES")
    elif verb == "list":
        if state == "WAITING_FOR_RESOURCES":
            (tpu / "state").write_text(take("granted", "ACTIVE"))
        states = {"not-mine": "ACTIVE"} | ({"mine": state} if state else {})
        listed = [{"name": f"a/{name}", "state": {"state": s}} for name, s in states.items()]
        print(json.dumps(listed))
    elif verb == "delete":
        assert words[4] == "mine" and "--force" in given and "--quiet" in given
        # Renamed, since removing an unpacked checkout takes longer.
        tpu.rename(WORLD / f"deleted-{os.getpid()}")
    elif state != "ACTIVE":
        return 1
    elif verb == "scp":
        for home in homes:
            for file in words[4 : words.index("mine:")]:
                (home / Path(file).name).write_bytes(Path(file).read_bytes())
    else:
        return ssh(given["--command"], homes if given["--worker"] == "all" else homes[:1])
    return 0


def ssh(line, homes):
    sessions = [
        start(
            ["bash", "-c", line],
            cwd=home,
            env=os.environ | {"HOME": str(home), "WORKER": home.name},
            start_new_session=True,
        )
        for home in homes
    ]
    if " run " in line and take("drop"):
        for home, session in zip(homes, sessions, strict=True):
            wait_for(f"started-{home.name}")
            os.killpg(session.pid, signal.SIGHUP)
        record("dropped")
        return 255
    return next(filter(None, [session.wait() for session in sessions]), 0)


def docker(words):
    return take(f"fail {words[0]}", 0)


def gcluster(words):
    """Follows `gcluster job submit` of Cluster Toolkit 1.95: its flags, and its JobSet's policy."""
    given = flags(words)
    required = {"--cluster", "--name", "--compute-type", "--image", "--command"}
    required |= {"--location", "--project"}
    optional = {"--service-account", "--topology", "--priority", "--grace-period"}
    assert words[:2] == ["job", "submit"] and len(given["--name"]) <= 28
    assert required <= set(given) <= required | optional | {"--restarts", "--restart-on-exit-codes"}
    # With a list, any status outside it fails the JobSet. Without one, every failure restarts it.
    restartable = exit_codes(given) or set(range(1, 256))
    return run_pod(given["--command"], restartable, int(given.get("--restarts", 1)))


def exit_codes(given):
    return set(map(int, filter(None, given.get("--restart-on-exit-codes", "").split(","))))


def run_pod(script, restartable, restarts):
    """Runs a pod at once, in an empty folder, with what Kubernetes does to its command."""
    script = re.sub(r"\$\$|\$\((\w+)\)", lambda m: os.getenv(m[1], m[0]) if m[1] else "$", script)
    (WORLD / "pod").mkdir(exist_ok=True)
    for _ in range(restarts + 1):
        (WORLD / "started-0").unlink(missing_ok=True)
        container = start(["bash", "-c", script], cwd=WORLD / "pod")
        if take("evict"):
            wait_for("started-0")
            container.terminate()
        if container.wait() not in restartable:
            break
    record("ended", status=container.returncode)
    return 0


def sbatch(words):
    """Runs the job at once, and again for each requeue."""
    script = sys.stdin.buffer.read()
    if take("fail sbatch") or b"\r\n" in script:
        return 1
    (WORLD / "job.sh").write_bytes(script)
    directives = flags(re.findall(r"^#SBATCH (\S+)$", script.decode(), re.MULTILINE) + words)
    record("job", directives=directives)
    env = os.environ | {"SLURM_JOB_ID": "7", "DIRECTIVES": json.dumps(directives)}
    for restart in range(1, 10):
        status = start(["bash", WORLD / "job.sh"], env=env).wait()
        if not (WORLD / "requeued").exists():
            break
        (WORLD / "requeued").unlink()
        env["SLURM_RESTART_COUNT"] = str(restart)
    record("ended", status=status)
    return 0


def srun(words):
    directives = json.loads(os.environ["DIRECTIVES"])
    count = int(directives["--nodes"]) * int(directives["--ntasks-per-node"])
    command = words[next(i for i, word in enumerate(words) if not word.startswith("-")) :]
    tasks = [start(command, env=os.environ | {"WORKER": str(i)}) for i in range(count)]
    event = take("event")
    if event == "scancel":
        (WORLD / "cancelled").touch()
        os.kill(os.getppid(), signal.SIGTERM)
    if event == "scancel" or (event and directives.get("--signal", "").startswith("TERM@")):
        for index, task in enumerate(tasks):
            wait_for(f"started-{index}")
            task.terminate()
    return max(task.wait() for task in tasks)


def scontrol(words):
    if words == ["requeue", "7"]:
        (WORLD / "requeued").touch()
    else:
        assert words == ["show", "job", "7"]
        print(
            "JobId=7\n   JobState="
            + ("COMPLETING" if (WORLD / "cancelled").exists() else "RUNNING")
        )
    return 0


def main(program, words):
    record(program, words=words)
    sys.exit(globals()[program](words))
