import io
import time
import zipfile

import openpyxl
import pytest

from msmrc_jax.errors import InputError
from msmrc_jax.example import Example

HEADER = ["question", "passage", "answer", "notes"]


def workbook(rows, merges=(), edits=()):
    """Returns an xlsx file's bytes. Each of `edits` replaces some of the sheet's XML."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    book.save(saved := io.BytesIO())
    edited = io.BytesIO()
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            for old, new in edits if name.endswith("sheet1.xml") else ():
                assert old.encode() in content
                content = content.replace(old.encode(), new.encode())
            target.writestr(name, content)
    return edited.getvalue()


def test_a_merged_passage_belongs_to_each_of_its_rows(read_file):
    rows = [HEADER, ["q", "p", "a"], ["r", None, "b"], [], ["s", None, "c"]]
    assert read_file(workbook(rows, ["B2:B4"])) == [
        Example("q", "p", "a", 1),
        Example("r", "p", "b", 2),
        Example("s", "", "c", 3),
    ]


def test_a_merged_question_gathers_its_rows_passages(read_file):
    rows = [HEADER, ["q", "p1", "a"], [None, "p2"], ["r", "p3", "b"]]
    assert read_file(workbook(rows, ["A2:A3", "C2:C3"])) == [
        Example("q", ["p1", "p2"], "a", 1),
        Example("r", "p3", "b", 2),
    ]


def test_a_merged_header_names_each_of_its_columns(read_file):
    rows = [["question", "passages", None, "answer"], ["q", "p1", "p2", "a"], ["r", "p", None, "b"]]
    examples = read_file(workbook(rows, ["B1:C1", "B3:C3"]))
    assert [example.passages for example in examples] == [("p1", "p2"), ("p",)]


@pytest.mark.parametrize("stored", ["<v />", "<v>0</v>"])  # openpyxl's and XlsxWriter's.
def test_a_formula_with_no_stored_value_is_a_fault(read_file, stored):
    with pytest.raises(InputError, match="data:2: the formula under 'passage' has no stored value"):
        read_file(workbook([HEADER, ["q", "=D2", "a", "p"]], edits=[("<v />", stored)]))


def test_calculated_formulas_and_those_in_other_columns_are_fine(read_file):
    rows = [HEADER, ["q", "=A2", "=B9", "=1+1"], [None, None, None, "=2+2"]]
    edits = [
        ('"B2"><f>A2</f><v />', '"B2" t="str"><f>A2</f><v>q</v>'),
        ('"C2"><f>', '"C2" t="str"><f>'),
    ]
    assert read_file(workbook(rows, edits=edits)) == [Example("q", "q", None, 1)]


def test_a_carriage_return_in_a_cell_is_kept(read_file):
    assert read_file(workbook([HEADER, ["q", "a_x000D_\nb"]]))[0].passages == ("a\r\nb",)


def test_far_rows_and_vast_merges_cost_nothing(read_file):
    rows = [HEADER, ["q", "p"], ["r", "s"]]
    edits = [('<row r="3"', '<row r="2000000000"'), ('ref="C2:C3"', 'ref="C2:XFD1048576"')]
    content = workbook(rows, ["C2:C3"], edits)
    started = time.process_time()
    assert read_file(content) == [Example("q", "p", id=1), Example("r", "s", id=2)]
    assert time.process_time() - started < 2
