import csv
import io
import time

import numpy as np
import pytest

from msmrc_jax import load_config
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats.names import parse_columns

TSV_HEADER = "question\tpassage\tanswer\n"


def as_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def test_tsv_quotes_that_could_span_rows_are_refused_with_both_readings(read_file):
    text = TSV_HEADER + 'q1\t"It is deep.\ta1\nq2\tp2\ta2\nq3\tIt is 12"\ta3'
    with pytest.raises(InputError, match=r"data:2: .* or 3 rows .*--format csv.*plain_tsv"):
        read_file(text)
    passages = [example.passages[0] for example in read_file(text, format="plain_tsv")]
    assert passages == ['"It is deep.', "p2", 'It is 12"']
    assert len(read_file(text, format="csv")) == 1


@pytest.mark.parametrize(
    "passages",
    [['"Hello" is a song', "b"], ['"Never closed', "b", "c"], ['"Open', 'a "word" here', '"a" b']],
)
def test_tsv_quotes_that_cannot_be_quoting_are_text(read_file, passages):
    text = TSV_HEADER + "\n".join(f"q\t{passage}\ta" for passage in passages)
    assert [example.passages[0] for example in read_file(text)] == passages


def test_a_spreadsheets_tsv_keeps_its_quoted_cells(read_file):
    (example,) = read_file(TSV_HEADER + 'q\t"She said ""hi"".\nThen\tleft."\ta\n')
    assert example.passages == ('She said "hi".\nThen\tleft.',)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_header_cell_may_hold_a_line_break(read_file, delimiter):
    text = 'Title\n"Question\r\ntext",passage,"Gold\nanswer"\nq,p,a\n'.replace(",", delimiter)
    assert read_file(text) == [Example("q", "p", "a", 1)]
    with pytest.raises(InputError, match="data:6: the question is blank"):
        read_file(f"{text}{delimiter}p\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,question,passage,answer\n1,q,First\nsecond,a\n", "data:3: nothing is under 'passage'"),
        ("id,question,passage,answer\n1,q,p,a\n2,whe", "data:3: .* under 'passage'"),
        ("question,passage,answer\nq,p,a\nq,p,\nq,The wel", "data:4: .* may be cut off"),
        (TSV_HEADER + 'q\t"The wel', "data:2: broken quoting"),
        (TSV_HEADER + 'q\t"The well\nis dee', "data:2: broken quoting"),
    ],
)
def test_broken_and_cut_rows_are_faults(read_file, text, message):
    with pytest.raises(InputError, match=message):
        read_file(text)


@pytest.mark.parametrize("rows", ["q,p,a\nq,p,a\nq,p\n", "q,p,a\nq,p\nq,p,a\nq,p", "q,p\nq,p"])
def test_rows_may_leave_out_optional_cells(read_file, caplog, rows):
    assert read_file("question,passage,answer\n" + rows)[-1].answers is None
    assert not caplog.messages


def test_a_short_file_that_may_be_cut_is_read_with_a_notice(read_file, caplog):
    assert len(read_file("question,passage,answer\nq,p,a\nq,p")) == 2
    assert "data:3: the file ends after 2 of this row's 3 cells" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        "passages,passages_2,answers,answers_2",
        "Passages,Passage 2,Answers,Answer 2",
        "context,context.1,answer,answers_2",
    ],
)
def test_a_series_may_start_with_no_number(read_file, names):
    assert read_file(f"question,{names}\nq,a,b,x,y\n") == [Example("q", ["a", "b"], ["x", "y"], 1)]


def test_line_endings_in_a_cell_are_kept_and_counted_by_offsets(read_file):
    text = as_csv(["question", "context", "answer", "answer_start"], ["q", "a\r\na\ra", "a", 3])
    assert read_file(text) == [Example("q", "a\r\na\ra", "a", 1, gold_spans=[(0, 3, 4)])]


def test_several_columns_may_be_listed_for_one_field(read_file):
    config = load_config(None, {"data.columns": "passages=Intro,Body,question=Ask"})
    columns = parse_columns(config.data.columns)
    assert columns == parse_columns(["passages=Intro,Body", "question=Ask"])
    assert read_file("Body,Ask,Intro\nb,q,a\n", columns=columns)[0].passages == ("a", "b")
    with pytest.raises(InputError, match="no record has 'Body'"):
        read_file("Bodie,Ask,Intro\nb,q,a\n", columns=columns)
    with pytest.raises(InputError, match="must be FIELD=NAME"):
        parse_columns(["Intro"])


def test_cells_as_numpy_prints_them(read_file):
    texts = np.array(["it's here", 'a "é語"\nc\\\xa0'], dtype=object)
    flags = np.array([0, 1], dtype=np.int32)
    marked = {"text": np.array(["here"]), "answer_start": np.array([5], dtype=np.int32)}
    none = {"text": np.array([], dtype=object), "answer_start": np.array([], dtype=np.int32)}
    objects = np.array([{"text": texts[0], "selected": False}, {"text": texts[1], "selected": 1}])
    examples = read_file(
        as_csv(
            ["question", "passages", "selected", "answers"],
            ["q", {"is_selected": flags, "passage_text": texts}, "", [np.str_("x"), None]],
            ["q", texts, flags, np.array(["x"])],
            ["q", objects, "", "x"],
            ["q", texts[0], "", marked],
            ["q", texts[0], "", none],
        )
    )
    assert examples == [
        *(Example("q", list(texts), "x", n, selected=[False, True]) for n in (1, 2, 3)),
        Example("q", texts[0], "here", 4, gold_spans=[(0, 5, 9)]),
        Example("q", texts[0], [], 5),
    ]


@pytest.mark.parametrize("text", ["[1] A note [2]", "[0, 1]", "[sic]", '{"a": 1}', "{x}", "[(a)]"])
def test_text_that_only_looks_like_a_list_stays_text(read_file, text):
    (example,) = read_file(as_csv(["question", "passage", "answer"], ["q", text, text]))
    assert example.passages == example.answers == (text,)


@pytest.mark.parametrize("piece", ["\\'", '\\"', "'", "[", "array(", "'a' x"])
def test_a_long_odd_cell_takes_linear_time(read_file, piece):
    cell = f"[{piece * 50_001}]"
    started = time.process_time()
    (example,) = read_file(as_csv(["question", "passage"], ["q", cell]))
    assert time.process_time() - started < 2
    assert example.passages == (cell,)
