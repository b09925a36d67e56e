"""A model takes exactly those keywords of `Reader.load` that its code reads."""

import copy
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import msmrc_jax
from msmrc_jax import InputError, Reader, SpanComposer
from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.config.answering import CommonDecoding, ModelSpec
from msmrc_jax.config.keys import READER_SETTINGS
from msmrc_jax.inference.networks import Runtime

PACKAGE = Path(msmrc_jax.__file__).parent
# The code that answers. Checking, copying and storing a setting do not count as reading it.
READING = [PACKAGE / "inference", *(PACKAGE / "tasks").iterdir(), PACKAGE / "devices"]
READING.remove(PACKAGE / "tasks" / "overrides.py")
PASSAGES = ["the 4 river of 7 well " * 12, "people in the city"]
OVERLAP = {"decode__rationale": "expected_overlap", "loss__rationale_boundary_weight": 1}
MODELS = {
    "multispan": ("multispan", "bert", {}),
    "ngram": ("multispan", "bert", {"decode__composer": "ngram", "model__null_answer": "yes"}),
    "onespan": ("onespan", "bert", {}),
    "ordered": ("ordered", "bert", {}),
    "reag": ("reag", "t5", {"model__fusion": True}),
    "overlap": ("reag", "t5", {"model__fusion": True, **OVERLAP}),
    "seq2seq": ("seq2seq", "bert", {"model__fusion": True}),
}


def random_model(toy, name, family, **settings):
    task = toy.task(name, family, decode__top_k=2, **settings)
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(task.model.init, jax.random.key(0))
    params = jax.tree.map(lambda array: rng.normal(0, 0.1, array.shape).astype("float32"), shapes)
    if "yes_no" in params:  # So that the answer is made of spans.
        params["yes_no"]["out"]["bias"][0] = 20
    return StoredModel(
        spec=task.spec, decoding=task.decoding, params=params, tokenizer=task.tokenizer
    )


def accepted(model):
    names = set()
    for name, key in READER_SETTINGS.items():
        try:
            model.with_settings({name: model.settings().get(key.name, key.default)})
            names.add(name)
        except InputError as error:
            assert f"{name} would do nothing" in str(error)
    return names


@pytest.fixture
def read(monkeypatch):
    """The names of the settings that answering has read so far."""
    names = set()

    def recording(settings, name):
        if name in READER_SETTINGS:
            caller = Path(sys._getframe(1).f_code.co_filename)
            if any(map(caller.is_relative_to, READING)):
                names.add(name)
        return object.__getattribute__(settings, name)

    class Recorded(SimpleNamespace):
        __getattribute__ = recording

    def start_composer(composer, settings):
        composer.settings = Recorded(**vars(settings))

    monkeypatch.setattr(ModelSpec, "__getattribute__", recording, raising=False)
    monkeypatch.setattr(CommonDecoding, "__getattribute__", recording, raising=False)
    monkeypatch.setattr(SpanComposer, "__init__", start_composer)
    return names


@pytest.mark.parametrize("kind", MODELS)
def test_each_setting_is_either_read_or_refused(toy, read, kind):
    name, family, settings = MODELS[kind]
    model = random_model(toy, name, family, **settings)
    read.clear()
    reader = Reader(model, Runtime())
    reader.answer("how deep", PASSAGES, abstain=False)
    if "yes_no" in model.params:
        says_yes = copy.deepcopy(model.params)
        says_yes["yes_no"]["out"]["bias"][1] = 40
        assert reader.with_params(says_yes).answer("is it", PASSAGES, abstain=False).text == "Yes"

    expected = read | {"workers"}  # Which is the runtime's.
    if name == "seq2seq":
        expected.remove("null_answer")  # It is always "no".
    elif name not in ("onespan", "reag"):
        expected.add("parser")  # Tuning reads it.
    assert accepted(model) == expected


def test_a_setting_is_taken_together_with_the_one_that_makes_it_count(toy):
    model = random_model(toy, "multispan", "bert")
    for switch, added in [
        ({"shortlist": 2}, {"shortlist_ranker"}),
        ({"null_answer": "yes"}, {"max_span_length"}),
        ({"composer": "syntactic"}, {"alpha", "n_max", "threshold"}),
    ]:
        assert accepted(model.with_settings(switch)) - accepted(model) == added


@pytest.mark.parametrize(
    ("name", "family", "settings", "refused"),
    [
        ("multispan", "bert", {"loss__boundary_weight": 0}, {"pointer_weight", "null_answer"}),
        ("multispan", "bert", {"model__yes_no_head": False}, {"yes_no"}),
        ("reag", "t5", {"loss__beta_start": 0, "loss__beta_end": 0}, {"rationale"}),
    ],
)
def test_the_settings_of_a_missing_head_are_refused(toy, name, family, settings, refused):
    whole = random_model(toy, name, family)
    assert accepted(whole) - accepted(random_model(toy, name, family, **settings)) == refused
