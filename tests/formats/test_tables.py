import csv
import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msmrc_jax import score
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.score_inputs import load_predictions
from msmrc_jax.example import Example

EXPECTED = [
    Example("which café", ["Zoë, by\nthe weir", "b"], "42", "a"),
    Example("who", ["c"], None, "b"),
]
CLEAN = 'id,question,passage_1,passage_2,answer\na,which café,"Zoë, by\nthe weir",b,42\nb,who,c,,\n'


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table"


def read(path, text, encoding="utf-8", **options):
    path.write_bytes(text.encode(encoding))
    return list(read_examples(path, **options))


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n").replace("by\r", "by"), "utf-8-sig"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("; ", ", "), "cp1252"),
        (CLEAN.replace(",", "\t").replace("\t ", ", "), "utf-16"),
        ("[Draft] Our questions,,\n\n" + CLEAN.replace("\nb,", "\n,,,,\nb,"), "utf-8"),
        (CLEAN.replace(",", ", ").replace(",  ", ", "), "utf-8"),
        (CLEAN.replace("question", " Query ").replace("passage_", "Context "), "utf-8"),
        ('id,query,context,answer\na,which café,"Zoë, by\nthe weir",\nb,who,c,\na,,b,42', "utf-8"),
        (
            "id,query,context,answers\na,which café,\"['Zoë, by\\nthe weir' 'b']\",42\nb,who,c",
            "utf-8",
        ),
    ],
)
def test_tables_as_people_save_them(path, text, encoding):
    assert read(path, text, encoding) == EXPECTED


def test_numbered_columns_sort_by_number_and_keep_gaps(path):
    (example,) = read(path, "question,passage10,passage2,passage1\nq,c,,a")
    assert example.passages == ("a", "", "c")


def test_rows_that_share_an_id(path):
    text = "id,question,passage,selected,answer\n1,q,a,0,x\n1,q,b,1,x\n2,r,c,,y\n2,r,c,,z\n"
    assert read(path, text) == [
        Example("q", ["a", "b"], "x", "1", selected=[False, True]),
        Example("r", "c", ["y", "z"], "2"),
    ]


def test_answer_cells(path):
    cells = ["", "[]", "No Answer Present.", "[1]", '"[""a"", ""b""]"', "007"]
    examples = read(path, "question,passage,answer\n" + "\n".join(f"q,p,{c}" for c in cells))
    assert [e.answers for e in examples] == [None, (), (), ("[1]",), ("a", "b"), ("007",)]


@pytest.mark.parametrize(
    ("rows", "answers"),
    [
        ("q,It is True.,True\nq,p,FALSE\nq,p, false", ["Yes", "No", "No"]),
        ("q,p,TRUE\nq,p,42\nq,Their song True sold well.,True", ["Yes", "42", "True"]),
        ("q,p,[true]", ["Yes"]),
    ],
)
def test_true_and_false_are_yes_and_no_unless_they_are_the_passages_words(path, rows, answers):
    assert [e.answers[0] for e in read(path, "question,passage,answer\n" + rows)] == answers


def test_true_and_false_are_yes_and_no_in_predictions(path):
    path.write_text("id,prediction\n1,True\n2,FALSE\ncount-3,7\n")
    assert [prediction.text for prediction in load_predictions(path)] == ["Yes", "No", "7"]


@pytest.mark.parametrize(
    "rest",
    [
        "question,passage,answer\nr,s,b",
        '\n\ufeff"Answer",Query,Context\nb,r,s',
        "\nPart 2\nQuery,Context,Answer\nr,s,b",
    ],
)
def test_a_second_header_holds_for_the_rows_below_it(path, rest):
    examples = read(path, f"question,passage,answer\nq,p,a\n{rest}\n")
    assert examples == [Example("q", "p", "a", 1), Example("r", "s", "b", 2)]


