"""The report: one self-contained HTML page with no collapsed sections."""

from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from renown_models.evaluation.fairness.membership import shorten_name
from renown_models.evaluation.report import charts, group_text, hiring_text, plots, tables
from renown_models.evaluation.report.market_section import render_market_section
from renown_models.evaluation.report.markup import (
    build_element,
    isolate_text,
    render_figure,
    render_list,
    render_note,
    render_table,
)
from renown_models.evaluation.report.tables import (
    TASK_AWARE_MARK,
    Cell,
    Table,
    format_estimate,
    format_model_label,
)
from renown_models.evaluation.report.verdict import build_verdict, classify_gain
from renown_models.evaluation.results import (
    Comparison,
    ErrorAnalysis,
    Evaluation,
    Fairness,
    Group,
    Hiring,
)
from renown_models.evaluation.sample_size import GROUP_REQUIREMENT

_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MIN_USEFUL_AUC = 0.55
_NOT_SIGNIFICANT = Cell("no clear change")


def render_page(evaluation: Evaluation, title: str) -> str:
    """Return the HTML report of `evaluation`. `title` names the log."""
    head = [
        build_element("meta", charset="utf-8"),
        build_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        build_element(
            "meta", http_equiv="Content-Security-Policy", content=_CONTENT_SECURITY_POLICY
        ),
        build_element("title", f"Renown evaluation: {title}"),
        build_element(
            "style", files(__package__).joinpath("style.css").read_text(encoding="utf-8")
        ),
    ]
    body = [
        *_render_summary(evaluation, title),
        *_render_comparison(evaluation),
        *(_render_fairness(evaluation.fairness, evaluation.lead) if evaluation.fairness else ()),
        *_render_breakdowns(evaluation),
        *_render_calibration(evaluation),
        *(_render_error_analysis(evaluation.mistakes) if evaluation.mistakes else ()),
        *(_render_hiring(evaluation.hiring, evaluation.lead) if evaluation.hiring else ()),
        *(render_market_section(evaluation.market) if evaluation.market else ()),
        *_render_other_metrics(evaluation),
        *_render_method(evaluation),
    ]
    page = build_element(
        "html", "", build_element("head", "", *head), build_element("body", "", *body), lang="en"
    )
    return "<!doctype html>\n" + tostring(page, encoding="unicode", method="html")


def _render_summary(evaluation: Evaluation, title: str) -> Iterator[Element]:
    verdict = build_verdict(evaluation)
    size = f"{evaluation.tasks:,} rated tasks of {evaluation.workers:,} workers"
    yield render_note(f"Renown evaluation of {isolate_text(title)}: {size}")
    yield from (build_element("p", caution, class_="caution") for caution in evaluation.cautions)
    content = build_element("h1", verdict.headline), render_list(verdict.reasons)
    yield build_element("section", "", *content, class_=f"verdict {verdict.outcome}")


def _render_comparison(evaluation: Evaluation) -> Iterator[Element]:
    def get_bar_class(name: str) -> str:
        if name == evaluation.lead:
            return "lead"
        return "ours" if evaluation.entrants[name].ours else "theirs"

    yield build_element("h2", "How the models compare")
    yield build_element(
        "p",
        "Each model's cut in error against the plain average, running-mean. Renown's are blue, "
        f"and are judged by the score that they publish. {TASK_AWARE_MARK} marks one that is told "
        "the task.",
    )
    bars = [
        charts.Bar(
            format_model_label(name, evaluation.entrants[name].told),
            model.rmse_gain,
            get_bar_class(name),
        )
        for name, model in evaluation.overall.models.items()
        if model.rmse_gain
    ]
    if bars:
        yield charts.render_bar_chart(bars)
    yield render_note(
        "Where a black line crosses zero, the difference may be luck. ◀ marks what runs off the "
        "chart. In the tables, small figures are 95% intervals, and n/a stands where the tasks "
        f"cannot give a figure. The lead is {evaluation.lead}. The last section explains each "
        "column."
    )
    yield _render_comparison_table(evaluation, evaluation.overall, tables.ERROR_METRICS)
    if evaluation.named_task:
        yield build_element("h2", "For a named task")
        yield build_element(
            "p",
            "Here Renown's models are also told the task's category, skills, employer, rate and "
            "date. This is the score for ranking the applicants to one job.",
        )
        yield _render_comparison_table(evaluation, evaluation.named_task, tables.ERROR_METRICS)


def _render_comparison_table(
    evaluation: Evaluation, comparison: Comparison, metrics: tuple[str, ...]
) -> Element:
    lead_label = format_model_label(
        evaluation.lead, tables.uses_task(evaluation, comparison, evaluation.lead)
    )
    return render_table(
        tables.build_comparison_table(evaluation, comparison, metrics), highlighted=lead_label
    )


def _render_fairness(fairness: Fairness, lead_name: str) -> Iterator[Element]:
    yield build_element("h2", "Groups of workers")
    yield render_list(group_text.describe_findings(fairness, lead_name) or [group_text.NO_FINDING])
    yield from map(render_note, group_text.define_measures(lead_name))
    for grouping in fairness.groupings:
        yield build_element("h3", f"By {isolate_text(shorten_name(grouping.column))}")
        for table in group_text.build_group_tables(fairness, grouping, lead_name, isolate_text):
            yield render_table(table)


