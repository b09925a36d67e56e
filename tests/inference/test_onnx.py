import dataclasses

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers

from msmrc_jax import InputError, Reader
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.cli import process
from msmrc_jax.cli.main import main
from msmrc_jax.inference import onnx_search
from msmrc_jax.inference.networks import Runtime
from tests.inference.models import MULTISPAN, REAG, assert_same_answers, questions
from tests.tiny import make_checkpoint


@pytest.fixture(autouse=True)
def unchanged_process(monkeypatch):
    monkeypatch.setattr(process, "configure", lambda: None)


@pytest.mark.parametrize(
    ("family", "head", "activation"),
    [
        ("bert", "pointer", "gelu_new"),
        ("bert", "relevance", "silu"),
        ("roberta", "pointer", "gelu"),
        ("distilbert", "relevance", "relu"),
        ("electra", "relevance", "gelu"),
    ],
)
def test_the_exported_graph_matches_transformers_on_a_padded_batch(
    tmp_path, family, head, activation
):
    key = "activation" if family == "distilbert" else "hidden_act"
    checkpoint = make_checkpoint(tmp_path / "in", family, head=head, **{key: activation})
    assert main(["export", str(checkpoint), str(tmp_path / "out"), "--format=onnx"]) == 0
    mask = np.arange(9) < np.array([[9], [5]])
    inputs = {"input_ids": np.random.default_rng(0).integers(5, 40, mask.shape)}
    inputs |= {"attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros(mask.shape, int)}
    if family in ("bert", "electra"):
        inputs["token_type_ids"][:, 3:] = 1

    kind = "QuestionAnswering" if head == "pointer" else "SequenceClassification"
    reference = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(checkpoint)
    with torch.no_grad():
        outputs = reference(**{name: torch.tensor(array) for name, array in inputs.items()})
    expected = torch.stack(outputs.to_tuple(), -1).numpy()
    expected = expected[mask] if head == "pointer" else expected[..., 0]
    for name, tolerance in [("model.onnx", 1e-4), ("model.int8.onnx", 0.1)]:
        graph = onnx.load(tmp_path / "out" / name)
        onnx.checker.check_model(graph, full_check=True)
        (found,) = onnxruntime.InferenceSession(graph.SerializeToString()).run([head], inputs)
        found = found[mask] if head == "pointer" else found
        np.testing.assert_allclose(found, expected, atol=tolerance)
    assert np.abs(found - expected).max() > 1e-5


def test_the_engine_gives_the_same_answers(reader, toy):
    examples = questions(30)
    found = Reader.load(MULTISPAN, engine="onnx").answer_batch(examples)
    assert_same_answers(found, reader.answer_batch(examples))

    ranker = toy.checkpoint("bert", "relevance")
    found, expected = (
        Reader.load(MULTISPAN, ranker=ranker, engine=engine).answer_batch(examples)
        for engine in ("onnx", "jax")
    )
    assert_same_answers(found, expected)


def test_int8_answers_do_not_depend_on_their_batch(reader):
    examples = questions(30)
    quantized = Reader.load(MULTISPAN, engine="onnx_int8")
    quantized.warm_up()
    together = quantized.answer_batch(examples)
    assert together == [quantized.answer_batch([example])[0] for example in examples]
    exact = reader.answer_batch(examples)
    assert np.mean([a.text == b.text for a, b in zip(together, exact, strict=True)]) > 0.9
    assert max(abs(a.score - b.score) for a, b in zip(together, exact, strict=True)) > 1e-5


def searched(model, examples, **settings):
    """The beams, the null answer's margin and the rationale's scores, for each example."""
    reader = Reader(model.with_settings(settings), Runtime())
    return [
        ([beam.ids for beam in scores.beams], [beam.score for beam in scores.beams], scores)
        for scores in reader.score_stream(examples)
    ]


def assert_same_searches(found, expected):
    for (ids, beam_scores, scores), wanted in zip(found, expected, strict=True):
        assert ids == wanted[0]
        assert beam_scores == pytest.approx(wanted[1], abs=1e-3)
        assert scores.confidence == pytest.approx(wanted[2].confidence, abs=1e-3)
        for index, passage in wanted[2].passages.items():
            word_scores = scores.passages[index].word_scores
            np.testing.assert_allclose(word_scores, passage.word_scores, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "config", "settings"),
    [
        ("t5", {}, {"beams": 1, "null_answer": "yes"}),
        ("t5", {"feed_forward_proj": "relu", "tie_word_embeddings": True}, {"beams": 3}),
        ("bart", {"scale_embedding": True}, {"beams": 1}),
        ("bart", {}, {"beams": 3, "null_answer": "yes"}),
    ],
)
def test_a_generator_searches_as_it_does_in_jax(tmp_path, family, config, settings):
    model = open_model(make_checkpoint(tmp_path, family, **config))
    # Larger weights make the output depend on the input.
    params = jax.tree.map(lambda x: x * 3 if x.ndim == 2 else x, model.params)
    model = dataclasses.replace(model, params=params)
    settings = {"max_answer_length": 14, "null_answer": "no"} | settings
    found, expected = (
        searched(model, questions(4), engine=engine, **settings) for engine in ("onnx", "jax")
    )
    assert_same_searches(found, expected)