@pytest.mark.parametrize(
    "footer", ["Total: 1", "Total,1,1", ",Total rows,1", "\nChecked by Ana\n,Source: the desk"]
)
def test_totals_and_notes_are_skipped_with_a_notice(path, caplog, footer):
    assert read(path, f"question,passage,answer\nq,p,a\n{footer}\n") == [Example("q", "p", "a", 1)]
    assert "taken for a total or a note" in caplog.text


def test_a_question_may_start_like_a_total_or_have_no_passages(path):
    examples = read(path, "question,passage,answer\ntotal cost,It is 5.,5\n\nq,[],\n")
    assert examples == [Example("total cost", "It is 5.", "5", 1), Example("q", [], id=2)]


def test_a_column_may_give_each_questions_style(path):
    examples = read(path, "question,passage,Style\nq,p,Long\nq,p,\n")
    assert [example.style for example in examples] == ["long", None]


def test_named_columns_and_offsets(path):
    columns = {"question": "Ask", "passages": "Body"}
    (example,) = read(path, "Ask,Body,answer,answer_start\nq,a b a,a,4", columns=columns)
    assert example.gold_spans == ((0, 4, 5),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ask,Body\nq,a", r"found \['Ask', 'Body'\].*--column question=NAME"),
        ("question,passage,passage\nq,a,b", "table:1: 'passage' and 'passage' could each"),
        ('question,passage\nq,"a\nb"\nq,a,b', "table:4: 3 cells under 2"),
        ('question,passage\nq,"cut off\nr,b', "table:2: broken quoting"),
        ("question,passage,answer\nq,p,a\nr,,b\n", "table:3: nothing is under 'passage'"),
        ("question,passage\nq,p\n\nPart 2\nr,s\n", "table:4: nothing is under 'passage'"),
        ("question,passage,answer\nq,a,#NAME?", "table:2: the spreadsheet error"),
        ("id,question,passage\n1,q,a\n1,r,b", "table:3: the id '1' was already used"),
        ("id,question,passage,answer\n1,q,a,a\n1,q,b,No Answer Present.", "and no answer"),
    ],
)
def test_ambiguous_tables_name_the_cause(path, text, message):
    with pytest.raises(InputError, match=message):
        read(path, text)


@pytest.mark.parametrize(
    "text",
    [
        "id,question,passage,answer\n1,q,p,oak\n2,r,,elm\n",
        "id,question,answer,passage\n1,q,oak,p\n2,r,elm\n",
        "id,question,passage_1,passage_2,answer\n1,q,p,p,oak\n2,r,,,elm\n",
        "id,question,passage,is_selected,answer,answer_start\n1,q,oak,1,oak,0\n2,r,,1,elm,4\n",
    ],
)
def test_scoring_needs_no_passage(tmp_path, text):
    (path := tmp_path / "references.csv").write_text(text)
    assert score({1: "oak", 2: "ash"}, path)["exact_match"] == 50
    with pytest.raises(InputError, match=":3: nothing is under 'passage"):
        list(read_examples(path))


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in [["Title"], [], ["ID", "Question", "Passage", "Answer"]]:
        sheet.append(row)
    for number, answer in enumerate([42, 0.08, datetime.date(2020, 3, 1), None]):
        sheet.append([number, "q", "p", answer])
    sheet["D5"].number_format = "0%"
    book.save(path := tmp_path / "book.xlsx")
    found = [(example.id, example.answers) for example in read_examples(path)]
    assert found == [("0", ("42",)), ("1", ("8%",)), ("2", ("2020-03-01",)), ("3", None)]

    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="all hold questions"):
        list(read_examples(path))


@given(
    st.lists(st.text(st.sampled_from("a,;\t|\"' \r\né語")).filter(str.strip), min_size=1),
    st.sampled_from(",;\t"),
)
def test_passages_come_back_untouched(path, passages, delimiter):
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [["question", "passage"], *(["q", passage] for passage in passages)]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    try:
        examples = list(read_examples(path))
    except InputError as error:  # A TSV cell's own tabs and lines can look like further rows.
        assert delimiter == "\t" and "add --format csv" in str(error)
        examples = list(read_examples(path, format="csv"))
    assert [example.passages[0] for example in examples] == passages
