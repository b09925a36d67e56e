import datetime
import io
import time
import zipfile

import openpyxl
import pytest
from openpyxl.styles.numbers import BUILTIN_FORMATS

from msmrc_jax.errors import InputError
from msmrc_jax.example import Example

HEADER = ["question", "passage", "answer", "notes"]


def workbook(rows, merges=(), edits=(), change=lambda book: None):
    """Returns an xlsx file's bytes. Each of `edits` replaces some of the sheet's XML."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    change(book)
    book.save(saved := io.BytesIO())
    edited = io.BytesIO()
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(b"<v></v>", b"<v />")  # As lxml spells it.
            for old, new in edits if name.endswith("sheet1.xml") else ():
                assert old.encode() in content
                content = content.replace(old.encode(), new.encode())
            target.writestr(name, content)
    return edited.getvalue()


def test_a_merged_passage_belongs_to_each_of_its_rows(read_file):
    rows = [HEADER, ["q", "p", "a"], ["r", None, "b"], [], ["s", None, "c"]]
    assert [e.passages for e in read_file(workbook(rows, ["B2:B5"]))] == [("p",)] * 3
    with pytest.raises(InputError, match="data:5: nothing is under 'passage'"):
        read_file(workbook(rows, ["B2:B4"]))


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


def test_far_rows_and_vast_merges_cost_little(read_file):
    rows = [HEADER, ["q", "p"], ["r", "s"]]
    edits = [('<row r="3"', '<row r="1048576"'), ('ref="C2:C3"', 'ref="C2:XFD1048576"')]
    content = workbook(rows, ["C2:C3"], edits)
    started = time.process_time()
    assert read_file(content) == [Example("q", "p", id=1), Example("r", "s", id=2)]
    with pytest.raises(InputError, match="more than 1,048,576 rows"):
        read_file(workbook(rows, edits=[('<row r="3"', '<row r="2000000000"')]))
    assert time.process_time() - started < 5


MARCH = datetime.datetime(2020, 3, 1, 14, 5, 9)


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (True, "General", "Yes"),
        (0.1 + 0.2, "General", "0.3"),
        (-1234567890123, "General", "-1234567890123"),
        (12, 'General" km"', "12 km"),
        (12, "@", "12"),
        (1200, '"$"#,##0', "$1,200"),
        (-1200, "$#,##0", "-$1,200"),
        (-1200, "#,##0_);[Red](#,##0)", "(1,200)"),
        (0, '0;-0;"none"', "none"),
        (1200, BUILTIN_FORMATS[44], "$1,200.00"),
        (0, BUILTIN_FORMATS[43], "-"),
        (1200.5, "#,##0.00\\ [$€-407]", "1,200.50 €"),
        (2.675, "0.00", "2.68"),
        (0.5, "#.0#", ".5"),
        (3.1, ".00", "3.10"),
        (0.08, "0.0%_);(0.0%)", "8.0%"),
        (8, "0\\%", "8%"),
        (8, '0" %; or 0.5, less"', "8 %; or 0.5, less"),
        (7, "00000", "00007"),
        (2_500_000, '[>=1000000]0.0,,"M";0', "2.5M"),
        (2125550100, "[<=9999999]###-####;(###) ###-####", "(212) 555-0100"),
        (12345, "0.00E+00", "1.23E+04"),
        (1.5, "# ?/?", "1 1/2"),
        (0.5, "# ?/4", "2/4"),
        (MARCH, "mmmm yyyy", "March 2020"),
        (MARCH, "[$-409]ddd, d-mmm-yy;@", "Sun, 1-Mar-20"),
        (MARCH, "DD.MM.YYYY HH:MM", "01.03.2020 14:05"),
        (MARCH, 'yyyy"年"m"月"d"日"', "2020年3月1日"),
        (MARCH, BUILTIN_FORMATS[14], "2020-03-01"),
        (MARCH.time(), "h:mm AM/PM", "2:05 PM"),
        (datetime.time(0, 1, 2, 500_000), "m:ss.0", "1:02.5"),
        (datetime.timedelta(hours=30, minutes=5), "[h]:mm", "30:05"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(read_file, value, number_format, shown):
    def set_format(book):
        book.active["C2"].number_format = number_format

    (example,) = read_file(workbook([HEADER, ["q", "p", value]], change=set_format))
    assert example.answers == (shown,)


def test_a_sheet_without_a_header_is_never_dropped_silently(read_file, caplog):
    def read_with(row, state="visible"):
        def add_sheet(book):
            book.create_sheet("More").append(row)
            book["More"].sheet_state = state

        return read_file(workbook([HEADER, ["q", "p"]], change=add_sheet))

    with pytest.raises(InputError, match="'More' seems to hold more questions"):
        read_with(["who rang", "Ana rang."])
    assert len(read_with(["who rang", "Ana rang."], "hidden")) == 1
    assert not caplog.messages
    assert len(read_with(["Author", "Ana Lind"])) == 1
    assert "'More' has no header, and is not read" in caplog.text
