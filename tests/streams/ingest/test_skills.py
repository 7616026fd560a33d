"""A fragment of a printed list or object is never a skill."""

import pandas as pd
import pytest

from renown_models.errors import RenownError
from tests.streams.ingest.every_format import ALL_FORMATS, LOG_FORMATS, build_rows, read_field
from tests.streams.ingest.helpers import read_frame_events

PRINTED_LISTS = [
    "['go' 'ruby']",
    "['go'\n 'ruby' None]",
    "['go', \"ruby\", nan]",
    "[u'go', u'ruby']",
    "('go', 'ruby')",
    "{'go', 'ruby'}",
    '{go,"ruby",NULL}',
    "[go, ruby]",
    "['go|ruby']",
]
FRAGMENTS = [
    '[{"id": 1, "name": "go"}, {"id": 2, "name": "ruby"}]',
    "[{'id': 1, 'name': 'go'}]",
    '{"go": true, "ruby": true}',
    "{id=1, name=go}",
    '[["go"], ["ruby"]]',
    "['go' 'c' ... 'ruby']",
    "[1 2 3]",
    "['go', 'ru",
    "[go|ruby]",
    "[np.str_('go'), np.str_('ruby')]",
    "array(['go', 'ruby'], dtype=object)",
    'c("go", "ruby")',
    "WrappedArray(go, ruby)",
    '"go"=>"1"',
    'a:1:{i:0;s:2:"go";}',
    "[object Object]",
    "'go' 'ruby'",
]


@pytest.fixture
def read_skills(tmp_path):
    def read(log_format, values, **settings):
        return read_field(tmp_path, log_format, build_rows("skills", values), "skills", **settings)

    return read


@pytest.mark.parametrize("log_format", ALL_FORMATS)
@pytest.mark.parametrize("separator", ["|", ","])
def test_printed_list_is_parsed_or_rejected(read_skills, log_format, separator):
    skills, rejections = read_skills(
        log_format, PRINTED_LISTS + FRAGMENTS, skill_separator=separator
    )
    assert skills == [["go", "ruby"]] * len(PRINTED_LISTS) and len(rejections) == len(FRAGMENTS)


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_punctuation_in_a_name_is_kept(read_skills, log_format):
    names = ["c++ (qt)", "children's books", 'the "cloud"', "[beta] tools", "r&d: 3d", "a, b"]
    assert read_skills(log_format, ["|".join(names)]) == ([sorted(names)], [])


@pytest.mark.parametrize("log_format", ["jsonl", "parquet", "frame", "topic"])
def test_list_of_objects_needs_a_path(read_skills, log_format):
    values = [[{"id": 1, "name": "go"}, {"id": 2, "name": "ruby"}]]
    skills, [rejection] = read_skills(log_format, values)
    assert not skills and "--field skills=PATH.*.KEY" in rejection
    result = read_skills(log_format, values, fields={"skills": "skills.*.name"})
    assert result == ([["go", "ruby"]], [])
    assert not read_skills(log_format, [["['go'", "'ruby']"]])[0]


def test_objects_in_a_pandas_column_of_mixed_types_are_rejected():
    frame = pd.DataFrame(build_rows("skills", ["go", [{"id": 1}], ["a, b"]]))
    events, rejections = read_frame_events(frame)
    assert [event["skills"] for event in events] == [["go"], ["a, b"]] and list(rejections) == [1]


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_one_comma_needs_the_separator(read_skills, log_format):
    values = ["go"] * 9 + ["go, ruby"]
    if log_format in LOG_FORMATS:
        with pytest.raises(RenownError, match="--skill-separator ','"):
            read_skills(log_format, values)
    else:
        assert "--skill-separator" in read_skills(log_format, values)[1][0]
    assert read_skills(log_format, values, skill_separator=",")[0][-1] == ["go", "ruby"]
