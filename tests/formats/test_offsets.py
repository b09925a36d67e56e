from hypothesis import given
from hypothesis import strategies as st

from msmrc_jax.formats.answers import locate


@given(st.lists(st.integers(0, 3000), min_size=2, max_size=5), st.integers(0, 9000))
def test_the_nearest_occurrence_is_found_however_far_it_lies(gaps, start):
    passage = "ab".join("." * gap for gap in gaps)
    starts = [index for index in range(len(passage)) if passage.startswith("ab", index)]
    nearest = min(starts, key=lambda index: abs(index - start))
    assert locate("ab", start, passage) == (nearest, nearest + 2)