def _render_breakdowns(evaluation: Evaluation) -> Iterator[Element]:
    names = [
        format_model_label(name, evaluation.entrants[name].told)
        for name in tables.get_featured_models(evaluation)
    ]

    def render_groups(title: str, groups: list[Group]) -> Element:
        rows = [
            [
                _build_group_label(group),
                *(
                    format_estimate(group.rmse_gain[name], "+z.1f")
                    for name in tables.get_featured_models(evaluation)
                ),
            ]
            for group in groups
        ]
        return render_table(Table([title, *names], rows))

    if evaluation.by_history:
        yield build_element("h2", "New workers and veterans")
        caption = "The cut in error by length of history. The band is the lead's 95% interval."
        yield render_figure(partial(plots.plot_gain_by_history, evaluation), names, caption)
        yield render_groups("Earlier tasks", evaluation.by_history)
        yield render_note(f"A row needs {GROUP_REQUIREMENT}.")
    if evaluation.by_move:
        yield build_element("h2", "Workers who change category")
        yield build_element(
            "p", "The cut in error, in percent, by the move from the worker's previous task."
        )
        yield render_groups("Move", evaluation.by_move)
        yield render_note(f"Of the commonest moves, these have {GROUP_REQUIREMENT}.")


def _build_group_label(group: Group) -> Cell:
    move = group.move and "from {}\nto {}".format(*map(isolate_text, group.move))
    return Cell(move or group.label, f"{group.tasks:,} tasks")


def _render_calibration(evaluation: Evaluation) -> Iterator[Element]:
    yield build_element("h2", "Does a score mean what it says?")
    calibration_caption = (
        "Scores against the ratings that followed. An honest score is on the dashed line."
    )
    histogram_caption = (
        "How the scores spread. Scores that crowd together cannot tell workers apart."
    )
    yield build_element(
        "div",
        "",
        render_figure(
            partial(plots.plot_calibration, evaluation), evaluation.shapes, calibration_caption
        ),
        render_figure(
            partial(plots.plot_score_histogram, evaluation), evaluation.shapes, histogram_caption
        ),
        class_="pair",
    )


def _render_error_analysis(analysis: ErrorAnalysis) -> Iterator[Element]:
    yield build_element("h2", "When a prediction is likely to be wrong")
    auc = f"AUC {analysis.auc.value:.2f}, where 0.5 is chance"
    definition = (
        f"Call a score wrong if it misses by more than {analysis.threshold:.2g} points, its RMSE. "
    )
    if analysis.auc.low <= 0.5:
        yield build_element(
            "p", f"{definition}The worker's history does not foretell such misses ({auc})."
        )
        return
    yield build_element(
        "p",
        f"{definition}The worker's history "
        f"{'partly' if analysis.auc.value >= _MIN_USEFUL_AUC else 'hardly'} foretells such misses "
        f"({auc}). The typical miss is {analysis.safest_rmse:.2g} points on the fifth of tasks "
        f"that look safest, and {analysis.riskiest_rmse:.2g} on the riskiest fifth.",
    )
    rows = [
        [
            Cell(feature),
            format_estimate(effect, "+z.1f", 100)
            if classify_gain(effect) != "unclear"
            else _NOT_SIGNIFICANT,
        ]
        for feature, effect in analysis.effects.items()
    ]
    yield render_table(Table(["All else equal", "Change in the chance, percentage points"], rows))


def _render_hiring(hiring: Hiring, lead_name: str) -> Iterator[Element]:
    yield build_element("h2", "Ranking applicants")
    yield build_element("p", hiring_text.describe_openings(hiring))
    for table in hiring_text.build_hiring_tables(hiring, lead_name):
        yield render_table(table, highlighted=hiring_text.get_lead_label(hiring, lead_name))
        yield render_note(table.legend)


def _render_other_metrics(evaluation: Evaluation) -> Iterator[Element]:
    yield build_element("h2", "Other measures")
    yield build_element("h3", "Ranking")
    yield _render_comparison_table(evaluation, evaluation.overall, tables.RANKING_METRICS)
    yield build_element("h3", "Calibration and shape")
    yield _render_comparison_table(evaluation, evaluation.overall, tables.DISTRIBUTION_METRICS)
    if later := evaluation.strictly_later:
        yield build_element(
            "h3", f"The {later.tasks:,} tasks from a later day than the worker's previous one"
        )
        yield _render_comparison_table(evaluation, later, tables.ERROR_METRICS)


def _render_method(evaluation: Evaluation) -> Iterator[Element]:
    yield build_element("h2", "How this was measured")
    yield build_element(
        "p",
        f"Models were {evaluation.protocol}: {evaluation.overall.tasks:,} tasks of "
        f"{evaluation.overall.workers:,} workers. A worker's first task is not tested. Each "
        "prediction comes from the worker's earlier tasks, and each model passed a check that it "
        "does not look ahead. The alternatives were tuned on training tasks alone. Intervals "
        f"come from resampling workers{', or openings' * bool(evaluation.hiring)}. The seed was "
        f"{evaluation.seed}.",
    )
    rows = [
        [Cell(name), Cell(summary.about), Cell(summary.note)]
        for name, summary in evaluation.entrants.items()
    ]
    yield render_table(Table(["Model", "What it is", "Settings and sampling"], rows), "words")
    rows = [[Cell(column.title), Cell(column.description)] for column in tables.COLUMNS.values()]
    yield render_table(Table(["Column", "Meaning"], rows), "words")
    if evaluation.left_out:
        yield build_element("h3", "Left out")
        yield render_list(
            f"{section}: {reason}." for section, reason in evaluation.left_out.items()
        )
