"""The shapes and key names of other data sets and tools. The texts are model-written."""

import json

import pytest

from msmrc_jax.errors import InputError
from msmrc_jax.example import Example

PASSAGE = "Ann met Bo Lind."
ANN = {"text": "Ann", "answer_start": 0}
BO = {"text": "Bo", "answer_start": 8}
BO_LIND = {"text": "Bo Lind", "answer_start": 8}
SHA1 = "ab" * 20


def from_record(**fields):
    return Example.from_record({"question": "who", "context": PASSAGE} | fields)


def nested(context_id, *answers):
    question = {"id": "1", "question": "who", "answers": answers}
    paragraph = {"context": PASSAGE, "context_id": context_id, "qas": [question]}
    return {"data": [{"paragraphs": [paragraph]}]}


def exported(id, *answers):
    lists = {key: [answer[key] for answer in answers] for key in ANN}
    keys = {"id": id, "question": "who", "context": PASSAGE, "title": "t", "url": "u"}
    return keys | {"answers": lists}


@pytest.mark.parametrize("layout", [nested, exported])
def test_quorefs_keys_alone_never_join_answers(read_file, layout):
    assert read_file(layout(SHA1, ANN, BO))[0].answers == ("Ann Bo",)
    assert read_file(layout(SHA1, ANN, BO), format="squad")[0].answers == ("Ann", "Bo")
    assert read_file(layout("7", BO, BO))[0].answers == ("Bo",)
    assert read_file(layout("7", BO, BO_LIND))[0].answers == ("Bo", "Bo Lind")
    with pytest.raises(InputError, match="--format squad or --format quoref"):
        read_file(layout("7", ANN, BO))
    assert read_file(layout("7", ANN, BO), format="quoref")[0].answers == ("Ann Bo",)


@pytest.mark.parametrize("questions", [["北京在哪里", "上海在哪里"], ["who is it", "why is it"]])
def test_an_object_of_lists_is_a_table(read_file, questions):
    table = {"question": questions, "context": ["在北方", "在东方"], "answer": ["北方", "东方"]}
    assert read_file(table) == [
        Example(questions[0], "在北方", "北方", 1),
        Example(questions[1], "在东方", "东方", 2),
    ]
    with pytest.raises(InputError, match=r"2 separate questions or .* words"):
        Example.from_record(table)


def test_untagged_words_are_joined_unless_they_could_be_a_table(read_file):
    record = {"question": ["who", "met"], "context": ["Ann", "met", "Bo"]}
    assert read_file(record) == [Example("who met", "Ann met Bo", id=1)]
    record["context"].pop()
    with pytest.raises(InputError, match="--format multispanqa"):
        read_file(record)
    assert read_file(record, format="multispanqa") == [Example("who met", "Ann met", id=1)]


QUESTIONS = [{"qid": "a", "question": "who", "answers": [ANN]}, {"qid": "b", "question": "why"}]
PARAGRAPH = {"id": "not a question's", "context": PASSAGE, "qas": QUESTIONS}


@pytest.mark.parametrize(
    "content",
    [
        [PARAGRAPH],
        {"data": [PARAGRAPH]},
        [{"title": "t", "paragraphs": [PARAGRAPH]}],
        [{"story": PASSAGE, "questions": QUESTIONS}],
        {"p1": {"passage": PASSAGE, "qa_pairs": QUESTIONS}},
        {
            "a": {"question": "who", "context": PASSAGE, "answers": [ANN]},
            "b": PARAGRAPH | {"qas": QUESTIONS[1:]},
        },
        '{"header": {"split": "dev"}}\n' + json.dumps(PARAGRAPH),
    ],
)
def test_nested_questions_each_get_their_passage(read_file, content):
    assert read_file(content) == [
        Example("who", PASSAGE, "Ann", "a", gold_spans=[(0, 0, 3)]),
        Example("why", PASSAGE, id="b"),
    ]


@pytest.mark.parametrize(
    ("passage", "text", "start", "marked"),
    [
        ("a  big\ndog", "a big dog", 0, "a  big\ndog"),
        ("in 5\xa0km", "5 km ", 0, "5\xa0km"),
        ("Canton, Ohio", "canton , ohio", 3, "Canton, Ohio"),
        ("Große cafe\u0301s", "café", 6, "cafe\u0301"),
        ("The dog saw the dog", "the dog", 0, "The dog"),
        ("The dog saw the dog", "the dog", 2, "the dog"),
    ],
)
def test_a_span_lies_on_the_passages_own_characters(passage, text, start, marked):
    example = from_record(context=passage, answers=[{"text": text, "answer_start": start}])
    ((_, first, end),) = example.gold_spans
    assert (passage[first:end], example.answers) == (marked, (text,))


CANNOT = {"text": "CANNOTANSWER", "answer_start": 17}
DROP = {"number": "", "spans": [], "date": {"year": ""}}
DROP_2 = DROP | {"number": "2"}


