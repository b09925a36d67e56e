import pytest

from tests.launch.world import AWKWARD, TRAIN

SLURM = ["slurm.py", "--gpus-per-node=1", "--time=1-02:03:04"]


def test_each_gpu_gets_a_task_with_the_arguments_untouched(world):
    flags = ["--gpus-per-node=2", "--gpu-type=h100", "--sbatch-flag=--comment=a b"]
    assert world.run(*SLURM, *flags, "--", *TRAIN, *AWKWARD) == 0
    directives = world.calls("job")[0]["directives"]
    wanted = {"--gres": "gpu:h100:2", "--time": "1564", "--requeue": "", "--comment": "a b"}
    assert wanted.items() <= directives.items()
    started = [(call["words"], call["env"]) for call in world.calls("started")]
    # The current folder is shared by all nodes, and the home folder may not be.
    cache = f"{world.folder}/.msmrc_cache/compiled"
    environment = {"MSMRC_DISTRIBUTED": "auto", "JAX_COMPILATION_CACHE_DIR": cache}
    assert started == [(TRAIN + AWKWARD, environment)] * 2


def test_a_fault_is_requeued_and_a_mistake_is_not_hidden_by_its_peers(world):
    world.plan({"p0": [75, 2], "p1": [75, 75]})
    world.run(*SLURM, "--nodes=2", "--", *TRAIN)
    assert len(world.calls("started")) == 4
    assert world.calls("ended")[0]["status"] == 2


def test_each_run_of_a_sweep_is_a_job(world):
    world.plan({"sweep": 2})
    assert world.run(*SLURM, "--", "sweep", "--config=x") == 0
    directives = [call["directives"] for call in world.calls("job")]
    assert [job["--job-name"] for job in directives] == ["msmrc-0", "msmrc-1"]
    assert all("--signal" in job for job in directives)
    started = [call["words"] for call in world.calls("started")]
    assert started == [["sweep", "--config=x", f"--only={index}"] for index in (0, 1)]


def test_a_job_near_its_limit_saves_and_is_requeued(world):
    world.plan({"p0": ["train"], "p1": ["train"], "event": ["limit"]})
    world.run(*SLURM, "--nodes=2", "--", *TRAIN)
    assert len(world.calls("saved")) == 2
    assert len(world.calls("started")) == 4
    assert world.calls("ended")[0]["status"] == 0


@pytest.mark.full
def test_a_cancelled_job_saves_and_stays_cancelled(world):
    world.plan({"p0": ["train"], "event": ["scancel"]})
    world.run(*SLURM, "--", *TRAIN)
    assert len(world.calls("saved")) == len(world.calls("started")) == 1
    assert world.calls("ended")[0]["status"] == 143


@pytest.mark.parametrize(
    ("command", "status", "runs"),
    [
        ("train", 143, 2),
        ("train", 1, 1),
        ("train", 2, 1),
        ("evaluate", 143, 1),
        ("evaluate", 75, 2),
    ],
)
@pytest.mark.full
def test_what_is_requeued(world, command, status, runs):
    world.plan({"p0": [status] * 5})
    world.run(*SLURM, "--max-restarts=1", "--", command)
    assert len(world.calls("started")) == runs
    assert world.calls("ended")[0]["status"] == status


@pytest.mark.full
def test_a_refused_job_fails_the_launcher(world):
    world.plan({"fail sbatch": [True]})
    assert world.run(*SLURM, "--", *TRAIN) == 1
