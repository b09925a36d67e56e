import json
import shutil
import signal

import pytest

from msmrc_jax import InputError, experiment, load_config
from msmrc_jax.config.loading import flatten
from msmrc_jax.config.sweeps import load_sweep
from msmrc_jax.devices import sharding
from msmrc_jax.training import preemption
from tests.processes import logged

GRID = """[{"seed": seed, "loss": {"word": word}}
    for word in ("squared", "cross_entropy") for seed in (0, 1)]"""


def sweep_line(folder, sweep, config=None):
    path = folder / "sweep.py"
    path.write_text(f"def get_config(): return {config or {}}\ndef get_sweep(): return {sweep}")
    return "sweep", f"--config={path}", f"--workdir={folder}/runs"


@pytest.fixture
def trained(monkeypatch):
    """Stands in for training, and gathers each run's config by its folder. Seed 7 diverges."""
    configs = {}

    def train(config, workdir):
        if config.seed == 7:
            raise InputError("the loss stopped being finite")
        configs[workdir] = config

    monkeypatch.setattr(experiment, "train", train)
    preemption.came_too_late()  # Forgets a signal that another test sent.
    return configs


def test_each_listed_run_gets_its_overrides_and_its_folder(msmrc, trained, tmp_path):
    line = *sweep_line(tmp_path, GRID), "--config.train.steps=5"
    runs = json.loads(msmrc(*line, "--list")[1])
    assert not trained and runs[3] == {
        "index": 3,
        "name": "loss.word=cross_entropy,seed=1",
        "workdir": f"{tmp_path}/runs/loss.word=cross_entropy,seed=1",
        "overrides": {"loss.word": "cross_entropy", "seed": 1},
    }
    assert msmrc(*line, "--only=2")[0] == msmrc(*line, "--only", runs[0]["name"])[0] == 0
    assert list(trained) == [runs[2]["workdir"], runs[0]["workdir"]]
    assert msmrc(*line)[0] == 0 and len(trained) == 4
    for run in runs:
        assert (run["overrides"] | {"train.steps": 5}).items() <= flatten(
            trained[run["workdir"]]
        ).items()


def test_any_value_gives_one_safe_folder_whatever_its_place_in_the_list(msmrc, tmp_path):
    backbones = ["a/b", "a b", "a_b", "../../x", "$(x)", "x" * 300, "x" * 301]
    sweep = [{}, *({"model.backbone": name} for name in backbones)]
    names, backwards = (
        [run["name"] for run in json.loads(msmrc(*sweep_line(tmp_path, order), "--list")[1])]
        for order in (sweep, sweep[::-1])
    )
    assert names == backwards[::-1] and len(set(names)) == len(sweep)
    assert all(len(name) < 140 and not set(name) & set("/ $(") for name in names)


