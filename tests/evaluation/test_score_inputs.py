import json

import pytest

from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.score_inputs import Prediction, load_predictions, load_references

BY_ID = {"a": "rye", "b": ""}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(BY_ID),
        json.dumps(BY_ID, indent=1),
        json.dumps({"answer": BY_ID, "sp": {}}),
        json.dumps({"a": ["rye"], "b": "CANNOTANSWER"}),
        json.dumps({key: [{"text": text}, {"text": "oats"}] for key, text in BY_ID.items()}),
        json.dumps({"a": {"answer": "rye", "score": 0.9}, "b": {"answer": None}}),
        json.dumps([{"id": key, "prediction_text": text} for key, text in BY_ID.items()]),
        json.dumps(
            [
                {"id": "a", "answer": "rye", "ground_truths": ["oats"]},
                {"id": "b", "answer": "oats", "predicted_answer": None},
            ]
        ),
        "id,prediction\na,rye\nb,\n",
    ],
)
def test_other_scorers_predictions(tmp_path, text):
    (tmp_path / "file").write_text(text)
    assert load_predictions(tmp_path / "file") == [Prediction("a", "rye"), Prediction("b", None)]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": ["rye", "oats"]}, "at most one"),
        ({"id": "a", "x": "rye"}, 'no "answer"'),
        ([7], r"is \[7\]"),
    ],
)
def test_predictions_in_no_known_form_are_refused(tmp_path, value, cause):
    (tmp_path / "file.jsonl").write_text(json.dumps(value))
    with pytest.raises(InputError, match=f"file.jsonl:1: .*{cause}"):
        load_predictions(tmp_path / "file.jsonl")


def test_references_need_only_ids_and_answers(tmp_path):
    (tmp_path / "file").write_bytes("id,answer,is_impossible\na,Łódź,0\nb,,1\n".encode("cp1250"))
    references = load_references(tmp_path / "file", "answers", None, None, "cp1250")
    assert [reference.texts for reference in references] == [("Łódź",), ()]
