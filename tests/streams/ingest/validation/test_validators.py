"""The time and whitespace kernels, against independent implementations."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.validation.text import WHITESPACE, encode_texts, trim_whitespace
from renown_streams.ingest.validation.times import parse_times

DATETIME = TypeAdapter(datetime)


@st.composite
def mutated_times(draw):
    time = draw(st.datetimes(datetime(1968, 1, 1), datetime(2102, 1, 1)))
    text = time.isoformat(draw(st.sampled_from("T t"))) + draw(st.text("059", max_size=4))
    text += draw(st.sampled_from(["", "Z", "z", "+00:00", "-23:59", "+24:00", "+0530", "+05"]))
    index = draw(st.integers(0, 3 * len(text)))
    return text[:index] + draw(st.text("0123469:-+.,TZ ", max_size=1)) + text[index + 1 :]


def parse_with_pydantic(value, zone):
    """Pydantic reads neither a leap second nor an offset without minutes."""
    leap_seconds = 0
    if type(value) is str:
        value = re.sub(r"(:.*[-+]\d\d)$", r"\1:00", value)
        value, leap_seconds = re.subn(r"^(.{13}:(14|29|44|59)):60", r"\1:59", value)
    try:
        time = DATETIME.validate_python(value)
    except ValidationError:
        return None
    elapsed = time.replace(tzinfo=time.tzinfo or zone) - datetime(1970, 1, 1, tzinfo=UTC)
    return elapsed // timedelta(microseconds=1) + leap_seconds * 10**6


unix_times = st.integers(0, 10**13) | st.floats(1, 3 * 10**10)


@given(
    st.lists(mutated_times() | unix_times, max_size=20),
    st.sampled_from(["UTC", "Europe/Berlin"]),
)
def test_times_are_parsed_as_pydantic_parses_them(values, zone):
    times, invalid_rows = parse_times(values, Mapping(time_zone=zone))
    actual = [None if row in invalid_rows else time for row, time in enumerate(times.tolist())]
    assert actual == [parse_with_pydantic(value, ZoneInfo(zone)) for value in values]


@given(st.lists(st.text(WHITESPACE + "\0\x1c\xe0\u0485\u200b\U0001f600a", max_size=5)))
def test_whitespace_is_trimmed_as_str_strip_trims_it(texts):
    expected = [text.strip(WHITESPACE) for text in texts]
    assert trim_whitespace(encode_texts(texts)).to_texts() == expected
