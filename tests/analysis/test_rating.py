import csv

import pytest

from msmrc_jax import InputError, analysis


def read(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def save(sheet, rows, encoding="utf-8", **dialect):
    with sheet.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


@pytest.fixture
def sheet(study, words_alone, tmp_path):
    analysis.write_rating_sheet(study, words_alone, tmp_path / "sheet.csv")
    return tmp_path / "sheet.csv"


def test_a_sheet_is_blind_and_holds_no_formula(sheet, study):
    _, *rows = read(sheet)
    assert len(rows) == 54 and study.name not in sheet.read_text()
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row)
    blanks = [sum(row[column] == "(no answer)" for row in rows) for column in (4, 5)]
    assert min(blanks) > 5


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8", ","), ("utf-16", "\t"), ("cp1252", ";")]
)
def test_ratings_go_back_to_their_models(sheet, study, words_alone, encoding, delimiter):
    assert [row["rated"] for row in analysis.score_ratings(sheet).rows] == [0, 0]
    header, *rows = read(sheet)
    rated = [[*row[:6], *("Yes" if said == row[3] else " n" for said in row[4:6])] for row in rows]
    save(sheet, [["Ratings"], [], header, *rated[::-1], []], encoding, delimiter=delimiter)
    for row, own in zip(analysis.score_ratings(sheet).rows, (study, words_alone), strict=True):
        right = sum((a.text,) == e.answers for a, e in zip(own.answers, own.examples, strict=True))
        assert row["semantic_accuracy"] == pytest.approx(100 * right / 54)


def test_ratings_are_never_overwritten_or_misread(sheet, study, words_alone):
    header, first, *_ = read(sheet)
    save(sheet, [header, [*first[:6], "yes", "maybe"]])
    before = sheet.read_bytes()
    analysis.write_rating_sheet(study, words_alone, sheet)
    with pytest.raises(InputError, match="from other answers"):
        analysis.write_rating_sheet(words_alone, study, sheet)
    assert sheet.read_bytes() == before
    with pytest.raises(InputError, match=r"sheet\.csv:2: 'maybe' is no rating"):
        analysis.score_ratings(sheet)
    save(sheet, [first])
    with pytest.raises(InputError, match="no row is a header with row, a_correct"):
        analysis.score_ratings(sheet)
    save(sheet, [header, ["1", *[""] * 7], ["1", *[""] * 7]])
    with pytest.raises(InputError, match=":3: row '1' is unknown or repeated"):
        analysis.score_ratings(sheet)