@pytest.mark.parametrize(
    ("fields", "answers"),
    [
        ({"answers": [{"text": "", "answer_start": -1}], "is_impossible": True}, ()),
        ({"answer": None, "Is Impossible": "TRUE"}, ()),
        ({"answer": "Ann", "answerable": 0}, ()),
        ({"answer": None, "is_impossible": "False"}, None),
        ({"answer": "Ann", "answerable": "partly"}, ("Ann",)),
        ({"answers": [CANNOT, ANN]}, ()),
        ({"answers": [CANNOT, ANN, BO]}, ("Ann", "Bo")),
        ({"answers": ["ANSWERNOTFOUND"]}, ()),
        ({"answer": {"Aliases": ["Lind", "Bo"], "Value": "Bo"}}, ("Bo", "Lind")),
        ({"answer": {"aliases": [], "value": "<unk>"}}, None),
        ({"answer": "Bo", "answer_aliases": ["Lind"]}, ("Bo", "Lind")),
        ({"answer": {"number": "2", "spans": [], "date": {"year": ""}}}, ("2",)),
        ({"answer": DROP | {"spans": ["Bo"]}, "validated_answers": [DROP, DROP_2]}, ("Bo", "2")),
        (
            {
                "answer": DROP_2,
                "validated_answers": {"number": [""], "spans": [["Bo"]], "date": [{}]},
            },
            ("2", "Bo"),
        ),
        ({"text": "Bo", "answer_start": 8}, ("Bo",)),
        ({"golden_answers": ["Bo"], "response": "Ann"}, ("Bo",)),
    ],
)
def test_forms_of_answer(fields, answers):
    assert from_record(**fields).answers == answers


def test_an_unreadable_flag_does_not_pass_for_an_unlabelled_row():
    with pytest.raises(InputError, match="`is_impossible` is 'WAHR'"):
        from_record(answer="", is_impossible="WAHR")


def test_flattened_squad_in_a_table(read_file):
    text = "id,context,question,answer_text,answer_start,is_impossible\n"
    text += f"1,{PASSAGE},who,['Bo' 'Ann'],[8 0],False\n2,{PASSAGE},why,,-1.0,True\n"
    assert read_file(text) == [
        Example("who", PASSAGE, ["Bo", "Ann"], "1", gold_spans=[(0, 8, 10)]),
        Example("why", PASSAGE, [], "2"),
    ]


@pytest.mark.parametrize("output", ["answer", "answers"])
@pytest.mark.parametrize("gold", ["ground_truth", "ground_truths"])
def test_a_systems_output_is_never_taken_for_the_gold_answer(read_file, output, gold):
    record = {"question": "who", "contexts": [PASSAGE], output: "Cy", gold: "Bo"}
    with pytest.raises(InputError, match=f"'{output}' and '{gold}' could each be the answers"):
        read_file(record)
    assert read_file(record, columns={"answers": gold})[0].answers == ("Bo",)


@pytest.mark.parametrize(
    "record",
    [
        {
            "user_input": "q",
            "reference_contexts": ["x"],
            "retrieved_contexts": ["p"],
            "reference": "a",
        },
        {"input": "q", "retrieval_context": ["p"], "actual_output": "x", "expected_output": "a"},
        {"question": "q", "input": "x", "context": "p", "article": "x", "answer": "a"},
        {"query": "q", "source_documents": [{"page_content": "p"}], "reference_answer": "a"},
        {"question": "q", "context": {"contexts": ["p"], "labels": ["x", "y"]}, "answer": "a"},
        {
            "question": "q",
            "entity_pages": {"title": ["t"], "wiki_context": ["p"]},
            "search_results": {"title": [], "search_context": []},
            "answer": "a",
        },
    ],
)
def test_other_tools_names(record):
    assert Example.from_record(record) == Example("q", "p", "a")


SENTENCES = [["Ann left.", " Bo came."], ["Cy slept.", "Di woke."]]
TEXTS = ("Ann left. Bo came.", "Cy slept. Di woke.")


@pytest.mark.parametrize(
    "fields",
    [
        {"context": [["A", SENTENCES[0]], ["C", SENTENCES[1]]], "supporting_facts": [["C", 0]]},
        {
            "context": {"title": ["A", "C"], "sentences": SENTENCES},
            "supporting_facts": {"title": ["C"], "sent_id": [0]},
        },
        {"paragraphs": [{"paragraph_text": t, "is_supporting": "Cy" in t} for t in TEXTS]},
    ],
)
def test_multi_hop_passages_and_their_support(read_file, fields):
    cells = ",".join(f'"{value}"' for value in fields.values())
    for content in [{"question": "q"} | fields, f"question,{','.join(fields)}\nq,{cells}\n"]:
        (example,) = read_file(content)
        assert (example.passages, example.selected) == (TEXTS, (False, True))


def test_positive_and_negative_passages():
    record = {"question": "q", "negative_ctxs": [{"text": "n"}], "positive_ctxs": [{"text": "p"}]}
    assert Example.from_record(record) == Example("q", ["p", "n"], selected=[True, False])
