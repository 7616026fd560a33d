import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from renown_models.errors import RenownError
from renown_streams.ingest.files import log_files
from renown_streams.ingest.files.csv_parser import split_rows
from renown_streams.ingest.mapping import Mapping
from tests.streams.ingest.helpers import read_log

NAMES = ["worker_id", "task_id", "completed_at", "rating", "text"]


@pytest.fixture(params=[log_files.BLOCK_CHARACTERS, 50], ids=["one block", "many blocks"])
def log(request, tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "BLOCK_CHARACTERS", request.param)

    def write(texts, delimiter=",", index=4):
        rows = [NAMES, *(["w", f"t{n}", "2024-03-01", "2", text] for n, text in enumerate(texts))]
        lines = (delimiter.join([*row[:index], row[4], *row[index:4]]) for row in rows)
        (tmp_path / "log.csv").write_text("\n".join(lines))
        return tmp_path / "log.csv"

    return write


def read_texts(path, **settings):
    events, rejections = read_log(path, **settings)
    assert not rejections
    return [event["text"] for event in events]


@pytest.mark.parametrize("index", [0, 3, 4])
@pytest.mark.parametrize("between", [0, 3])
def test_two_stray_quotes_do_not_enclose_the_rows_between_them(log, index, between):
    texts = ['"Lovely at first', *["late"] * between, 'gap of 3"', "good"]
    path = log(texts, "\t", index)
    with pytest.raises(RenownError, match=r"line 2 takes in line 3.*--quoting none"):
        read_log(path)
    assert read_texts(path, quoting="none") == texts
    assert len(read_texts(path, quoting="double")) == 2


@pytest.mark.parametrize("index", [0, 3, 4])
def test_a_cell_of_several_lines_is_not_taken_for_rows(log, index):
    text = "Pros: quick, cheap, kind, tidy, good\nCons: none"
    assert read_texts(log([f'"{text}"'] * 3, index=index)) == [text] * 3


@pytest.mark.parametrize(
    ("cell", "settings", "text"),
    [
        ('"Senior" he is not', {"quoting": "none"}, '"Senior" he is not'),
        (r'"a \"fix\", of sorts"', {"escape": "backslash"}, 'a "fix", of sorts'),
        (r'"5\", too wide"', {"escape": "backslash"}, '5", too wide'),
        (r"slow\, C:\\dir\n", {"escape": "backslash"}, r"slow, C:\dir"),
    ],
)
def test_a_row_that_needs_other_quoting_names_the_option(log, cell, settings, text):
    path = log([cell, "good"])
    events, rejections = read_log(path)
    [(name, value)] = settings.items()
    assert len(events) == 1 and f"--{name} {value}" in rejections[2]
    assert read_texts(path, **settings) == [text, "good"]


def test_lines_are_counted_through_escaped_line_ends(log):
    path = log(["one\\\ntwo\\\nthree", r"\N", "a\tb"], "\t")
    events, rejections = read_log(path, quoting="none", escape="backslash")
    assert [event.get("text") for event in events] == ["one\ntwo\nthree", None]
    assert list(rejections) == [6]


@pytest.mark.parametrize("cell", ["good, fast,", "good,,,fast"])
def test_cells_that_a_delimiter_pushed_along_are_not_read(tmp_path, cell):
    rows = [f"w,t{n},2024-03-01,2,{rest}" for n, rest in enumerate(["a,x", "b,x", cell])]
    (tmp_path / "a.csv").write_text("\n".join([",".join([*NAMES, "category"]), *rows]))
    events, rejections = read_log(tmp_path / "a.csv")
    assert len(events) == 2 and "more cells" in rejections[4]


@given(
    st.lists(
        st.lists(st.text('a ",\n\\;x^é', max_size=5), min_size=3, max_size=3),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(
        [
            ({}, {}),
            ({"quoting": csv.QUOTE_ALL, "delimiter": ";"}, {"delimiter": ";"}),
            (
                {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"},
                {"escape": "backslash"},
            ),
            (
                {"quoting": csv.QUOTE_NONE, "escapechar": "\\"},
                {"quoting": "none", "escape": "backslash"},
            ),
        ]
    ),
)
def test_what_pythons_writer_writes_is_read_back_with_its_lines(table, dialects):
    text = io.StringIO()
    starts = []
    writer = csv.writer(text, lineterminator="\n", **dialects[0])
    for row in table:
        starts.append(text.getvalue().count("\n"))
        writer.writerow(row)
    rows = split_rows(text.getvalue(), Mapping(**dialects[1]))
    assert [list(row) for row in rows.read_cells([0, 1, 2]).fill_null("").rows()] == table
    assert (
        rows.starts.tolist() == starts
        and set(rows.widths) == {3}
        and not rows.has_unclosed_quote.any()
    )


@given(st.text('a ",\n\\', max_size=25), st.sampled_from([None, "backslash"]))
def test_any_text_gives_one_row_of_cells_for_each_row_counted(text, escape):
    rows = split_rows(text + "\n", Mapping(escape=escape))
    assert rows.read_cells([0, 1]).height == len(rows.starts) > 0
