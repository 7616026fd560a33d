"""The Python API for querying a store.

The examples use as `reputations` an open `Reputations` of the store that these commands write:
`renown simulate --tasks 600 --workers 40 --out tasks.parquet`, then
`renown replay tasks.parquet --scale 1:5 --store renown.db`.
"""

import os
from collections.abc import Collection, Iterable
from datetime import date
from typing import Any, Self

import numpy as np

from renown_models.model import Model
from renown_models.model_file import compute_model_id
from renown_models.population import Name
from renown_models.scale import Scale
from renown_streams.events.output_schema import Profile
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader
from renown_streams.publish.profiles import build_profiles
from renown_streams.queries import limits
from renown_streams.queries.explain import StaffExplainer
from renown_streams.queries.requests import (
    ExplainRequest,
    RankRequest,
    ScoreQuery,
    ScoreRequest,
    TaskRequest,
    TopRequest,
    WorkerRequest,
)
from renown_streams.queries.results import (
    Explanation,
    Ranking,
    Score,
    TaskSummary,
    WorkerExplanation,
)
from renown_streams.queries.task_history import TaskHistory
from renown_streams.queries.task_search import find_task
from renown_streams.queries.unknown_names import find_unknown_names
from renown_streams.queries.worker_explanation import WorkerExplainer
from renown_streams.ranking.competency_index import CompetencyIndex
from renown_streams.ranking.store_names import NameFinder, SeenNames
from renown_streams.ranking.top_index import TopIndex
from renown_streams.ranking.top_scan import scan_top_workers
from renown_streams.ranking.worker_scores import Row, Scorer, build_rows, sort_rows
from renown_streams.scoring.current_scores import score_ledgers
from renown_streams.store.base import Store
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata

Id = str | int
Skills = Iterable[str] | str
Time = date | str | float | None


