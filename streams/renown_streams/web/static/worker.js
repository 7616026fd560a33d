// One worker's explanation, as cards.

import { renderHistoryChart, renderRange } from "./charts.js";
import { renderCard, el, isolateText, renderTable } from "./dom.js";
import {
  describeImputation, formatCount, formatDate, formatDateTime, formatInterval, formatRating, formatScore, hasWorkFilter,
  renderDelta, renderUnknownNames, renderWorkFilter, roundScore,
} from "./format.js";
import { toggleField, updateState } from "./view-state.js";

const COMPETENCIES_PER_KIND = 4;

/** Return the cards for the explanation `result`. */
export function renderWorkerCards(result) {
  const tierCards = result.tier_sentences.length ? [renderTier(result)] : [];
  if (!result.known) return [renderOverview(result), ...tierCards, renderNextRating(result)];
  return [
    renderOverview(result),
    ...tierCards,
    el("div.pair", {}, el("div.column", {}, renderCompetencies(result), renderNextRating(result)), renderBreakdown(result)),
  ];
}

/** Return a label and a sentence that say why no task counts. */
function describeAbsence({ startsLater, corrections, at }) {
  if (startsLater) return ["No tasks yet", `This worker had no rated task by ${formatDateTime(at)}`];
  if (corrections.length) return ["No task counts", "None of this worker's ratings now counts"];
  return ["Unknown worker", "No rated task is held for this id"];
}

function renderOverview(result) {
  const renderStatistic = (label, value, kind = "div") => el(kind, {}, el("dt", {}, label), el("dd", {}, value));
  const remark = !result.known ? describeAbsence(result)[0] : result.provisional && "Provisional";
  const renderLegendEntry = (kind, text) => el(`span.key.${kind}`, {}, text);
  return el("section.card.overview", {},
    el("div.heading", {},
      el("div", {},
        el("h1", {}, isolateText(result.worker_id), result.tier && el("span.pill.live", {}, isolateText(result.tier)),
          remark && el("span.pill.warn", {}, remark)),
        el("p.note", {}, "The rating to expect on ", renderWorkFilter(result), renderUnknownNames(result))),
      el("dl.figures", {},
        renderStatistic("Score", formatScore(result.score), "div.main"),
        renderStatistic("90% interval", formatInterval(result)),
        result.known && renderStatistic("Plain average", formatScore(result.average)),
        renderStatistic("Rated tasks", result.tasks.toLocaleString("en")),
        hasWorkFilter(result) && renderStatistic("Of this kind", result.matching_tasks.toLocaleString("en")),
        result.known && result.percentile != null && renderStatistic("Percentile", Math.floor(result.percentile)))),
    result.known
      ? [renderHistoryChart(result.history), el("p.legend", {},
        renderLegendEntry("score", "Score"), renderLegendEntry("band", "90% interval"),
        renderLegendEntry("average", "Plain average"), renderLegendEntry("rating", "Rating"),
        result.history.length < result.tasks && el("span", {},
          `${result.history.length} of ${formatCount(result.tasks, "task")}: the lowest ratings, and an even sample of the rest`))]
      : el("p.empty", {}, `${describeAbsence(result)[1]}, so this is the score of any newcomer.`));
}

function renderTier(result) {
  return renderCard("Tier", el("ul.reasons", {}, result.tier_sentences.map(({ text }) => el("li", {}, text))));
}

