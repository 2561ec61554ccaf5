"""The YAML that drafts and cases are written in."""

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tracepolicy.policy.documents import parse_yaml
from tracepolicy.policy.writing import one_line

ODD_TEXTS = st.sampled_from(["no", "null", "1e3", "007", "a: b", "a #b", "*x", "<<", "2024-01-01", "1.5s", "\ufffe😀"])
TEXTS = st.text(max_size=12) | ODD_TEXTS
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES)
@settings(deadline=None, derandomize=True, max_examples=200)
def test_it_reads_back_the_same(value):
    text, problems = f"key: {one_line(value)}", []
    assert len(text.splitlines()) == 1
    assert (parse_yaml(text, "written", problems), problems) == ({"key": value}, [])


def test_it_is_the_same_to_a_yaml_1_1_reader():
    value = {"on": ["no", "Y2K", "1:30", "0o7"]}
    assert yaml.safe_load(one_line(value)) == value
