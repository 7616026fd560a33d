"""The results of `renown doctor`'s checks."""

from typing import Literal

from pydantic import BaseModel

from renown_models.escaping import escape_unprintable


class Finding(BaseModel):
    """One result. A fault stops an updater or loses data; a warning may be intended."""

    check: str
    verdict: Literal["ok", "warning", "fault", "skipped"]
    detail: str
    remedy: str | None = None

    def __str__(self) -> str:
        line = f"{self.verdict:<8} {self.check:<8} {escape_unprintable(self.detail)}"
        return (
            f"{line}\n{'':<17} To fix: {escape_unprintable(self.remedy)}" if self.remedy else line
        )


def build_ok_finding(check: str, detail: str) -> Finding:
    """Return a finding that `check` passed, with `detail`."""
    return Finding(check=check, verdict="ok", detail=detail)


def build_skipped_finding(check: str, detail: str) -> Finding:
    """Return a finding that `check` did not run, for the reason in `detail`."""
    return Finding(check=check, verdict="skipped", detail=detail)


def build_warning(check: str, detail: str, remedy: str) -> Finding:
    """Return a warning from `check`, with its `detail` and `remedy`."""
    return Finding(check=check, verdict="warning", detail=detail, remedy=remedy)


def build_fault(check: str, detail: str, remedy: str) -> Finding:
    """Return a fault from `check`, with its `detail` and `remedy`."""
    return Finding(check=check, verdict="fault", detail=detail, remedy=remedy)
