import pytest

from msmrc_jax.text.lexical import unsupported

SOURCES = ["what is the levy", "At mcardle Quay it is 6.375% or $1,204.50 for nine days."]


@pytest.mark.parametrize(
    ("answer", "flagged"),
    [
        ("6.375% at McArdle Quay", []),
        ("$1204.5 for 9 days", []),
        ("Approximately one levy.", []),
        ("Yes, I think so.", []),
        ("375%", ["375"]),
        ("seven days in Lisbon", ["seven", "Lisbon"]),
        ("Lisbon.", ["Lisbon"]),
        ("New Quay charges 8, or 8", ["New", "8"]),
    ],
)
def test_numbers_and_names_without_a_source(answer, flagged):
    assert unsupported(answer, SOURCES) == flagged
