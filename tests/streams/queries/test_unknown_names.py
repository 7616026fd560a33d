"""Every query reports the unknown names that `top` does."""

from contextlib import closing

import pytest

from renown_streams import Reputations
from renown_streams.ranking import store_names
from tests.models.logs import fit_variant
from tests.streams.examples import apply_events, build_erasure, build_task, create_store_metadata

EVENTS = [build_task("ana", skills=["sql"]), build_task("bo", skills=["zig-lang"])]


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_rank_score_and_explain_report_the_same_names_as_top(is_fitted, is_indexed):
    metadata = create_store_metadata(model=fit_variant("lds") if is_fitted else None)
    apply_events(metadata, EVENTS)
    with closing(Reputations(metadata.store)) as reputations:
        if is_indexed:
            reputations.keep_index()

        def check_names(expected):
            skills = ["zig-lang", "zig-lnag", "fortran"]
            for result in (
                reputations.rank(["ana"], skills=skills),
                reputations.top(skills=skills),
                reputations.score("ana", skills=skills),
                reputations.explain("ana", skills=skills),
                reputations.explain_for_worker("ana", skills=skills),
            ):
                assert (result.unknown, result.nearest) == (expected, {"zig-lnag": "zig-lang"})

        check_names(["fortran", "zig-lnag"])
        apply_events(metadata, [build_task("cy", skills=["fortran"])])
        check_names(["zig-lnag"])


@pytest.mark.parametrize(("max_tasks", "expected"), [(1, None), (100, ["cobol"])])
def test_name_scans_are_limited_and_not_repeated(monkeypatch, max_tasks, expected):
    metadata = create_store_metadata()
    apply_events(metadata, EVENTS)
    reputations = Reputations(metadata.store, max_name_scan_tasks=max_tasks)
    assert reputations.score("ana", skills="cobol").unknown == expected
    monkeypatch.delattr(store_names, "scan_ledgers")
    assert reputations.score("ana", skills="cobol").unknown == expected
    assert reputations.score("ana", skills="zig-lang").unknown == []
    apply_events(metadata, [build_task("cy")])
    assert reputations.score("ana", skills="zig-lang").unknown == []


def test_a_name_that_is_no_longer_in_use_expires(monkeypatch):
    monkeypatch.setattr(store_names, "NAME_TTL_SECONDS", 0)
    metadata = create_store_metadata()
    apply_events(metadata, EVENTS)
    reputations = Reputations(metadata.store)
    assert reputations.score("ana", skills="zig-lang").unknown == []
    apply_events(metadata, [build_erasure("bo")])
    assert reputations.score("ana", skills="zig-lang").unknown == ["zig-lang"]
