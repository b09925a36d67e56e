"""A run resumes with the line that started it, however the shipped configs change.

`released_configs.jsonl` holds every value of every released config. Never edit a line.
"""

import copy
import json
import shutil
from pathlib import Path

import pytest
from msmrc_jax.config.GONE import loading

from msmrc_jax import InputError, load_config, train
from msmrc_jax.config.loading import flatten, resolve
from msmrc_jax.training import run_folder
from tests.processes import logged

HERE = Path(__file__).parent
VERSION_1 = HERE.parent / "releases" / "version_1"
RELEASED = {
    record["name"]: record["config"]
    for record in map(json.loads, (HERE / "released_configs.jsonl").read_text().splitlines())
}
DATA = json.loads((VERSION_1 / "multispan_run" / "msmrc.json").read_text())["data"]


def released_run(folder, values):
    """A run as the first release left it, with these settings and an empty checkpoint."""
    metadata = json.loads((VERSION_1 / "multispan_run" / "msmrc.json").read_text())
    (folder / "checkpoints" / "10").mkdir(parents=True)
    (folder / "msmrc.json").write_text(json.dumps(metadata | {"config": values, "finished": False}))
    return folder


def resumed(folder, requested):
    """The values that `train` would go on with."""
    config = run_folder.settings_for(folder, requested).config
    with run_folder.claimed(folder, config, DATA):
        return flatten(config)


def config_file(path, base, *assignments):
    lines = [f"config = load_config({base!r})", *assignments, "return config"]
    body = "".join(f"    {line}\n" for line in lines)
    path.write_text(f"from msmrc_jax import load_config\ndef get_config():\n{body}")
    return path


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """A folder that stands in for configs/, in which a test can make the next release."""
    folder = tmp_path / "configs"
    folder.mkdir()
    monkeypatch.setattr(loading, "_shipped_folder", lambda: folder)
    return folder


@pytest.mark.parametrize("name", RELEASED)
def test_every_released_config_resumes_with_its_released_values(name, tmp_path):
    run = released_run(tmp_path / "run", RELEASED[name])
    own_file = config_file(tmp_path / "mine.py", name)
    path = HERE.parents[1] / "configs" / f"{name}.py"
    # The papers' configs keep the only joining that the first release had.
    expected = resolve(RELEASED[name] | {"decode.joining": load_config(name).decode.joining})
    for source in (name, own_file, path):
        assert resumed(run, load_config(source)) == flatten(expected)


def test_a_change_to_a_shipped_config_is_undone_and_the_users_own_is_refused(shipped, tmp_path):
    started = RELEASED["multispan_full"] | {"seed": 4, "train.batch_size": 96, "data.negatives": 4}
    run = released_run(tmp_path / "run", started)
    changes = [
        "model.dtype = 'auto'",
        "data.negatives = 9",
        "decode.alpha = 0.2",
        "train.epochs = 1",
    ]
    config_file(shipped / "multispan_full.py", None, *(f"config.{line}" for line in changes))
    own = ["config.train.batch_size *= 2", "config.data.negatives += 1"]
    mine = config_file(tmp_path / "mine.py", "multispan_full", *own)

    def program(**model):
        config = copy.deepcopy(load_config(mine))
        config.seed = 4
        config.model.update(model)
        return config

    assert resumed(run, load_config(mine, {"seed": "4"})) == flatten(resolve(started))
    assert resumed(run, program()) == flatten(resolve(started))
    assert resumed(run, load_config(mine, {"seed": 4, "decode.alpha": 0.2}))["decode.alpha"] == 0.2
    edited = config_file(tmp_path / "edited.py", str(mine), "config.train.epochs = 1")
    # Even a change to the very value that the shipped config has today.
    for requested, key in [
        (load_config(mine), "seed"),
        (load_config(mine, {"seed": 4, "model.dtype": "auto"}), "model.dtype"),
        (load_config(edited, {"seed": 4}), "train.epochs"),
        (program(dtype="auto"), "model.dtype"),
        (program(dropout=0.2), "model.dropout"),
    ]:
        with pytest.raises(InputError, match=rf"other settings: {key} \(was [^)]*\)\. Change"):
            resumed(run, requested)


def test_dropping_an_override_is_refused(shipped, tmp_path):
    config_file(shipped / "multispan_ngram2.py", None, "config.model.dtype = 'auto'")
    run = released_run(tmp_path / "run", RELEASED["multispan_ngram2"] | {"model.dtype": "bfloat16"})
    with pytest.raises(InputError, match=r"model\.dtype \(was 'bfloat16'\)"):
        resumed(run, load_config("multispan_ngram2"))


def test_a_new_run_records_its_shipped_configs_and_trains_on_with_them(
    shipped, toy, tmp_path, caplog
):
    values = flatten(toy.config(train__steps=2, train__evaluate_every=0, train__tune=False))
    values["train.checkpoint_every"] = 1
    (shipped / "parent.py").write_text(f"def get_config(): return {values!r}")
    config_file(shipped / "child.py", "parent")
    run = train("child", tmp_path / "run")
    *_, last_line = logged(run, "train")
    started = (run / "msmrc.json").read_text()
    (run / "msmrc.json").write_text(json.dumps(json.loads(started) | {"finished": False}))
    shutil.rmtree(run / "checkpoints" / "2")

    values |= {"train.learning_rate": 0.5, "train.steps": 6}
    (shipped / "parent.py").write_text(f"def get_config(): return {values!r}")
    new_lines = []
    train(load_config("child"), run, callbacks=[new_lines.append])
    assert [(line["step"], line["loss"]) for line in new_lines] == [(2, last_line["loss"])]
    assert (run / "msmrc.json").read_text() == started
    assert "keeps train.steps=2, train.learning_rate=0.006" in caplog.text
