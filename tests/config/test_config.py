import json
import re
from pathlib import Path

import pytest
from msmrc_jax.config.GONE import values_with, with_settings

from msmrc_jax import InputError, load_config
from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import row_settings
from msmrc_jax.config.loading import config_names, flatten
from msmrc_jax.config.manual import with_current_table

pytestmark = pytest.mark.smoke
DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.step": 1}, "did you mean 'train.steps'"),
        ({"batch_size": 1}, "did you mean 'train.batch_size'"),
        ({"train.steps": "many"}, "train.steps must be a whole number, not 'many'"),
        ({"train.steps": 1.5}, "whole number"),
        ({"train.learning_rate": "nan"}, "must be a number"),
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
    settings = {"dtype": "bfloat16", "workers": "3", "fusion": "true", "threshold": 0.25}
    changed = (
        flatten(with_settings(load_config(), settings)).items() - flatten(load_config()).items()
    )
    assert dict(changed) == {
        "model.dtype": "bfloat16",
        "data.workers": 3,
        "model.fusion": True,
        "decode.threshold": 0.25,
    }
    with pytest.raises(InputError, match="unknown config key"):
        with_settings(load_config(), {"dropout": 0})


def test_an_evaluation_stores_the_settings_that_the_first_release_did():
    (path,) = (DOCS.parent / "tests/releases/version_1/multispan_run/evaluations").iterdir()
    released = json.loads(path.read_text())["settings"]
    stored = values_with(load_config(), Trait.STORED)
    assert released.keys() <= stored.keys()
    assert not {"model.dtype", "data.workers"} & stored.keys()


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
        if name.endswith("_small") or "general" in name:
            continue
        assert not config.train.tune and not config.model.fusion, name
        assert config.data.train[0].startswith("msmarco/v2.1/"), name
        if config.task == "multispan":
            assert config.loss.boundary_weight == 0 and not config.model.yes_no_head, name
            assert config.decode.composer != "expected_overlap", name
            assert config.decode.joining == "plain", name
        if name.startswith("reag"):
            assert config.data.references == "well_formed", name


def test_the_manual_has_todays_keys_and_configs():
    page = (DOCS / "configs.md").read_text()
    assert page == with_current_table(page), "run python -m msmrc_jax.config.manual docs/configs.md"
    documented = re.findall(r"^\| `([\w.]+)` \|", page, re.MULTILINE)
    assert sorted(documented) == sorted([*flatten(load_config()), *config_names()])
