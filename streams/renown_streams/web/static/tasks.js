// A worker's tasks and the decisions on them. The controls are static, so a redraw does not interrupt typing.

import { byId, renderCard, el, isolateText, onSubmit, renderTable } from "./dom.js";
import { describeImputation, formatCount, formatDate, formatDateTime, formatScore, formatRating, renderDelta, roundScore } from "./format.js";
import { updateState, bindSwitch, viewState, onStateChange } from "./view-state.js";

export const TASKS_PER_PAGE = 10;
const SEARCH_DEBOUNCE_MS = 250;
const ORDERS = { latest: "the latest first", costliest: "the costliest first", best: "the most helpful first" };
const ACTIONS = {
  completed: "Completed", described: "Task recorded", rated: "Review received", rated_privately: "Private review received",
  amended: "Amended", voided: "Voided", restored: "Restored",
  rating_withdrawn: "Review withdrawn", private_rating_withdrawn: "Private review withdrawn",
};
const STATUSES = { counts: ["live", "Counts"], voided: ["warn", "Voided"], unrated: ["warn", "Unrated"], ignored: ["warn", "Ignored by the policy"] };

export function bindTaskControls() {
  const form = byId("task-search");
  // A search is one history entry, however many keystrokes refine it.
  const applySearch = () => updateState({ search: form.elements.search.value }, { replace: Boolean(viewState.search) });
  let debounceTimer;
  form.addEventListener("input", () => {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(applySearch, SEARCH_DEBOUNCE_MS);
  });
  onSubmit(form, applySearch);
  onStateChange(["search"], () => (form.elements.search.value = viewState.search));
  bindSwitch(byId("task-order"), "order");
}

export function renderTasks(result) {
  const hasTasks = result && (result.known || result.corrections.length > 0);
  byId("tasks").hidden = !hasTasks;
  byId("costliest").replaceChildren(...(result?.costliest ? renderCostliestTask(result) : []));
  byId("task-list").replaceChildren(...(hasTasks ? renderTaskList(result) : []));
}

const describeRatings = (task) => [
  task.rating != null && `rated ${formatRating(task.rating)}${describeImputation(task)}`,
  task.private_rating != null && `${task.rating == null ? "rated " : ""}${formatRating(task.private_rating)} in private`,
].filter(Boolean).join(" and ");

function renderCostliestTask({ costliest: task, score }) {
  return [el("p.callout", {},
    "The task that costs most is ", el("strong", {}, isolateText(task.task_id)), ` of ${formatDate(task.at)}, ${describeRatings(task)}. `,
    `If it were voided, the score would be ${formatScore(task.without)} (`, renderDelta(roundScore(task.without) - roundScore(score)), ").")];
}

function renderTaskList({ effects, uncounted, matching, next_offset, query: { offset, order } }) {
  const hasPrivate = effects.some((task) => task.private_rating != null);
  const rows = effects.map((task) => [
    el("span.nowrap", {}, formatDate(task.at)),
    isolateText(task.task_id),
    formatRating(task.rating) + describeImputation(task), ...(hasPrivate ? [formatRating(task.private_rating)] : []),
    renderDelta(task.effect), formatScore(task.score), formatScore(task.without),
    renderWorkTags(task),
  ]);
  const renderPageButton = (text, to) => el("button", { click: () => updateState({ offset: to }), "data-key": text }, text);
  const range = `${offset + 1}–${offset + rows.length} of ${formatCount(matching, "task")}, ${ORDERS[order]}`;
  const headings = ["Date", "Task", ">Rating", ...(hasPrivate ? [">Private"] : []), ">Effect", ">Score after", ">If voided", "Work"];
  return [
    rows.length ? renderTable(headings, rows) : !uncounted.length && el("p.empty", {}, "No task matches."),
    el("div.pages", {},
      el("span.quiet", {}, rows.length > 0 && range),
      offset > 0 && renderPageButton("Previous", Math.max(offset - TASKS_PER_PAGE, 0)),
      next_offset && renderPageButton("Next", next_offset)),
    uncounted.length > 0 && renderUncountedTasks(uncounted),
  ].filter(Boolean);
}

const renderWorkTags = (task) => el("div.tags", {},
  task.category && el("span.tag.strong", {}, isolateText(task.category)),
  task.skills.map((skill) => el("span.tag", {}, isolateText(skill))),
  task.employer_id && el("span.tag.plain", {}, "for ", isolateText(task.employer_id)));

const renderTaskStatus = ({ task_id, status }) =>
  el("div", {}, isolateText(task_id), " ", el(`span.pill.${STATUSES[status][0]}`, {}, STATUSES[status][1]));

function renderUncountedTasks(tasks) {
  const renderTask = (task) => el("li", {}, renderTaskStatus(task),
    el("div", {}, [task.at && formatDate(task.at), describeRatings(task)].filter(Boolean).join(", "), renderWorkTags(task)));
  return el("div", {}, el("h3", {}, "Matching tasks that do not count"),
    el("ol.decisions", { tabindex: 0, "data-key": "uncounted", "aria-label": "Tasks that do not count" }, tasks.map(renderTask)));
}

export function renderDecisions({ corrections }) {
  const renderStep = (event) => el("li", {},
    el("strong", {}, ACTIONS[event.action]),
    describeRatings(event) && `, ${describeRatings(event)}`,
    event.decided_at && `, on ${formatDateTime(event.decided_at)}`,
    event.actor && [", by ", isolateText(event.actor)],
    event.reason && [": ", el("q", {}, isolateText(event.reason))]);
  const renderHistory = (task) => el("li", {}, renderTaskStatus(task), el("ol", {}, task.steps.map(renderStep)));
  return corrections.length > 0 && renderCard("Disputes and corrections",
    el("p.note", {}, "Each task that was amended, voided or restored. The worker is not shown who decided, or why."),
    el("ol.decisions", { tabindex: 0, "data-key": "decisions", "aria-label": "Decisions" }, corrections.map(renderHistory)));
}