class Reputations:
    """A read-only view of `store`. Keep one open: it is thread-safe and follows the active model.

    Every query scores workers for a task in `category` that needs `skills`, as of `at`. With
    neither `category` nor `skills` the score is for the worker's usual work. `at` is a date, an
    RFC 3339 time, Unix seconds or "now", and defaults to the time of the worker's latest task.
    An invalid argument or an unreadable store raises RenownError.
    """

    def __init__(
        self, store: Store, max_name_scan_tasks: float = limits.MAX_NAME_SCAN_TASKS
    ) -> None:
        self._store = store
        self._model = StoreMetadata.read(store).model
        self._index: TopIndex | None = None
        self._max_name_scan_tasks = max_name_scan_tasks
        self._name_finder = NameFinder(store, self._model, max_name_scan_tasks)

    @classmethod
    def open(
        cls,
        location: str | os.PathLike[str],
        *,
        max_name_scan_tasks: float = limits.MAX_NAME_SCAN_TASKS,
    ) -> Self:
        """Open the store at `location`, a Redis URL or the path of an SQLite file.

        To find a query's `unknown` names without an index, up to `max_name_scan_tasks` are read.

        >>> with Reputations.open("renown.db") as reputations:
        ...     print(reputations.scale)
        1:5
        """
        store = connect(os.fspath(location))
        try:
            return cls(store, max_name_scan_tasks)
        except BaseException:
            store.close()
            raise

    def score(
        self, worker: Id, *, category: str | None = None, skills: Skills = (), at: Time = None
    ) -> Score:
        """Return the score of `worker` for `category` and `skills`, as of `at`.

        A worker with no rated task gets the prior, with `known` false.

        >>> result = reputations.score("w17", skills=["python", "sql"])
        >>> result.low < result.score < result.high
        True
        >>> reputations.score("newcomer").known
        False
        """
        request = ScoreRequest.from_fields(worker=worker, category=category, skills=skills, at=at)
        query_fields, [row] = self._score_workers([request.worker], request)
        return Score(**row, **query_fields)

    def rank(
        self,
        workers: Iterable[Id],
        *,
        category: str | None = None,
        skills: Skills = (),
        at: Time = None,
        by: limits.Order = "expected",
    ) -> Ranking:
        """Rank the distinct `workers` for `category` and `skills` as of `at`, the best first.

        `by` is "expected" to sort by the score, or "cautious" to sort by its lower bound.

        >>> first, second = reputations.rank(["w17", "w3", "w17"], by="cautious").workers
        >>> first.low >= second.low
        True
        """
        request = RankRequest.from_fields(
            workers=workers, category=category, skills=skills, at=at, by=by
        )
        query_fields, rows = self._score_workers(list(dict.fromkeys(request.workers)), request)
        rows = sort_rows(rows, is_cautious=request.by == "cautious")
        return Ranking.model_validate(query_fields | {"by": request.by, "workers": rows})

    def top(
        self,
        *,
        category: str | None = None,
        skills: Skills = (),
        at: Time = None,
        by: limits.Order = "expected",
        limit: int = limits.DEFAULT_TOP_LIMIT,
        min_tasks: int = 1,
        min_matching: int = 1,
        active_since: Time = None,
        offset: int = 0,
    ) -> Ranking:
        """Return the store's best `limit` workers after the first `offset`.

        `category`, `skills`, `at` and `by` are as for `rank`. A listed worker has at least
        `min_tasks` rated tasks, `min_matching` of them in `category` or with one of `skills`, and
        one since `active_since`. Without `keep_index`, each call scans the store.

        >>> page = reputations.top(limit=3, min_tasks=5)
        >>> len(page.workers), page.next_offset
        (3, 3)
        """
        request = TopRequest.from_fields(
            category=category,
            skills=skills,
            at=at,
            by=by,
            limit=limit,
            min_tasks=min_tasks,
            min_matching=min_matching,
            active_since=active_since,
            offset=offset,
        )
        if request.has_names:
            request = request.resolve_aliases(self.read_active_model().policy)
        if self._index:
            top = self._index.find_top(request.top_criteria)
        else:
            top = scan_top_workers(self._store, self.read_active_model(), request.top_criteria)
        end = request.offset + request.limit
        has_next_page = len(top.rows) > end and end <= limits.MAX_TOP_OFFSET
        page_fields = {
            "by": request.by,
            "workers": top.rows[request.offset : end],
            "offset": request.offset,
            "next_offset": end if has_next_page else None,
        }
        query_fields = _build_query_fields(request, top.model, SeenNames(top.seen_names, True))
        return Ranking.model_validate(query_fields | page_fields)

    def explain(
        self,
        worker: Id,
        *,
        category: str | None = None,
        skills: Skills = (),
        at: Time = None,
        limit: int = limits.DEFAULT_TASK_LIMIT,
        offset: int = 0,
        order: limits.TaskOrder = "latest",
        search: str | None = None,
    ) -> Explanation:
        """Explain to staff the score of `worker` for `category` and `skills`, as of `at`.

        `effects` lists `limit` tasks after the first `offset`, sorted by `order`. `search` keeps
        those with that text in their id, employer, category or skills.

        >>> result = reputations.explain("w17", limit=1000)
        >>> total = result.prior + sum(task.effect for task in result.effects) + result.idle
        >>> round(total, 6) == result.score
        True
        """
        request = ExplainRequest.from_fields(
            worker=worker,
            category=category,
            skills=skills,
            at=at,
            limit=limit,
            offset=offset,
            order=order,
            search=search,
        )
        request, history, ledger, counted = self._load_history(request)
        fields = StaffExplainer(history, ledger, counted, request).build_fields()
        return Explanation(**fields, **self._build_score_fields(request, history, counted))

    def explain_for_worker(
        self, worker: Id, *, category: str | None = None, skills: Skills = ()
    ) -> WorkerExplanation:
        """Explain to `worker` their score for `category` and `skills`.

        The result has no employer id, private rating or staff note. There is no `at`, because the
        scores before and after a task would reveal its private rating.

        >>> reputations.explain_for_worker("w17").sentences[0].startswith("Your score is")
        True
        """
        request = ScoreRequest.from_fields(worker=worker, category=category, skills=skills)
        request, history, ledger, counted = self._load_history(request)
        fields = WorkerExplainer(history, ledger, counted).build_fields()
        return WorkerExplanation(**fields, **self._build_score_fields(request, history, counted))

    def profile(self, worker: Id) -> Profile | None:
        """Return the profile of `worker` as on the profiles topic, or None if unknown or erased.

        >>> reputations.profile("w17").score == reputations.score("w17").score
        True
        >>> reputations.profile("newcomer") is None
        True
        """
        worker_id = WorkerRequest.from_fields(worker=worker).worker
        [profiles] = build_profiles(self._read_metadata(), [worker_id])
        return Profile.model_validate_json(profiles[worker_id]) if profiles[worker_id] else None

    def find_task(self, worker: Id, task: Id) -> TaskSummary | None:
        """Return `task` of `worker` for staff, whether or not it counts, or None if it is unknown.

        >>> latest = reputations.explain("w17").effects[0]
        >>> reputations.find_task("w17", latest.task_id).status
        'counts'
        """
        request = TaskRequest.from_fields(worker=worker, task=task)
        model, workers = self._load_workers([request.worker])
        return find_task(workers.load_ledgers(model.policy), request.task)

    def export(self, worker: Id) -> str:
        """Return every stored event of `worker`, as JSON Lines that `renown replay` reads.

        >>> import json
        >>> json.loads(reputations.export("w17").splitlines()[0])["worker_id"]
        'w17'
        """
        from renown_streams.publish.canonical_encoder import encode_canonical_json

        _, workers = self._load_workers([WorkerRequest.from_fields(worker=worker).worker])
        return b"".join(
            line + b"\n"
            for line in encode_canonical_json(workers.load_ledgers().select_stored().events)
        ).decode()

    @property
    def scale(self) -> Scale:
        """The marketplace's rating scale, which every score is on."""
        return self._model.scale

    def read_active_model(self) -> Model:
        """Read the store's metadata, and return its active model."""
        return self._read_metadata().model

    def keep_index(self) -> TopIndex:
        """Serve `top` from an in-memory index, which the next call of `top` builds.

        >>> scanned = reputations.top()
        >>> index = reputations.keep_index()
        >>> reputations.top() == scanned
        True
        """
        self._index = self._index or TopIndex(self._store)
        return self._index

    def close(self) -> None:
        """Close the index, if there is one, and the store."""
        if self._index:
            self._index.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_metadata(self) -> StoreMetadata:
        metadata = StoreMetadata.read(self._store, self._model)
        self._model = metadata.model
        return metadata

    def _load_workers(self, worker_ids: list[str]) -> tuple[Model, LoadedWorkers]:
        """Return the active model and the workers. One read gets the heads and the model's id."""
        model = self._model
        reader = ShardedReader(self._store)
        workers = LoadedWorkers.from_ids(reader, worker_ids)
        if reader.model_ids != {compute_model_id(model)}:
            model = self.read_active_model()
        return model, workers

    def _load_history[Request: ScoreRequest](
        self, request: Request
    ) -> tuple[Request, TaskHistory, Ledgers, Ledgers]:
        """Return `request` with no aliases, the worker's history and ledger, and counted rows."""
        model, workers = self._load_workers([request.worker])
        request = request.resolve_aliases(model.policy)
        ledger = workers.load_ledgers(model.policy)
        counted = ledger.select_counted(request.criteria.until)
        tasks = counted.to_model_input(model.scales)
        return request, TaskHistory(model, tasks, request.criteria.to_tasks()), ledger, counted

    def _score_workers(
        self, worker_ids: list[str], query: ScoreQuery
    ) -> tuple[dict[str, Any], list[Row]]:
        model, workers = self._load_workers(worker_ids)
        query = query.resolve_aliases(model.policy)
        scorer = Scorer(self._store, model, query.criteria)
        rows = [row for batch in scorer.score_workers(workers) for row in scorer.build_rows(batch)]
        return _build_query_fields(
            query, model, self._find_names(query, model, scorer.seen_names)
        ), rows

    def _find_names(
        self, query: ScoreQuery, model: Model, own_names: Collection[Name]
    ) -> SeenNames:
        """Extend the queried workers' `own_names` from the store, if `query` has any other name."""
        missing = [
            name for name in query.names if name not in model.known_names and name not in own_names
        ]
        if not missing:
            return SeenNames(own_names, is_conclusive=True)
        finder = self._name_finder
        if finder.model is not model:
            finder = self._name_finder = NameFinder(self._store, model, self._max_name_scan_tasks)
        names, is_conclusive = finder.find_names(missing, self._index)
        return SeenNames({*own_names, *names}, is_conclusive)

    def _build_score_fields(
        self, request: ScoreRequest, history: TaskHistory, counted: Ledgers
    ) -> dict[str, Any]:
        """Return the fields of a `results.Score` from `history` and its `counted` ledger rows."""
        model = history.model
        competencies = CompetencyIndex.from_ledgers(counted)
        scores = score_ledgers(model, counted, history.query)
        matching_counts = np.array([history.count_matching_tasks()])
        [row] = build_rows(model, scores, matching_counts, request.names)
        return row | _build_query_fields(
            request, model, self._find_names(request, model, competencies.name_ids)
        )


def _build_query_fields(query: ScoreQuery, model: Model, seen: SeenNames) -> dict[str, Any]:
    """Return the fields of a `results.QueryResult`."""
    fields = {name: getattr(query, name) for name in ScoreQuery.model_fields}
    unknown = find_unknown_names(query.names, model, seen)
    return fields | {"model": compute_model_id(model)} | unknown
