import json
from types import SimpleNamespace

import pytest

from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.score_inputs import Prediction, to_reference
from msmrc_jax.evaluation.scoring import score, score_in_order
from msmrc_jax.example import Example

EXAMPLES = [
    Example("q", "p", "pier 4", id=7, well_formed_answers="from pier 4"),
    Example("q", "p", "weir", id="b"),
    Example("q", "p", [], id="c"),
    Example("q", "p", None, id="d"),
]


def write(path, records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def score_examples(texts, examples, **options):
    references = [to_reference(example, "answers") for example in examples]
    return score_in_order([Prediction(None, text) for text in texts], references, **options)


def test_official_figures(shared):
    result = score(shared / "data/metric/candidates.jsonl", shared / "data/metric/references.jsonl")
    official = {
        "rouge_l": 12.10388,
        "bleu_1": 17.63668,
        "bleu_2": 11.42279,
        "bleu_3": 8.90893,
        "bleu_4": 7.62157,
        "answerability_f1": 98.52028,
        "count": 10047,
    }
    assert {name: result[name] for name in official} == pytest.approx(official, abs=1e-5)


@pytest.mark.smoke
def test_every_form_of_predictions_scores_alike(tmp_path):
    texts = {"c": None, "b": "mill", "7": "Pier 4"}
    expected = score_examples(["Pier 4", "mill", None, "x"], EXAMPLES, per_example=True)
    assert (expected["rouge_l"], expected["count"], expected["unlabelled"]) == (50, 3, 1)
    assert [row["rouge_l"] for row in expected["examples"]] == [100, 0, None]
    official = [{"query_id": k, "answers": [v or "No Answer Present."]} for k, v in texts.items()]
    for predictions in [
        texts,
        [SimpleNamespace(id=key, text=text) for key, text in texts.items()],
        write(tmp_path / "ours", [{"id": key, "answer": text} for key, text in texts.items()]),
        write(tmp_path / "official", official),
    ]:
        result = score(predictions, EXAMPLES, per_example=True)
        assert json.loads(json.dumps(result, allow_nan=False)) == expected


def test_a_failed_record_is_a_counted_abstention(tmp_path):
    result = score(write(tmp_path / "ours", [{"id": 7, "error": "bad"}]), EXAMPLES[:1])
    assert (result["errors"], result["answerability_f1"]) == (1, 0)


def test_mismatched_ids_are_named():
    predictions = [SimpleNamespace(id=key, text="") for key in [7, "7", "c", "z"]]
    with pytest.raises(InputError, match=r"repeated .*\(7\).*missing .*\(b\).*extra.*\(z\)"):
        score(predictions, EXAMPLES)


def test_an_id_in_a_message_holds_no_escape_code():
    with pytest.raises(InputError) as error:
        score({7: "x", "a\x1b[2J\x9b": "x"}, EXAMPLES[:1])
    assert str(error.value).isprintable() and r"a\x1b[2J" in str(error.value)


def test_well_formed_references_drop_the_other_rows():
    result = score({7: "from pier 4", "b": "x"}, EXAMPLES, reference_kind="well_formed")
    assert (result["rouge_l"], result["count"], result["unlabelled"]) == (100, 1, 3)
    with pytest.raises(InputError, match="none of the 1 references has answers"):
        score({"d": "x"}, EXAMPLES[3:])


@pytest.mark.parametrize(
    ("record", "cause"),
    [({"id": 7}, 'no "answer"'), ({"id": 7, "answers": ["a", "b"]}, "at most one")],
)
def test_a_bad_prediction_gives_its_line(tmp_path, record, cause):
    path = write(tmp_path / "ours", [{"id": "b", "answer": "x"}, record])
    with pytest.raises(InputError, match=f"ours:2: .*{cause}"):
        score(path, EXAMPLES)


def test_span_f1_uses_predicted_spans(tmp_path):
    gold = [Example("q", "Ann met Bo", "Ann Bo", id=1, gold_spans=[(0, 0, 3), (0, 8, 10)])]
    record = {"id": 1, "answer": "Ann Bo", "spans": [{"text": "Ann"}, {"text": "Bo"}]}
    assert score(write(tmp_path / "ours", [record]), gold)["span_f1"] == 100
    answer = SimpleNamespace(id=1, text="Bo", spans=[SimpleNamespace(text="Bo")])
    assert score([answer], gold)["span_f1"] == pytest.approx(200 / 3)
    assert "span_f1" not in score({7: "x"}, EXAMPLES[:1])


def test_generic_rouge_has_its_own_names():
    result = score_examples(["fee is 8"], [Example("q", "p", "Fee is 8%.")], generic_rouge=True)
    assert result["generic_rouge_l"] == 100 > result["rouge_l"]


def test_character_f1_gives_partial_credit_without_spaces():
    gold = [Example("q", "p", ["黄河", "柳河上游。"]), Example("q", "p", "明 代"), EXAMPLES[2]]
    result = score_examples(["柳河", "明代", None], gold, per_example=True)
    assert [row["f1"] for row in result["examples"]] == [0, 0, 100]
    assert [row["character_f1"] for row in result["examples"]] == pytest.approx([200 / 3, 100, 100])
    low, high = result["intervals"]["character_f1"]
    assert low < result["character_f1"] == pytest.approx(800 / 9) and high == 100


def test_the_references_encoding_can_be_named(tmp_path):
    path = tmp_path / "references.csv"
    path.write_bytes("id,question,passage,answer\n1,where,In Łódź,Łódź\n".encode("cp1250"))
    assert score({1: "Łódź"}, path, encoding="cp1250")["exact_match"] == 100
    assert score({1: "Łódź"}, path, encoding="cp1252")["exact_match"] == 0


def test_a_comma_between_spans_is_not_counted_as_a_span():
    example = Example("q", "rye and oats", ["rye oats"], 1, gold_spans=[(0, 0, 3), (0, 8, 12)])
    prediction = {"id": 1, "answer": "rye, oats", "spans": ["rye", ",", "oats"]}
    assert score([prediction], [example])["span_f1"] == 100
