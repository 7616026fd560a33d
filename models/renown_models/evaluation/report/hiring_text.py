"""The tables and sentences on hiring that the terminal and the page share."""

from collections.abc import Iterator

from renown_models.evaluation.report.tables import (
    TASK_AWARE_MARK,
    Cell,
    Table,
    format_estimate,
    format_model_label,
)
from renown_models.evaluation.results import Estimate, Hiring, Ranker


def describe_openings(hiring: Hiring) -> str:
    """Return the sentences that introduce the tables of `hiring`."""
    return (
        f"Each score ranked the {hiring.applications:,} applications to {hiring.openings:,} "
        "held-out openings, from what was known when each was made. "
        f"{TASK_AWARE_MARK} marks a score that is told the opening's category, skills and "
        "employer. A score that employers were shown has a head start."
    )


def get_lead_label(hiring: Hiring, lead_name: str) -> str:
    """Return the label of the ranker in `hiring` with which the others are compared."""
    is_task_aware = any(ranker.told for ranker in hiring.rankers if ranker.name == lead_name)
    return format_model_label(lead_name, is_task_aware)


def build_hiring_tables(hiring: Hiring, lead_name: str) -> Iterator[Table]:
    """Yield a table for each study in `hiring`. `lead_name` is the model under evaluation."""
    lead_label = get_lead_label(hiring, lead_name)
    yield _build_hire_first_table(hiring, lead_label)
    if hiring.rankers[0].top_ratings:
        yield _build_top_ratings_table(hiring)
    if hiring.classifiers:
        yield from _build_classifier_tables(hiring, lead_label)


def _build_hire_first_table(hiring: Hiring, lead_label: str) -> Table:
    rows = [
        [
            _build_ranker_label(ranker),
            format_estimate(ranker.hire_first, ".1f", 100),
            format_estimate(ranker.over_average, "+z.1f", 100),
            format_estimate(_negate_estimate(ranker.lead_over), "+z.1f", 100),
        ]
        for ranker in hiring.rankers
    ]
    return Table(
        [
            "Ranked by",
            "Hire first, %",
            "Against the plain average, pp",
            f"Against {lead_label}, pp",
        ],
        rows,
        "How often each score ranked a hire first",
        "Hire first is the percentage of openings in which the top-ranked applicant was hired. A "
        f"random order gives {hiring.chance:.1%}. Each Against column is the row's percentage less "
        "that score's, in percentage points (pp): above zero, the row did better.",
    )


def _build_top_ratings_table(hiring: Hiring) -> Table:
    rows = [
        [
            _build_ranker_label(ranker),
            *(format_estimate(rating, ".2f") for rating in ranker.top_ratings),
        ]
        for ranker in hiring.rankers
    ]
    return Table(
        ["Ranked by", *(f"Top {n}" for n in range(1, len(rows[0])))],
        rows,
        "The ratings of those hired from the top",
        "Top N is the mean rating, on the rating scale, of the hires whom the score ranked among "
        "the opening's first N applicants.",
    )


def _build_classifier_tables(hiring: Hiring, lead_label: str) -> Iterator[Table]:
    def build_rows(*auc_fields: str, gain_field: str) -> list[list[Cell]]:
        return [
            [
                Cell(name),
                *(format_estimate(getattr(classifier, field), ".3f") for field in auc_fields),
                format_estimate(getattr(classifier, gain_field), "+z.1f"),
            ]
            for name, classifier in hiring.classifiers.items()
        ]

    yield Table(
        ["Classifier", "AUC, average alone", "AUC, score alone", "Relative gain, %"],
        build_rows("average", "score", gain_field="gain_for_average"),
        f"Predicting hires from the plain average, or from the score of {lead_label}",
        "Each classifier learnt from the earlier openings. AUC is how often it gave a hire a "
        "higher chance than an application that failed, from 0 to 1, where 0.5 is chance. Relative "
        "gain is the second AUC's excess over the first, as a percentage of the first. It is n/a "
        "unless both are clearly above chance.",
    )
    yield Table(
        ["Classifier", "AUC, features", "AUC, with the score", "Relative gain, %"],
        build_rows("features", "features_and_score", gain_field="gain_when_added"),
        f"Predicting hires from other features, without and with the score of {lead_label}",
        f"AUC and Relative gain are as above. The features are: {', '.join(hiring.features)}.",
    )


def _negate_estimate(estimate: Estimate) -> Estimate:
    return Estimate(value=-estimate.value, low=-estimate.high, high=-estimate.low)


def _build_ranker_label(ranker: Ranker) -> Cell:
    return Cell(format_model_label(ranker.name, ranker.told))