def test_rationale_feedback_and_fusion_match_jax_as_questions_leave_a_batch():
    model = open_model(REAG)
    vector = np.random.default_rng(0).normal(0, 30, model.spec.architecture.width).astype("f4")
    model = dataclasses.replace(model, params=model.params | {"feedback": {"vector": vector}})
    found, expected = (
        searched(model, questions(12), engine=engine, fusion=True, beams=2)
        for engine in ("onnx", "jax")
    )
    assert_same_searches(found, expected)
    assert len({len(ids[0]) for ids, _, _ in found if ids}) > 1


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_generators_scores_in_int8_are_close_to_those_in_float32(tmp_path, family):
    model = open_model(make_checkpoint(tmp_path, family))
    settings = {"beams": 1, "max_answer_length": 1, "null_answer": "no"}
    found, expected = (
        [scores for _, scores, _ in searched(model, questions(3), engine=engine, **settings)]
        for engine in ("onnx_int8", "onnx")
    )
    assert found != expected
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_in_int8_neither_drafts_nor_the_batch_change_a_generated_answer(monkeypatch):
    examples = questions(30)
    quantized = Reader.load(REAG, engine="onnx_int8", beams=1)
    widths = []
    run = onnx_search._Cache.run

    def counted_run(cache, tokens, visible):
        widths.append(tokens.shape[1])
        return run(cache, tokens, visible)

    monkeypatch.setattr(onnx_search._Cache, "run", counted_run)
    drafted = [quantized.answer_batch([example])[0] for example in examples]
    assert max(widths) > 1
    monkeypatch.setattr(onnx_search, "_DRAFT_ROWS", 0)
    assert_same_answers(drafted, quantized.answer_batch(examples))

    exact = Reader.load(REAG, engine="onnx", beams=1).answer_batch(examples)
    assert np.mean([a.text == b.text for a, b in zip(drafted, exact, strict=True)]) > 0.9
    assert max(abs(a.score - b.score) for a, b in zip(drafted, exact, strict=True)) > 1e-5


def test_auto_is_onnx_only_for_a_generator_in_float32_on_a_cpu(monkeypatch, pretend_gpu):
    def engine_of(model, **settings):
        return Reader.load(model, engine="auto", **settings).task.engine

    assert engine_of(REAG) == "onnx"
    assert engine_of(MULTISPAN) == engine_of(REAG, dtype="bfloat16") == "jax"
    with monkeypatch.context() as without_extra:
        without_extra.setattr("msmrc_jax.devices.platforms.find_spec", lambda name: None)
        assert engine_of(REAG) == "jax"
    pretend_gpu()
    assert engine_of(REAG, dtype="float32") == "jax"


def test_other_models_are_refused_and_leave_no_export(toy, tmp_path, capsys):
    checkpoint = toy.checkpoint("modernbert", "pointer")
    with pytest.raises(InputError, match="not for task onespan on modernbert"):
        Reader.load(checkpoint, engine="onnx")
    assert main(["export", str(checkpoint), str(tmp_path / "out"), "--format=onnx"]) == 2
    assert "ONNX is for span readers" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
