import numpy as np
import onnx
import pytest
import torch
import transformers

from msmrc_jax import InputError, Reader
from msmrc_jax.cli import process
from msmrc_jax.cli.main import main
from msmrc_jax.inference.onnx_engine import open_session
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
        (found,) = open_session(graph).run([head], inputs)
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


def test_other_models_are_refused_and_leave_no_export(toy, tmp_path, capsys):
    with pytest.raises(InputError, match="not for task reag"):
        Reader.load(REAG, engine="onnx")
    checkpoint = toy.checkpoint("modernbert", "pointer")
    assert main(["export", str(checkpoint), str(tmp_path / "out"), "--format=onnx"]) == 2
    assert "ONNX is for span readers" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
