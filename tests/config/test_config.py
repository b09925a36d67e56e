import re
from pathlib import Path

import pytest

from msmrc_jax import InputError, load_config
from msmrc_jax.config import KEYS, config_names, flatten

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
    for name in set(config_names()) - {"quickstart"}:
        config = load_config(name)
        if name.endswith("_small"):
            continue
        assert not config.train.tune and not config.model.fusion, name
        assert config.data.train[0].startswith("msmarco/v2.1/"), name
        if config.task == "multispan":
            assert config.loss.boundary_weight == 0 and not config.model.yes_no_head, name
            assert config.decode.composer != "expected_overlap", name
        if name.startswith("reag"):
            assert config.data.references == "well_formed", name


def test_every_key_and_config_is_documented_once():
    documented = re.findall(r"^\| `([\w.]+)` \|", (DOCS / "configs.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted([*KEYS, *config_names()])