function renderCompetencies(result) {
  const showAllCompetencies = result.query.all_competencies;
  const selectByKind = (kind) => result.competencies.filter((competency) => competency.kind === kind)
    .slice(0, showAllCompetencies ? undefined : COMPETENCIES_PER_KIND);
  const renderRow = (competency) => {
    const filter = competency.kind === "category"
      ? { category: competency.name, skills: "" }
      : { category: "", skills: competency.name.includes(",") ? `${competency.name}|` : competency.name };
    return [
      el("button.link", { click: () => updateState(filter), "data-key": `${competency.kind} ${competency.name}` }, isolateText(competency.name)),
      competency.tasks, renderRange(competency),
      el("strong", { title: formatInterval(competency) }, formatScore(competency.score)),
      renderDelta(competency.from_related),
    ];
  };
  const categories = selectByKind("category");
  const skills = selectByKind("skill");
  const renderGroup = (title, rows) => rows.length > 0 && renderTable([title, ">Tasks", "", ">Score", ">Related"], rows.map(renderRow));
  const section = renderCard("Scores by competency",
    el("p.note", {}, result.competencies.length
      ? [el("span.tick-note", {}, "The tick is the plain average. "), "“Related” is what other work adds."]
      : "This worker's tasks name no category or skill."),
    renderGroup("Category", categories), renderGroup("Skill", skills),
    (showAllCompetencies || categories.length + skills.length < result.competencies.length)
      && el("button.link.more", { click: () => toggleField("all_competencies"), "data-key": "more" }, showAllCompetencies ? "Show fewer" : "Show more"));
  section.classList.add("competencies");
  return section;
}

function renderBreakdown(result) {
  const renderLine = (label, value, kind = "div") => el(kind, {}, el("dt", {}, label), el("dd", {}, value));
  // The difference of the rounded values, so that the lines add up as shown.
  const renderStep = (before, after) => renderDelta(roundScore(after) - roundScore(before));
  const { split, sources, prior, score, idle, average } = result;
  const strongest = sources.toSorted((a, b) => Math.abs(b.effect) - Math.abs(a.effect)).slice(0, 3);
  return renderCard("Why this score",
    el("dl.sum", {},
      renderLine("A newcomer starts at", formatScore(prior)),
      split
        ? [renderLine(`${formatCount(split.matching_tasks, "task")} of this kind`, renderStep(prior, prior + split.from_matching)),
          renderLine(`${formatCount(result.tasks - split.matching_tasks, "other task")}`, renderStep(prior + split.from_matching, score))]
        : [renderLine(formatCount(result.tasks, "rated task"), renderStep(prior, score - idle)),
          idle !== 0 && renderLine("Time since the latest", renderStep(score - idle, score))],
      renderLine("Score", formatScore(score), "div.total")),
    split && idle !== 0 && el("p.note", {}, "Time since the latest task accounts for ", renderDelta(idle), "."),
    sources.length > 1 && el("dl.sum.minor", {}, strongest.map((source) =>
      renderLine(["Without ", isolateText(source.category ?? "uncategorised tasks")], renderDelta(-source.effect)))),
    average != null && [
      el("h3", {}, "Against the plain average"),
      el("dl.sum", {},
        renderLine("The plain average is", formatScore(average)),
        renderLine("The score differs by", renderStep(average, score))),
      el("ul.reasons", {}, result.sentences.map((text) => el("li", {}, text))),
    ]);
}

function renderNextRating(result) {
  return renderCard("If the next rating is",
    el("ol.next", {}, result.next_rating.map((next) =>
      el("li", {}, el("span.quiet", {}, formatRating(next.rating)), el("strong", {}, formatScore(next.score)), renderDelta(next.effect)))));
}

/** `workerView` is the explanation that the worker may see, once it has been loaded. */
export function renderWorkerViewCard(workerView) {
  const renderTask = (task) => el("li", {},
    `${formatDate(task.at)}, `, isolateText(task.task_id), `: a rating of ${formatRating(task.rating)}${describeImputation(task)}, which ${task.direction} the score`);
  return el("section.card.worker-view", {},
    el("div.heading", {},
      el("h2", {}, "What the worker may be told"),
      el("button", { click: () => toggleField("worker_view"), "data-key": "worker-view", "aria-expanded": Boolean(workerView) }, workerView ? "Hide" : "Read it")),
    el("p.note", {}, "As of today. It holds no employer's id, private rating or staff note."),
    workerView && [workerView.sentences.map((text) => el("p", {}, text)), el("ul", {}, workerView.ratings_that_matter.map(renderTask))]);
}
