"""The HTTP API. Ids are passed in the query or the body, where any character is allowed."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, field_validator

from renown_models.model_file import compute_model_id
from renown_streams.events.output_schema import Profile
from renown_streams.queries import requests
from renown_streams.queries.reputations import Reputations
from renown_streams.queries.results import (
    Explanation,
    Ranking,
    Score,
    TaskSummary,
    WorkerExplanation,
)
from renown_streams.queries.text_output import get_decimal_places
from renown_streams.web.feed import Feed, FeedStatus
from renown_streams.web.middleware import PUBLIC_TOKEN_ERROR

MAX_LISTENERS = 200
MAX_SUGGESTIONS = 2_000
# Each kind of query has its own thread limit, so that slow queries cannot delay a score lookup.
LOOKUP_THREADS = 8
LEDGER_THREADS = 2
SCAN_THREADS = 2

_JSON_LINES = "application/x-ndjson"
_EVENT_STREAM = "text/event-stream"


class Problem(BaseModel):
    """The body of every error response."""

    detail: str


class About(BaseModel):
    """The active model and the feed."""

    model: str
    kind: str
    scale: tuple[float, float]
    decimals: int = Field(description="How many are worth showing on this scale.")
    categories: list[str] = Field(description=f"Up to {MAX_SUGGESTIONS} that it was fitted on.")
    skills: list[str] = Field(description="Likewise.")
    feed: FeedStatus


class _QueryStringRequest(requests.Request):
    @field_validator("skills", mode="before", check_fields=False)
    @classmethod
    def _split_skills(cls, values: list[str]) -> list[str]:
        return requests.split_skills(values)


class _Score(_QueryStringRequest, requests.ScoreRequest): ...


class _Rank(_QueryStringRequest, requests.RankRequest): ...


class _Top(_QueryStringRequest, requests.TopRequest): ...


class _Explain(_QueryStringRequest, requests.ExplainRequest):
    reader: Literal["staff", "worker"] = Field(
        "staff",
        alias="for",
        description="`worker` gives what the worker may see, and takes only the work to score for.",
    )


def create_router(reputations: Reputations, feed: Feed) -> APIRouter:
    """Return the routes under /api. Each function's name is its OpenAPI operation id."""
    error_responses: dict[int | str, dict[str, Any]] = {
        403: {"model": Problem, "description": "The public token does not open this."},
        422: {"model": Problem, "description": "The question is not valid."},
        503: {"model": Problem, "description": "The store cannot be read."},
    }
    router = APIRouter(prefix="/api", tags=["queries"], responses=error_responses)
    lookup_limiter = CapacityLimiter(LOOKUP_THREADS)
    ledger_limiter = CapacityLimiter(LEDGER_THREADS)
    scan_limiter = CapacityLimiter(SCAN_THREADS)

    @router.get("/score", response_model=Score)
    async def get_score(request: Request, query: Annotated[_Score, Query()]) -> Response:
        """A worker's score. An unknown or erased worker gets the prior, with `known` false."""
        return await _run_query(reputations.score, _authorize_query(request, query), lookup_limiter)

    @router.get("/rank", response_model=Ranking)
    async def rank_workers(request: Request, query: Annotated[_Rank, Query()]) -> Response:
        """Order applicants, the best first. Repeat `workers` for each of them."""
        return await _run_query(reputations.rank, _authorize_query(request, query), lookup_limiter)

    @router.post("/rank", response_model=Ranking)
    async def rank_posted_workers(request: Request, query: requests.RankRequest) -> Response:
        """The same, for a list too long for a URL. It changes nothing."""
        return await _run_query(reputations.rank, _authorize_query(request, query), lookup_limiter)

    @router.get("/top", response_model=Ranking)
    async def get_top_workers(request: Request, query: Annotated[_Top, Query()]) -> Response:
        """The best workers in the store: for a category or skills, of those who have done it."""
        return await _run_query(reputations.top, _authorize_query(request, query), scan_limiter)

    @router.get("/explain", response_model=Explanation | WorkerExplanation)
    async def explain_score(request: Request, query: Annotated[_Explain, Query()]) -> Response:
        """What moved a score, what another rating would do, and the decisions on its tasks."""
        fields = _authorize_query(request, query, staff_only=query.reader == "staff")
        if fields.pop("reader") == "staff":
            return await _run_query(reputations.explain, fields, ledger_limiter)
        allowed = {"worker", "category", "skills"}
        # Generated clients and Swagger UI send every parameter that has a default.
        unexpected = sorted(query.model_dump(exclude_defaults=True).keys() - allowed - {"reader"})
        if unexpected:
            raise HTTPException(422, f"{unexpected[0]}: is not taken with for=worker")
        return await _run_query(
            reputations.explain_for_worker, {name: fields[name] for name in allowed}, ledger_limiter
        )

    @router.get(
        "/profile",
        response_model=Profile,
        responses={404: {"model": Problem, "description": "The worker is unknown or erased."}},
    )
    async def get_profile(query: Annotated[requests.WorkerRequest, Query()]) -> Response:
        """A worker's score and every competency, as on the profiles topic."""
        profile = await to_thread.run_sync(
            reputations.profile, query.worker, limiter=ledger_limiter
        )
        if profile is None:
            raise HTTPException(404, "worker: is unknown or erased, and has no profile")
        return Response(profile.model_dump_json(), media_type="application/json")

    @router.get("/task")
    async def get_task(query: Annotated[requests.TaskRequest, Query()]) -> TaskSummary | None:
        """One task of a worker, whether or not it counts. Null if the store does not have it."""
        return await to_thread.run_sync(
            reputations.find_task, query.worker, query.task, limiter=ledger_limiter
        )

    @router.get("/export", **_declare_media_type(_JSON_LINES))
    async def export_worker(query: Annotated[requests.WorkerRequest, Query()]) -> Response:
        """All that is held on a worker, as JSON Lines that `renown replay` reads."""
        log = await to_thread.run_sync(reputations.export, query.worker, limiter=ledger_limiter)
        return Response(log, media_type=_JSON_LINES)

    @router.get("/changes", **_declare_media_type(_EVENT_STREAM))
    async def stream_changes() -> Response:
        """Server-sent events from now on. `change` holds a record of the changes topic, `status`
        says whether changes are arriving, and `gap` how many a slow client has `missed`.
        """
        if feed.listener_count >= MAX_LISTENERS:
            raise HTTPException(503, f"there are already {MAX_LISTENERS} listeners")
        unbuffered = {"X-Accel-Buffering": "no"}
        return StreamingResponse(feed.listen(), media_type=_EVENT_STREAM, headers=unbuffered)

    @router.get("/about")
    def get_about() -> About:
        """The active model, the rating scale and the state of the feed."""
        model = reputations.read_active_model()
        return About(
            model=compute_model_id(model),
            kind=model.kind,
            scale=(model.scale.lowest, model.scale.highest),
            decimals=get_decimal_places(model.scale),
            categories=list(model.categories[:MAX_SUGGESTIONS]),
            skills=list(model.skills[:MAX_SUGGESTIONS]),
            feed=feed.status,
        )

    return router


def _declare_media_type(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def _authorize_query(
    request: Request, query: requests.ScoreQuery, staff_only: bool = False
) -> dict[str, Any]:
    """Return the fields of `query`, or raise 403 if the token does not authorize it.

    `at` is for staff only, since scores before and after a task reveal its private rating.
    """
    if request.state.audience != "staff" and (staff_only or query.at):
        raise HTTPException(403, PUBLIC_TOKEN_ERROR)
    return dict(query)


async def _run_query(
    method: Callable[..., BaseModel], fields: dict[str, Any], limiter: CapacityLimiter
) -> Response:
    result = await to_thread.run_sync(partial(method, **fields), limiter=limiter)
    return Response(result.model_dump_json(), media_type="application/json")
