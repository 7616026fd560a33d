"""The result types of an evaluation. Their field names are the keys of the JSON output."""

from typing import Literal

from pydantic import BaseModel


class Estimate(BaseModel):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


class Accuracy(BaseModel):
    """One model on one set of tasks.

    Errors are in points of the rating scale. Gains are percentages of the running mean's error,
    and `lead_gain` is the lead model's reduction of this model's RMSE. An undefined metric, such
    as the rank correlation of a constant, is null.
    """

    rmse: Estimate
    mae: Estimate
    rmse_gain: Estimate | None
    mae_gain: Estimate | None
    lead_gain: Estimate | None
    spearman: Estimate | None
    imperfect_spearman: Estimate | None
    kendall: Estimate | None
    error_entropy: Estimate
    lift: Estimate
    imperfect_auc: Estimate | None
    calibration: Estimate
    normal_distance: Estimate | None
    normal_variation: Estimate | None


class Comparison(BaseModel):
    """Every model on the same tasks, by ascending RMSE."""

    tasks: int
    workers: int
    models: dict[str, Accuracy]


class CandidateSummary(BaseModel):
    """`ours` marks a Renown model, and `told` an alternative that is task-aware."""

    about: str
    ours: bool
    told: bool
    note: str
    seconds: float


class Group(BaseModel):
    """Each model's gains over the running mean on some of the tested tasks.

    A `move` is from one category to another. With too little evidence, the gains are null.
    """

    label: str
    move: tuple[str, str] | None = None
    tasks: int
    rmse_gain: dict[str, Estimate | None]
    mae_gain: dict[str, Estimate | None]


class ScoreDistribution(BaseModel):
    """Mean prediction and mean rating by decile, and a 20-bin histogram of the scores."""

    predicted: list[float]
    rated: list[float]
    histogram: list[float]


class ErrorAnalysis(BaseModel):
    """Predictors of an absolute error above `threshold`, the lead model's RMSE.

    Each of `effects` is a feature's marginal effect on the probability of such an error.
    """

    threshold: float
    auc: Estimate
    effects: dict[str, Estimate]
    safest_rmse: float
    riskiest_rmse: float


class CategoryTransitions(BaseModel):
    """`shares[j][k]` of the workers in category j had an earlier task in category k."""

    categories: list[str]
    shares: list[list[float]]


class Transfer(BaseModel):
    """The effect of reputation in `source` on ratings in `target`, given enough data."""

    target: str
    source: str
    marginal_effect: float
    p_value: float


class Competency(BaseModel):
    """`demand` is its share of all work, and `supply` its share of all top-state workers."""

    leading: list[str]
    demand: float
    supply: float | None
    state_changes: int
    moves_down: int


class MappedSkill(BaseModel):
    name: str
    x: float
    y: float
    competency: int


class Market(BaseModel):
    moves: CategoryTransitions | None = None
    transfers: list[Transfer] = []
    competencies: list[Competency] = []
    skills: list[MappedSkill] = []


class Ranker(BaseModel):
    """One score as the order of each opening's applicants. Ties are shared evenly.

    `hire_first` is the share of openings in which it puts a hire first, and `over_average` that
    share less the running mean's. `lead_over` is the lead's share less this one's.
    `top_ratings[n - 1]` is the mean rating of those who were hired from its top n.
    """

    name: str
    told: bool
    hire_first: Estimate
    over_average: Estimate
    lead_over: Estimate
    top_ratings: list[Estimate | None]


class Classifier(BaseModel):
    """The AUC of one classifier of hires on each set of inputs, and gains in it, in percent.

    An AUC below chance is null, and so is a gain unless both of its AUCs are clearly above chance.
    """

    average: Estimate | None
    score: Estimate | None
    features: Estimate | None
    features_and_score: Estimate | None
    gain_for_average: Estimate | None
    gain_when_added: Estimate | None


class Hiring(BaseModel):
    """The openings that began after training, and had a hire and someone who was not hired.

    `chance` is `hire_first` for a random order. Intervals come from resampling openings.
    """

    openings: int
    applications: int
    chance: float
    rankers: list[Ranker]
    features: list[str] = []
    classifiers: dict[str, Classifier] = {}


class GroupFigures(BaseModel):
    """One score on one group of workers. A figure with too few workers is null or empty.

    `bias` is the mean of the score less the next rating. `coverage` is the share of workers whose
    90% interval held. `top_shares` is the group's share of each top in `Fairness.top_sizes`.
    """

    bias: Estimate | None = None
    rmse: Estimate | None = None
    coverage: Estimate | None = None
    top_shares: list[Estimate] = []


class Finding(BaseModel):
    """A `measure` on which a group differs, after allowing for all the comparisons made."""

    measure: Literal["top_share", "bias", "rmse", "coverage"]
    top_size: int | None = None


class WorkerGroup(BaseModel):
    """The workers with one `value`, or if that is null, those with no value or a rare one.

    `top_share_changes` and `rmse_gain` compare the lead with the running mean on this group.
    `bias_gap` and `coverage_gap` are the lead's figure on this group less that on all others.
    """

    value: str | None
    workers: int
    tasks: int
    tested_workers: int
    tested_tasks: int
    models: dict[str, GroupFigures]
    top_share_changes: list[Estimate] = []
    rmse_gain: Estimate | None = None
    bias_gap: Estimate | None = None
    coverage_gap: Estimate | None = None
    findings: list[Finding] = []

    def get_difference(self, finding: Finding, top_sizes: list[int]) -> Estimate | None:
        """Return the difference that `finding` is about. It is negative for a disadvantage."""
        if finding.top_size:
            return dict(zip(top_sizes, self.top_share_changes, strict=False)).get(finding.top_size)
        differences = {"bias": self.bias_gap, "rmse": self.rmse_gain, "coverage": self.coverage_gap}
        return differences[finding.measure]


class Grouping(BaseModel):
    """The groups that one `column` of the group file defines."""

    column: str
    groups: list[WorkerGroup]


class Fairness(BaseModel):
    """`top_sizes` are the sizes of the top 1%, in a large market, and 10% of all `workers`."""

    workers: int
    top_sizes: list[int]
    groupings: list[Grouping]


class Evaluation(BaseModel):
    """`lead` is the model under evaluation. `left_out` explains each omitted model or section.

    Renown's models appear by their published scores, except in `named_task`, where all models are
    conditioned on the task. `refused` counts the log's rejected rows by cause. `is_in_sample` is
    true if the lead is a model file whose training period includes tested tasks.
    """

    renown_evaluation: Literal[2] = 2
    scale: tuple[float, float]
    tasks: int
    workers: int
    refused: dict[str, int]
    split: str
    protocol: str
    is_in_sample: bool = False
    seed: int
    lead: str
    entrants: dict[str, CandidateSummary]
    overall: Comparison
    named_task: Comparison | None
    shapes: dict[str, ScoreDistribution]
    cautions: list[str]
    strictly_later: Comparison | None = None
    by_history: list[Group] = []
    by_move: list[Group] = []
    mistakes: ErrorAnalysis | None = None
    hiring: Hiring | None = None
    fairness: Fairness | None = None
    market: Market | None = None
    left_out: dict[str, str] = {}
