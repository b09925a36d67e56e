import pytest

from tests.launch.world import AWKWARD, CHECKOUT, TRAIN

GKE = ["gke.py", "--cluster=c", "--name=mine", "--tpu-type=v4-16"]


def test_the_built_image_is_pushed_and_run_with_the_arguments_untouched(world):
    flags = ["--repository=registry/msmrc", "--xpk-flag=--num-slices=2"]
    assert world.run(*GKE, *flags, "--", *TRAIN, *AWKWARD) == 0
    build, push = (call["words"] for call in world.calls("docker"))
    assert push[1].startswith("registry/msmrc:mine-")
    assert f"--tag={push[1]}" in build
    assert {f"--docker-image={push[1]}", "--num-slices=2"} <= set(world.calls("xpk")[0]["words"])
    [started] = world.calls("started")
    assert started["words"] == TRAIN + AWKWARD
    assert started["env"] == {"MSMRC_DISTRIBUTED": "auto"}


@pytest.mark.full
def test_nothing_is_submitted_after_a_failed_build(world):
    world.plan({"fail build": [1]})
    assert world.run(*GKE, "--repository=registry/msmrc", "--", *TRAIN) == 1
    assert [call["kind"] for call in world.calls()] == ["docker"]


def test_an_evicted_pod_saves_and_is_restarted(world):
    world.plan({"p0": ["train"], "evict": [True]})
    world.run(*GKE, "--image=i", "--", *TRAIN)
    kinds = [call["kind"] for call in world.calls() if call["kind"] != "msmrc"]
    assert kinds == ["xpk", "started", "saved", "started", "ended"]


@pytest.mark.parametrize(
    ("command", "status", "runs"), [("train", 1, 3), ("train", 2, 1), ("answer", 1, 1)]
)
@pytest.mark.full
def test_what_is_restarted(world, command, status, runs):
    world.plan({"p0": [status] * 5})
    world.run(*GKE, "--image=i", "--max-restarts=2", "--", command)
    assert len(world.calls("started")) == runs


def test_the_image_copies_only_what_exists_and_is_in_its_context():
    lines = (CHECKOUT / "launch/Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    rules = (CHECKOUT / ".dockerignore").read_text().splitlines()
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((CHECKOUT / name).exists() for name in copied)
