"""Stand-ins for msmrc and the programs that launchers call: `stand_in.py PROGRAM ARGUMENT...`.

Each records its call, and acts out the test's plan.json. None opens a socket.
"""

import json
import os
import re
import shutil
import signal
import subprocess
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


def msmrc(words):
    """Process I exits with the next entry of the plan's `pI`, or does what that entry names."""
    index = os.environ.get("MSMRC_PROCESS_INDEX") or os.environ.get("WORKER", "0")
    act = take(f"p{index}", 0)

    def save(number, _):
        time.sleep(0.1)
        record("saved", signal=number)
        sys.exit(143)

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, signal.SIG_IGN if act == "hang" else save)
    pids = [os.getpid()]
    if act == "leave a child":
        pids.append(subprocess.Popen(["sleep", "20"]).pid)
    env = {key: value for key, value in os.environ.items() if key.startswith(("MSMRC", "JAX"))}
    record("started", words=words, env=env, pids=pids, index=index)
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
        assert state is None and {"--node-id", "--accelerator-type", "--runtime-version"} <= {
            *given
        }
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
        shutil.rmtree(tpu)
    elif state != "ACTIVE":
        return 1
    elif verb == "scp":
        for home in homes:
            for file in words[4 : words.index("mine:")]:
                shutil.copy(file, home)
    else:
        return ssh(given["--command"], homes if given["--worker"] == "all" else homes[:1])
    return 0


def ssh(line, homes):
    sessions = [
        subprocess.Popen(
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


def xpk(words):
    """Runs the pod at once, with what XPK, YAML and Kubernetes do to the command on its way."""
    given = flags(words)
    line = given["--command"]
    assert line.isprintable(), "a line break would end the YAML block"
    line = re.sub(r"\$\$|\$\((\w+)\)", lambda m: os.environ.get(m[1], m[0]) if m[1] else "$", line)
    pod = f"trap 'kill $!' TERM; ({line}) & while kill -0 $!; do sleep 0.02; done; wait $!"
    extra = map(int, filter(None, given.get("--restart-on-exit-codes", "").split(",")))
    restartable = {42, *range(127, 256), *extra}
    for _ in range(int(given.get("--max-restarts", 0)) + 1):
        container = subprocess.Popen(["bash", "-c", pod])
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
        status = subprocess.run(["bash", WORLD / "job.sh"], env=env).returncode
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
    tasks = [subprocess.Popen(command, env=os.environ | {"WORKER": str(i)}) for i in range(count)]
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


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
