"""A time with two readings is never guessed, and neither a setting nor a zone is dropped."""

import pytest

from renown_models.errors import RenownError
from renown_streams.ingest.mapping import Mapping
from tests.streams.examples import build_record, build_task
from tests.streams.ingest.every_format import ALL_FORMATS, LOG_FORMATS, build_rows, read_field
from tests.streams.ingest.helpers import decode_events


@pytest.fixture
def read_times(tmp_path):
    def read(log_format, values, **settings):
        rows = build_rows("completed_at", values)
        return read_field(tmp_path, log_format, rows, "completed_at", **settings)

    return read


@pytest.mark.parametrize("log_format", LOG_FORMATS)
def test_date_with_two_readings_stops_a_log(read_times, log_format):
    for text, choices in (
        ("23.02.11", "day-first or year-first"),
        ("23/02/11 09:30", "day-first or year-first"),
        ("03-02-11", "day-first or month-first or year-first"),
        ("02.11.2023", "day-first or month-first"),
    ):
        with pytest.raises(RenownError, match=f"{text}: .*--date-order {choices}$"):
            read_times(log_format, [text])


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_date_order_applies_to_every_separator(read_times, log_format):
    for order, texts in (
        ("day-first", ["11.02.2023", "11/02/23", "11-02-23"]),
        ("month-first", ["02.11.2023", "2.11.23", "02-11-2023"]),
        ("year-first", ["23.02.11", "23/02/11", "23-Feb-11"]),
    ):
        assert read_times(log_format, texts, date_order=order) == (["2023-02-11T00:00:00Z"] * 3, [])
    assert not read_times(log_format, ["13.02.2023"], date_order="month-first")[0]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["02.11.2023", "02.13.2023"], "2023-02-11"),
        (["11.02.03", "13.02.99"], "2003-02-11"),
        (["03.02.11", "99.02.13"], "2003-02-11"),
    ],
)
def test_only_valid_order_is_detected(read_times, texts, expected):
    assert read_times("csv", texts)[0][0] == f"{expected}T00:00:00Z"


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_digits_of_a_date_are_never_unix_milliseconds(read_times, log_format):
    times, rejections = read_times(log_format, [202302110930])
    if log_format == "topic":
        assert not times and "--time-format" in rejections[0]
    else:
        assert times == ["2023-02-11T09:30:00Z"]
    times, rejections = read_times(log_format, [1700000000000, 880000000000, 230211093000])
    assert [time[:4] for time in times] == ["2023", "1997"] and "--time-format" in rejections[0]


def test_zone_name_directive_is_refused():
    with pytest.raises(RenownError, match=r"cannot have %Z.*--time-zone"):
        Mapping(time_format="%Y-%m-%d %H:%M %Z")


@pytest.mark.parametrize("log_format", ["csv", "topic"])
@pytest.mark.parametrize(
    ("text", "time_format"),
    [
        ("11.02.2023 09:30Z", "%d.%m.%Y %H:%MZ"),
        ("11.02.2023 09:30 UTC", "%d.%m.%Y %H:%M UTC"),
        ("11.02.2023 11:30+02:00", "%d.%m.%Y %H:%M+02:00"),
        ("11.02.2023 18:30 JST", "%d.%m.%Y %H:%M JST"),
        ("1676107800", "%s"),
        ("2023-02-11 09:30:00+00", None),
        ("2023-02-11T04:30-05", None),
        ("2023-02-11T14:59:60+05:30", None),
    ],
)
def test_times_own_zone_overrides_the_setting(read_times, log_format, text, time_format):
    result = read_times(log_format, [text], time_format=time_format, time_zone="Asia/Tokyo")
    assert result == (["2023-02-11T09:30:00Z"], [])


@pytest.mark.parametrize("log_format", ALL_FORMATS)
@pytest.mark.parametrize("time_format", [None, "java"])
def test_zone_name_without_an_offset_is_rejected(read_times, log_format, time_format):
    texts = ["2023-02-11 09:30:00 PST", "2023-02-11T09:30:00[America/New_York]"]
    times, rejections = read_times(log_format, texts, time_format=time_format)
    assert not times and len(rejections) == 2


def test_future_record_timestamp_does_not_admit_a_future_event():
    record = build_record(build_task(completed_at="2099-01-01"), timestamp=4_070_908_800_000)
    assert decode_events([record]) == ([], {0: "completed_at: is more than a day ahead"})
