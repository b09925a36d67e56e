import copy
import json
import pickle
import re
import runpy
from pathlib import Path

import pytest
from ml_collections import ConfigDict

from msmrc_jax import InputError, load_config
from msmrc_jax.artifacts.metadata import read_metadata
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.config.keys import row_settings
from msmrc_jax.config.loading import chosen_values, config_names, flatten

pytestmark = pytest.mark.smoke
DOCS = Path(__file__).parents[2] / "docs"
VERSION_1 = Path(__file__).parents[1] / "releases" / "version_1"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.step": 1}, "did you mean 'train.steps'"),
        ({"batch_size": 1}, "did you mean 'train.batch_size'"),
        ({"train.steps": "many"}, "train.steps must be a whole number, not 'many'"),
        ({"train.steps": 1.5}, "whole number"),
        ({"train.learning_rate": "nan"}, "must be a number"),
        ({"decode.abstain_threshold": "high"}, "must be a number, or auto"),
        ({"train.batch_size": 0}, "must be above 0"),
        ({"model.remat": "perhaps"}, "true or false"),
        ({"model.dtype": "float16"}, "one of float32, bfloat16"),
        ({"model.max_length": 128}, "model.window_overlap .64. must be below the 56"),
        ({"mesh.fsdp": -1}, "only one of"),
        ({"data.columns": "question"}, "FIELD=NAME"),
        ({"loss.extra": "sparsity"}, "NAME=WEIGHT"),
        ({"loss.extra": "sparsity=nan"}, "NAME=WEIGHT"),
        ({"loss.extra": "sparsity=1,sparsity=2"}, "different names"),
        ({"train.trackers": "wandb,comet"}, "any of wandb, mlflow"),
        ({"task": ""}, "task must be a name"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(None, overrides)


def test_text_from_the_command_line_becomes_typed_values():
    spelt = {"train.steps": "1e3", "train.epochs": "2", "model.remat": "True", "seed": "7"}
    values = flatten(load_config(None, spelt))
    assert [repr(values[key]) for key in spelt] == ["1000", "2.0", "True", "7"]


@pytest.mark.parametrize("spelling", ["a,b", "a, b", "('a', 'b')", '["a","b"]', ["a", Path("b")]])
def test_several_training_files(spelling):
    assert load_config(None, {"data.train": spelling}).data.train == ("a", "b")


@pytest.mark.parametrize(
    ("spelling", "pairs"),
    [
        ("passages=Intro,Body", ["passages=Intro,Body"]),
        ("question=Q,passages=Intro,Body,id=No", ["question=Q", "passages=Intro,Body", "id=No"]),
        ("question=Who, and why, answers=A,", ["question=Who, and why", "answers=A"]),
        ("[passages=Intro,Body, id=No]", ["passages=Intro,Body", "id=No"]),
        ("('passages=Intro,Body', 'id=a,b=c')", ["passages=Intro,Body", "id=a,b=c"]),
    ],
)
def test_a_field_may_name_several_columns(spelling, pairs):
    assert load_config(None, {"data.columns": spelling}).data.columns == tuple(pairs)


def test_names_that_a_plugin_may_register_are_accepted():
    config = load_config(
        None, {"task": "mine", "decode.composer": "best", "loss.extra": "a=.1,b=2"}
    )
    assert (config.task, config.decode.composer) == ("mine", "best")
    assert config.loss.extra == ("a=.1", "b=2")


def test_a_readers_settings_reach_their_keys():
    model = open_weights(VERSION_1 / "reag_export")
    settings = {"dtype": "bfloat16", "fusion": "true", "beams": "3", "abstain_threshold": 0.25}
    changed = model.with_settings(settings).settings().items() - model.settings().items()
    assert dict(changed) == {
        "model.dtype": "bfloat16",
        "model.fusion": True,
        "decode.beams": 3,
        "decode.abstain_threshold": 0.25,
    }
    with pytest.raises(InputError, match="unknown setting 'dropout'"):
        model.with_settings({"dropout": 0})


def test_the_models_have_every_setting_that_the_first_releases_evaluations_stored():
    (path,) = (VERSION_1 / "multispan_run" / "evaluations").iterdir()
    released = json.loads(path.read_text())["settings"]
    spans, generator = (read_metadata(VERSION_1 / f"{name}_run") for name in ("multispan", "reag"))
    assert released.keys() <= spans.settings().keys() | generator.settings().keys()


@pytest.mark.parametrize(
    "copied",
    [lambda config: config, copy.deepcopy, lambda config: pickle.loads(pickle.dumps(config))],
    ids=["itself", "deepcopy", "pickle"],
)
def test_a_key_is_chosen_once_it_is_assigned_even_its_default(copied, tmp_path):
    assert chosen_values(copied(load_config())) == {}
    (tmp_path / "mine.py").write_text(
        "from msmrc_jax import load_config\n"
        "def get_config():\n"
        "    config = load_config(None, {'seed': 0})\n"
        "    config.model.max_length = 512\n"
        "    return config\n"
    )
    original = load_config(tmp_path / "mine.py", {"train.steps": "0"})
    config = copied(original)
    chosen = {"seed": 0, "model.max_length": 512, "train.steps": 0}
    assert chosen_values(config) == chosen

    config.data["negatives"] = 3
    config.loss.update(word="squared")
    assert chosen_values(config) == chosen | {"data.negatives": 3, "loss.word": "squared"}
    assert config is original or chosen_values(original) == chosen


def test_every_key_of_a_config_that_was_written_from_nothing_is_chosen():
    assert chosen_values(ConfigDict({"train": {"steps": 0}})) == {"train.steps": 0}


@pytest.mark.parametrize(
    ("overrides", "changes_rows"),
    [
        ({"data.encoding": "cp1250"}, True),
        ({"model.max_answer_length": 9}, True),
        ({"loss.boundary_weight": 0}, True),
        ({"data.dev": "none"}, True),
        ({"loss.boundary_weight": 0.5}, False),
        ({"seed": 1, "data.workers": 2, "data.train": "moved.jsonl"}, False),
    ],
)
def test_only_settings_that_change_the_rows_are_in_their_key(overrides, changes_rows):
    differs = row_settings(load_config(None, overrides)) != row_settings(load_config())
    assert differs == changes_rows


def test_a_comma_in_a_file_name_stays(tmp_path):
    (path := tmp_path / "a, b (1).jsonl").touch()
    assert load_config(None, {"data.train": str(path)}).data.train == (str(path),)


def test_config_files(tmp_path):
    path = tmp_path / "mine.py"
    body = "from msmrc_jax import load_config\ndef get_config():\n c = load_config('reag_small')\n"
    path.write_text(body + " c.data.train = 'x.jsonl'\n return c")
    config = load_config(path, {"seed": 3})
    assert (config.task, config.data.train, config.seed) == ("reag", ("x.jsonl",), 3)
    path.write_text(body + " c.train.stepz = 3\n return c")
    with pytest.raises(InputError, match=r"(?s)mine\.py.*stepz.*steps"):
        load_config(path)
    with pytest.raises(InputError, match="did you mean 'multispan_small'"):
        load_config("multispan_smal")


def test_paper_configs_leave_our_additions_off():
    ours = {"quickstart", "finetune", "multispan_base", "reag_base"}
    ours |= {"multispan_modernbert", "multispan_multilingual", "multispan_well_formed"}
    for name in sorted(set(config_names()) - ours):
        config = load_config(name)
        if name.endswith(("_small", "_sentences")) or "general" in name:
            continue
        assert not config.train.tune and not config.model.fusion, name
        assert config.data.train[0].startswith("msmarco/v2.1/"), name
        if config.task == "multispan":
            assert config.loss.boundary_weight == 0 and not config.model.yes_no_head, name
            assert config.decode.composer != "expected_overlap", name
            assert config.decode.joining == "plain", name
        if config.task in ("reag", "seq2seq"):
            assert config.model.overflow == "cut" and config.decode.yes_no, name
            assert not config.decode.lexical_check, name
        if name.startswith("reag"):
            assert config.data.references == "well_formed", name


def test_the_manual_has_todays_keys_and_configs():
    page = (DOCS / "settings.md").read_text()
    with_current_tables = runpy.run_path(str(DOCS / "make_settings.py"))["with_current_tables"]
    assert page == with_current_tables(page), "run python docs/make_settings.py"
    documented = re.findall(r"^\| `([\w.]+)` \|", page, re.MULTILINE)
    assert sorted(documented) == sorted(flatten(load_config()))
    training = (DOCS / "training.md").read_text()
    assert [name for name in config_names() if f"`{name}`" not in training] == []