@pytest.mark.parametrize(
    ("sweep", "flags", "message"),
    [
        ("[{'seed': 0}, {'train.stpes': 1}]", [], "run 1 of the sweep: unknown config key"),
        ("[{'seed': 1}, {'seed': '1'}]", [], "lists seed=1 twice"),
        ("{'seed': [0, 1]}", [], "must return a list of overrides"),
        ("[]", [], "must return a list of overrides"),
        ("({'seed': 1 // n} for n in (1, 0))", [], "get_sweep() could not be run"),
        (GRID, ["--config.seed=3"], "sweeps over seed"),
        ("[{'seed': 0}, {'task': 'mine'}]", [], "task must be one of"),
        (GRID, ["--only=4"], "an index from 0 to 3"),
        (GRID, ["--config=quickstart"], "does not define get_sweep()"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(msmrc, trained, tmp_path, sweep, flags, message):
    status, _, messages = msmrc(*sweep_line(tmp_path, sweep), *flags)
    assert status == 2 and message in messages and not trained


def test_one_failed_run_does_not_stop_the_rest(msmrc, trained, tmp_path):
    status, _, messages = msmrc(*sweep_line(tmp_path, [{"seed": 7}, {"seed": 8}]))
    assert status == 2 and "1 of 2 runs failed. The first was seed=7: the loss" in messages
    assert [config.seed for config in trained.values()] == [8]


def test_sigterm_in_a_runs_last_steps_ends_the_sweep(msmrc, tmp_path, monkeypatch):
    seeds = []

    def train(config, _):
        with preemption.stop_votes(sharding.make_mesh(config.mesh)):
            signal.raise_signal(signal.SIGTERM)
        seeds.append(config.seed)

    monkeypatch.setattr(experiment, "train", train)
    with pytest.raises(SystemExit, match="143"):
        msmrc(*sweep_line(tmp_path, GRID))
    assert seeds == [0]


@pytest.mark.parametrize(
    ("sweep", "configs"),
    [
        ("multispan_table", "multispan_ngram2 onespan_base seq2seq_base bart_base"),
        ("reag_table", "reag_t5_base reag_no_rationale reag_constant_beta reag_no_pretraining"),
    ],
)
def test_a_papers_sweep_is_its_configs_with_three_seeds(sweep, configs):
    expected = [load_config(name, {"seed": seed}) for seed in range(3) for name in configs.split()]
    assert [flatten(run.config) for run in load_sweep(sweep, {})] == list(map(flatten, expected))
    assert len(load_sweep(f"{sweep}_small", {"data.train": "mine.csv"})) % 3 == 0


def test_one_command_evaluates_each_decoding_once_and_prints_the_table(
    msmrc, toy, tmp_path, monkeypatch
):
    def copy_run(config, workdir):
        shutil.copytree(toy.multispan, workdir, dirs_exist_ok=True)

    assert toy.multispan.exists()
    monkeypatch.setattr(experiment, "train", copy_run)
    decodings = [{"composer": "ngram", "n_max": n, "threshold": 0.5} for n in (2, 4)]
    line = sweep_line(tmp_path, [{"name": "mine", "decodings": decodings}])
    with (tmp_path / "sweep.py").open("a") as file:
        file.write("\ndef get_table(): return {'selected_passage': True}")
    assert msmrc(*line, "--test=missing.jsonl")[0] == 2 and not (tmp_path / "runs").exists()

    status, printed, _ = msmrc(*line, "--test", toy.test)
    assert status == 0 and printed.count("## ") == 1 and "Table 3: answerable" in printed
    rows = [row for row in printed.splitlines() if "mine,seed=0" in row]
    assert len(rows) == 2 and all("†" in row and "selected passage" in row for row in rows)
    saved = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/evaluations/*")}
    assert msmrc(*line, "--test", toy.test)[1] == printed
    assert saved == {path: path.stat().st_mtime_ns for path in saved} and len(saved) == 4


@pytest.mark.parametrize("flags", [["--selected-passage"], ["--no-abstain"]])
def test_another_kind_of_evaluation_of_the_same_file_is_not_taken_for_the_sweeps(
    msmrc, toy, tmp_path, monkeypatch, flags
):
    folder = shutil.copytree(toy.multispan, tmp_path / "runs" / "mine,seed=0")
    assert msmrc("evaluate", folder, toy.test, "--save", *flags)[0] == 0
    monkeypatch.setattr(experiment, "train", lambda config, workdir: None)
    line = sweep_line(tmp_path, [{"name": "mine"}])
    with (tmp_path / "sweep.py").open("a") as file:
        file.write("\ndef get_table(): return {'selected_passage': True}")
    assert msmrc(*line, "--test", toy.test)[0] == 0
    assert len(list(folder.glob("evaluations/*.json"))) == 2


@pytest.mark.full
def test_a_sweep_trains_resumes_and_is_compared(msmrc, toy, tmp_path):
    config = flatten(toy.config(train__steps=60, train__tune=False))
    sweep = [
        {"seed": seed, "train.learning_rate": rate} for rate in (6e-3, 1e-6) for seed in (0, 1)
    ]
    line = sweep_line(tmp_path, sweep, config)
    assert msmrc(*line, "--only=1")[0] == 0
    (first,) = (tmp_path / "runs").iterdir()
    first_log = logged(first, "train")
    assert msmrc(*line)[0] == 0 and logged(first, "train") == first_log
    for run in (tmp_path / "runs").iterdir():
        assert msmrc("evaluate", run, toy.test, "--save", "--no-abstain")[0] == 0
    groups = "train.learning_rate=6e-3", "train.learning_rate=1e-6"
    printed = msmrc("tables", tmp_path / "runs", "--compare", *groups, "--json")[1]
    (compared,) = json.loads(printed)["comparisons"]
    assert compared["first"]["seeds"] == compared["second"]["seeds"] == [0, 1]
    assert compared["metrics"]["rouge_l"]["difference"] > 10
