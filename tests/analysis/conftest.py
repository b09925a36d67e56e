import pytest

from msmrc_jax import Example
from msmrc_jax.analysis import Study
from tests.toy import records

HOSTILE = (
    '</template></script><script>window.broken=1</script><img src=x onerror="broken=1"> $a$ &lt;'
)


@pytest.fixture(scope="session")
def examples():
    """Sixty questions. The first six are unanswerable, and the seventh is full of markup."""
    rows = list(records(60, 5))
    for row in rows[:6]:
        row |= {"answers": [], "passages": [p for p in row["passages"] if not p["selected"]]}
    rows[6] = {
        "id": HOSTILE,
        "question": f"=how deep {HOSTILE}",
        "passages": [f"the 4 {HOSTILE} 7 well"],
        "answers": [f"+4 7 {HOSTILE}"],
    }
    return [Example.from_record(row) for row in rows]


@pytest.fixture(scope="session")
def study(toy, examples):
    return Study(toy.multispan, examples)


@pytest.fixture(scope="session")
def words_alone(toy, examples):
    """The same model with a threshold so high that it leaves words out."""
    return Study(toy.multispan, examples, abstain=False, composer="ngram", threshold=0.999)
