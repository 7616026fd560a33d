import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_models.names import NO_NAME, find_sorted_index, hash_integer, hash_names


def test_codes_never_change():
    assert hash_names(["", "python", "7", "007", "día"]).tolist() == [
        0,
        3247983631149100,
        2162592729999398,
        336155682468306,
        2830947983802042,
    ]


def test_integer_hash_is_the_first_output_of_splitmix64():
    assert hash_integer(0x9E3779B97F4A7C15 - 2**64) == 0xE220A8397B1DCDAF >> 1


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1))
def test_every_name_code_is_exact_as_a_float(name):
    code = int(hash_names([name])[0])
    assert code != NO_NAME
    assert int(float(code)) == code


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 40)), st.integers(-1, 41))
def test_binary_search_agrees_with_list_index(codes, code):
    table = sorted(codes)
    expected = table.index(code) if code in codes else -1
    assert find_sorted_index(np.array(table, np.int64), code) == expected
