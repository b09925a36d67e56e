import shlex

import pytest

from tests.launch.world import AWKWARD, CHECKOUT, TRAIN

CLUSTER = ["gke.py", "--project=p", "--cluster=c", "--zone=us-west4-a", "--name=mine"]
GKE = [*CLUSTER, "--tpu-type=v4-16"]


@pytest.fixture
def dry_run(exit_status, capsys):
    """Returns the words of each command that a launch would run."""

    def run(*words):
        assert exit_status(*CLUSTER, "--dry-run", *words) == 0
        return list(map(shlex.split, capsys.readouterr().out.splitlines()))

    return run


def test_the_built_image_is_pushed_and_run_with_the_arguments_untouched(world):
    flags = ["--repository=registry/msmrc", "--gcluster-flag=--priority=high"]
    assert world.run(*GKE, *flags, "--", *TRAIN, *AWKWARD) == 0
    build, push = (call["words"] for call in world.calls("docker"))
    assert push[1].startswith("registry/msmrc:mine-")
    assert f"--tag={push[1]}" in build
    assert {f"--image={push[1]}", "--priority=high"} <= set(world.calls("gcluster")[0]["words"])
    [started] = world.calls("started")
    assert started["words"] == TRAIN + AWKWARD
    assert started["env"] == {"MSMRC_DISTRIBUTED": "auto"}


@pytest.mark.full
def test_nothing_is_submitted_after_a_failed_build(world):
    world.plan({"fail build": [1]})
    assert world.run(*GKE, "--repository=registry/msmrc", "--", *TRAIN) == 1
    assert [call["kind"] for call in world.calls()] == ["docker"]


@pytest.mark.parametrize(
    ("flags", "account"), [([], "workload-identity-k8s-sa"), (["--service-account=mine"], "mine")]
)
def test_the_job_names_its_project_and_an_account_for_its_bucket(dry_run, flags, account):
    [submit] = dry_run("--tpu-type=v4-16", "--image=i", *flags, "--", *TRAIN)
    assert {"--project=p", f"--service-account={account}"} <= set(submit)


@pytest.mark.parametrize(
    ("spoil", "starts"),
    [
        (lambda word: word, 3),
        (lambda word: word.replace("--restarts=", "--priority="), 2),
        (lambda word: word.replace(",143", ""), 1),
    ],
    ids=["as sent", "no restart limit", "143 not listed"],
)
def test_an_evicted_pod_saves_and_is_restarted(world, dry_run, spoil, starts):
    """It outlives two evictions as we submit it, and not with either of our settings taken out."""
    world.plan({"p0": ["train", "train"], "evict": [True, True]})
    [submit] = dry_run("--tpu-type=v4-16", "--image=i", "--", *TRAIN)
    world.call(*map(spoil, submit))
    events = [call["kind"] for call in world.calls() if call["kind"] in ("started", "saved")]
    assert events == ["started", "saved", "started", "saved", "started"][: 2 * starts]
    assert world.calls("ended")[0]["status"] == (0 if starts == 3 else 143)


@pytest.mark.parametrize(
    ("command", "status", "runs"),
    [
        ("answer", 75, 3),
        pytest.param("train", 1, 3, marks=pytest.mark.full),
        pytest.param("train", 2, 1, marks=pytest.mark.full),
        pytest.param("answer", 1, 1, marks=pytest.mark.full),
    ],
)
def test_what_is_restarted(world, dry_run, command, status, runs):
    world.plan({"p0": [status] * 5})
    flags = ["--tpu-type=v4-16", "--image=i", "--max-restarts=2"]
    world.call(*dry_run(*flags, "--", command)[0])
    assert len(world.calls("started")) == runs


@pytest.mark.parametrize(
    ("tpu_type", "expected"),
    [
        ("v5litepod-16", ["--compute-type=v5litepod-16"]),
        ("v4-32", ["--compute-type=ct4p-hightpu-4t", "--topology=2x2x4"]),
        ("v5p-8", ["--compute-type=ct5p-hightpu-4t", "--topology=2x2x1"]),
        ("tpu7x-4x4x4", ["--compute-type=tpu7x-standard-4t", "--topology=4x4x4"]),
    ],
)
def test_gclouds_names_mean_the_same_to_gcluster(dry_run, tpu_type, expected):
    [submit] = dry_run(f"--tpu-type={tpu_type}", "--image=i", "--", *TRAIN)
    assert [word for word in submit if word.startswith(("--compute", "--topology"))] == expected
    assert {"--location=us-west4", "--grace-period=300s", "--restarts=20"} <= set(submit)


@pytest.mark.parametrize(
    ("flags", "extras"), [([], "cuda,gcs"), (["--extra=cuda12"], "cuda12,gcs")]
)
def test_a_gpu_node_gets_cuda_and_one_process(dry_run, flags, extras):
    build, _, submit = dry_run("--gpu-type=h100-80gb-8", "--repository=r", *flags, "--", *TRAIN)
    assert f"--build-arg=EXTRAS={extras}" in build
    assert "--compute-type=h100-80gb-8" in submit
    assert "MSMRC_DISTRIBUTED" not in submit[-1]


def test_each_run_of_a_sweep_is_a_job_that_gets_the_users_files(world, dry_run, tmp_path):
    config = tmp_path / "my sweep.py"
    config.write_text("get_config = dict\ndef get_sweep(): return [{'seed': 1}, {'seed': 2}]")
    sweep = ["sweep", "--config", config, "--workdir=gs://bucket/sweep"]
    build, _, *submits = dry_run("--tpu-type=v4-8", "--repository=r", "--", *sweep)
    assert build[:2] == ["docker", "build"] and len(submits) == 2
    text = config.read_text()
    config.unlink()
    for index, submit in enumerate(submits):
        assert f"--name=mine-{index}" in submit
        world.call(*submit)
        started = world.calls("started")[index]
        assert started["words"][-1] == f"--only={index}"
        assert started["files"] == [text]


def test_the_image_copies_only_what_exists_and_is_in_its_context():
    lines = (CHECKOUT / "launch/Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    rules = (CHECKOUT / ".dockerignore").read_text().splitlines()
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((CHECKOUT / name).exists() for name in copied)
