"""The filter's intermediate values between a worker's plain average and their score."""

import numpy as np

from renown_models.arrays import Flags, Floats
from renown_models.competencies import count_task_competencies, get_task_competency, get_task_share
from renown_models.compiled import kernel
from renown_models.kinds import Stage
from renown_models.kinds.joint.general import estimate_quality, estimate_view
from renown_models.kinds.joint.observation import observe_tasks
from renown_models.kinds.joint.parameters import Parameters
from renown_models.kinds.joint.state import CAREER, find_competency, get_competency, get_header
from renown_models.tasks import Tasks


def trace_score(
    params: Parameters, state: Floats, tasks: Tasks, question: Tasks, is_matching: Flags
) -> list[Stage]:
    """See `Model.trace_score`. `state` is the result of folding `tasks`."""
    observations = observe_tasks(params, tasks, np.array([0, len(tasks.day)]))
    is_selected = is_matching | ~is_matching.any()
    rows, outcome_weights = observations[is_selected], tasks.weight[is_selected]
    by_size = np.average(rows["rating"], weights=rows["size_weight"] / outcome_weights)
    stages = [Stage("job_sizes", by_size)]
    if (outcome_weights < 1).any():
        by_outcome = np.average(rows["rating"], weights=rows["size_weight"])
        stages.append(Stage("outcome_weights", by_outcome))
    total = rows["weight"] @ rows["rating"] + rows["revision"].sum()
    # Revisions can outweigh a subset of rows, whose earlier ratings lie outside it.
    by_employer = np.clip(
        total / (rows["weight"].sum() + 1e-12), rows["rating"].min(), rows["rating"].max()
    )
    stages.append(Stage("employers", by_employer))
    own_mean, recent, prior, career, quality, target, score = _read_values(params, state, question)
    if is_matching.any():
        return [
            *stages,
            Stage("own_record", own_mean if np.isfinite(own_mean) else by_employer, score),
        ]
    stages += [Stage("recency", recent), Stage("evidence", career, prior)]
    return [
        *stages,
        Stage("small_jobs", quality),
        Stage("slump", target),
        Stage("step_limit", score),
    ]


@kernel
def _read_values(params: Parameters, state: Floats, question: Tasks) -> tuple[float, ...]:
    total = total_share = 0.0
    for index in range(count_task_competencies(question, 0)):
        entry, is_present = find_competency(state, get_task_competency(question, 0, index))
        if is_present:
            total += get_task_share(question, 0, index) * get_competency(state, entry).mean
            total_share += get_task_share(question, 0, index)
    header = get_header(state)
    career, _, recent, prior = estimate_view(params, header, CAREER)
    quality = estimate_quality(params, header)[0]
    target = quality * (1.0 - params.slump_depth * header.slump_probability)
    return total / total_share, recent, prior, career, quality, target, header.score
