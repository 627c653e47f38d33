from hypothesis import given
from hypothesis import strategies as st

from pipeline.datasets.groups import map_to_lowest_keys


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.sampled_from("uvwxyz"))), st.randoms())
def test_connected_keys_map_to_lowest_in_any_order(memberships, random):
    lowest_keys = map_to_lowest_keys(memberships)
    for key, _ in memberships:
        connected_keys = {key}
        for _ in memberships:
            groups = {group for member, group in memberships if member in connected_keys}
            connected_keys = {member for member, group in memberships if group in groups}
        assert lowest_keys[key] == min(connected_keys)
    assert map_to_lowest_keys(random.sample(memberships, len(memberships))) == lowest_keys
