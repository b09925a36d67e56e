import pytest

from tests.launch.world import AWKWARD, TRAIN

LOCAL = "local.py --processes=1"
TPU = "tpu_vm.py --name=mine --zone=z --accelerator-type=v4-8 --runtime-version=r"
GKE = "gke.py --project=p --cluster=c --zone=z --name=mine --tpu-type=v4-8 --repository=r/msmrc"
SLURM = "slurm.py --gpus-per-node=1 --time=60"


@pytest.mark.parametrize("launcher", [LOCAL, TPU, GKE, SLURM])
@pytest.mark.full
def test_a_dry_run_runs_nothing_and_prints_commands_that_work(world, launcher):
    world.plan({"workers": 1})
    assert world.run(*launcher.split(), "--dry-run", "--", *TRAIN, *AWKWARD) == 0
    assert not world.calls()
    world.replay()
    assert [call["words"] for call in world.calls("started")] == [TRAIN + AWKWARD]


@pytest.mark.parametrize("launcher", [LOCAL, f"{TPU} --poll=0.001", GKE, SLURM])
def test_a_run_is_resumed_with_no_config(world, launcher):
    resume = ["train", "--workdir=gs://bucket/run"]
    world.plan({"workers": 1})
    assert world.run(*launcher.split(), "--", *resume) == 0
    assert [call["words"] for call in world.calls("started")] == [resume]


@pytest.mark.parametrize("launcher", [LOCAL, TPU, GKE, SLURM])
def test_help(exit_status, capsys, launcher):
    assert exit_status(launcher.split()[0], "--help") == 0
    assert "--dry-run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LOCAL, "after --"),
        (f"{LOCAL} train --config=x", "unknown argument train"),
        (f"{LOCAL} --processes=0 -- train", "at least 1"),
        (f"{TPU} -- train", "gcloud is not on PATH"),
        (f"{TPU} --name=Mine -- train", "a-z"),
        (f"{TPU} -- train --workdir runs/x", "--workdir runs/x would be lost"),
        (f"{TPU} -- train --plugin=absent.py", "no such file"),
        (f"{TPU} -- train --plugin my_module", "would lack the module my_module"),
        (f"{TPU} --extra=prase -- train", "no extra named prase"),
        (f"{GKE} -- train --workdir=/mnt/run", "gcluster is not on PATH"),
        (f"{GKE.replace('--project=p', '')} -- train", "required: --project"),
        (f"{GKE.replace('--zone=z', '')} -- train", "--location --zone is required"),
        (f"{GKE} --gcluster-flag=--num-slices --gcluster-flag=2 -- train", "one TPU slice"),
        (f"{GKE} --name={'a' * 29} -- train", "up to 28 characters"),
        (f"{GKE} --tpu-type=v5p-384 -- train", "name the topology"),
        (f"{GKE} -- sweep --config=absent --workdir=gs://b/s", "could not list the sweep"),
        (f"{GKE} -- answer m --output=a.jsonl", "--output a.jsonl would be lost"),
        (f"{GKE} --cluster=a;b -- train", "one word"),
        (f"{GKE}:latest -- train", "takes no tag"),
        (f"{SLURM} -- train", "sbatch is not on PATH"),
        (f"{SLURM} --time=5 -- train", "lower --grace"),
        (f"{SLURM} --time=2h -- train", "HH:MM:SS"),
        (f"{SLURM} --sbatch-flag=--gpus-per-task=1 -- train", "all of its node's GPUs"),
    ],
)
def test_a_mistake_gets_one_message(exit_status, capsys, line, message):
    assert exit_status(*line.split()) == 2
    [printed] = capsys.readouterr().err.splitlines()
    assert message in printed
