import signal
import time

import pytest

from tests.launch.world import AWKWARD, TRAIN, eventually

TPU = "tpu_vm.py --name=mine --zone=z --accelerator-type=v4-16 --runtime-version=r --poll=0.001"


def command(*flags):
    return [*TPU.split(), *flags, "--", *TRAIN]


def verbs(world, *wanted):
    return [call["words"][3] for call in world.calls("gcloud") if call["words"][3] in wanted]


def exists(world):
    return (world.folder / "tpu").exists()


@pytest.mark.full
def test_a_run_from_creation_to_deletion(world):
    world.plan(
        {"p1": ["leave a child"], "fail list": [0, 1], "fail scp": [255], "fail delete": [1]}
    )
    flags = ["--spot", "--project=p", "--create-flag=--network=n"]
    assert world.run(*command(*flags), *AWKWARD) == 0
    started = [(call["words"], call["env"]) for call in world.calls("started")]
    assert started == [(TRAIN + AWKWARD, {"MSMRC_DISTRIBUTED": "auto"})] * 2
    assert world.out == "the result\n"
    assert "progress of 1" in world.err
    calls = [call["words"] for call in world.calls("gcloud")]
    assert all({"--zone=z", "--project=p"} <= set(words) for words in calls)
    assert {"--spot", "--network=n"} <= set(next(words for words in calls if "create" in words))
    assert "stanza" not in (world.folder / "installed").read_text()
    assert not exists(world)
    eventually(lambda: not world.survivors())


def test_a_preempted_slice_is_made_again(world):
    world.plan({"p0": [1], "p1": ["preempted"]})
    assert world.run(*command(), *AWKWARD) == 0
    assert verbs(world, "create", "delete") == ["create", "delete"] * 2
    assert [call["words"] for call in world.calls("started")] == [TRAIN + AWKWARD] * 4


def test_a_fault_keeps_the_slice_with_its_plugins_and_its_parser(world):
    world.plan({"workers": 1, "p0": [75]})
    (world.folder / "mine.py").write_text("# my plugin")
    arguments = ["--config=multispan_full", "--plugin=mine.py"]
    assert world.run(*command("--install=rich>=13"), *arguments) == 0
    assert verbs(world, "create", "delete") == ["create", "delete"]
    assert [call["files"] for call in world.calls("started")] == [["# my plugin"]] * 2
    install, download = (world.folder / "installed").read_text().splitlines()
    assert install.endswith(" .[gcs,parse,tpu] rich>=13")
    assert "stanza.download('en'" in download


@pytest.mark.parametrize("interruption", [75, 143, "killed", "reboot"])
@pytest.mark.full
def test_a_live_slice_is_reused_after_an_interruption(world, interruption):
    world.plan({"p0": [1], "p1": [interruption]})
    assert world.run(*command()) == 0
    assert verbs(world, "create") == ["create"]
    assert len(world.calls("started")) == 4


@pytest.mark.full
def test_restarts_are_bounded(world):
    world.plan({"granted": ["SUSPENDED"] * 3})
    assert world.run(*command("--max-restarts=1")) == 1
    assert verbs(world, "create", "delete") == ["create", "delete"] * 2
    assert "gave up after 1 restarts" in world.err


@pytest.mark.parametrize(
    ("statuses", "expected"), [((1, 2), 2), ((75, 2), 2), ((134, 1), 1), ((0, 1), 1)]
)
@pytest.mark.full
def test_mistakes_and_crashes_on_any_worker_are_not_retried(world, statuses, expected):
    world.plan({"p0": [statuses[0]], "p1": [statuses[1]]})
    assert world.run(*command()) == expected
    assert len(world.calls("started")) == 2
    assert not exists(world)


@pytest.mark.full
def test_a_dropped_connection_finds_the_same_processes(world):
    world.plan({"p0": ["train"], "p1": ["train"], "drop": [True]})
    launcher = world.start(*command())
    eventually(lambda: world.calls("dropped"))
    assert len(world.survivors()) == 2
    (world.folder / "finish").touch()
    assert launcher.wait(20) == 0
    assert len(world.calls("started")) == 2
    assert world.out == "the result\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.full
def test_an_interrupted_launcher_saves_and_then_deletes(world, number):
    world.plan({"p0": ["train"], "p1": ["train"]})
    launcher = world.start(*command())
    world.wait_until_started(2)
    launcher.send_signal(number)
    assert launcher.wait(20) == 128 + number
    assert len(world.calls("saved")) == 2
    assert "delete" in world.calls()[-1]["words"]
    assert not exists(world)


def test_after_a_killed_launcher_the_run_ends_and_the_slice_deletes_itself(world):
    world.plan({"workers": 1, "p0": ["train"]})
    launcher = world.start(*command("--idle=3"))
    world.wait_until_started(1)
    launcher.kill()
    time.sleep(6)
    assert exists(world) and world.survivors()
    (world.folder / "finish").touch()
    eventually(lambda: not exists(world))


@pytest.mark.full
def test_keep_calls_off_an_earlier_launchs_deletion(world):
    world.plan({"workers": 1, "p0": ["train"]})
    first = world.start(*command("--idle=3"))
    world.wait_until_started(1)
    first.kill()
    assert world.run(*command("--idle=3", "--keep")) == 0
    time.sleep(6)
    assert exists(world)


@pytest.mark.full
def test_an_existing_slice_is_used_only_with_keep_and_is_cleared_first(world):
    world.plan({"workers": 1, "p0": ["hang"]})
    first = world.start(*command("--keep"))
    world.wait_until_started(1)
    first.kill()
    assert world.run(*command()) == 2
    assert "exists already" in world.err
    assert len(world.survivors()) == 1
    assert world.run(*command("--keep", "--grace=1")) == 0
    assert not world.survivors()
    assert verbs(world, "create", "delete") == ["create"]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"granted": ["FAILED"]}, "was refused"),
        ({"fail create": [1]}, "could not create"),
        ({"fail list": [1]}, "ERROR: list failed"),
        ({"workers": 1}, "could not install"),
    ],
)
@pytest.mark.full
def test_failures_to_start_leave_nothing(world, plan, message):
    world.plan(plan)
    (world.folder / "no-wheels").touch()
    assert world.run(*command()) == 1
    assert message in world.err
    assert not exists(world)
    assert not world.calls("started")
