// The best workers in the store, or a list of applicants in order.

import { getJson, postJson } from "./api.js";
import { byId, el, renderWorkerId, onSubmit } from "./dom.js";
import { formatCount, formatInterval, hasWorkFilter, formatScore, formatSentence, renderUnknownNames, renderWorkFilter } from "./format.js";
import { createPanel } from "./panel.js";
import { RANKING_FIELDS, updateState, bindForm, bindSwitch, viewState, onStateChange, getWorkFilter } from "./view-state.js";

const WORKERS_PER_PAGE = 8;
// An id in double quotes, as in CSV, or else the text up to the next separator.
const APPLICANT_PATTERN = / *"((?:[^"]|"")*)" *(?=[\n\t,;]|$)|[^\n\t,;]+/g;

const parseApplicants = (text) =>
  [...text.matchAll(APPLICANT_PATTERN)].map(([plain, quoted]) => (quoted?.replaceAll('""', '"') ?? plain).trim()).filter(Boolean);
const formatApplicants = (ids) => ids.map((id) => (/[\n\t,;"]/.test(id) ? `"${id.replaceAll('"', '""')}"` : id)).join("\n");

export function createRankingPanel(onSelect) {
  let workerIds = [];
  const panel = createPanel({
    container: byId("ranking-panel"),
    load: loadRanking,
    render(result) {
      workerIds = result.workers.map((worker) => worker.worker_id);
      const prefix = result.isApplicantList ? `Your ${formatCount(workerIds.length, "applicant")}, for ` : "The best for ";
      const summary = workerIds.length ? [prefix, renderWorkFilter(result), "."] : describeEmptyRanking(result);
      byId("ranking-note").replaceChildren(el("span", {}, summary, renderUnknownNames(result)));
      byId("ranking").replaceChildren(...result.workers.map((worker, index) => renderRow(worker, index, result, onSelect)));
      byId("ranking-pages").replaceChildren(...renderPagination(result));
      // Select the top worker by default, unless an id is being typed.
      const hasSelection = byId("question").elements.worker.value || viewState.erased;
      if (!hasSelection && workerIds.length) updateState({ worker: workerIds[0] }, { replace: true });
    },
    renderError(error) {
      byId("ranking-note").replaceChildren(el("span.error", {}, formatSentence(error.message)));
      byId("ranking").replaceChildren();
      byId("ranking-pages").replaceChildren();
    },
    minIntervalMs: 5000,
  });

  bindRankingControls();
  onStateChange([...RANKING_FIELDS, "rank_offset"], panel.refresh);

  function handleChange({ cause, worker_id }) {
    if (cause === "erased" && workerIds.includes(worker_id)) panel.refresh();
    else panel.invalidate();
  }
  return { handleChange, invalidate: panel.invalidate };
}

async function loadRanking(signal) {
  const { by, matching, since, rank_offset: offset, applicants: workers } = viewState;
  const query = { by, ...getWorkFilter() };
  if (workers.length) return { ...(await postJson("rank", { ...query, workers }, { signal })), isApplicantList: true };
  return getJson("top", { ...query, limit: WORKERS_PER_PAGE, offset, min_matching: matching, active_since: since }, { signal });
}

function bindRankingControls() {
  const form = byId("applicants");
  const details = form.parentElement;
  bindSwitch(byId("order"), "by");
  bindForm(byId("filters"));
  onSubmit(form, () => updateState({ applicants: parseApplicants(form.elements.ids.value) }));
  // Collapsing the applicant list clears its filter.
  details.addEventListener("toggle", () => details.open || updateState({ applicants: [] }));
  onStateChange(["applicants"], () => {
    form.elements.ids.value = formatApplicants(viewState.applicants);
    details.open = byId("filters").hidden = viewState.applicants.length > 0;
  });
}

function describeEmptyRanking(result) {
  const isFiltered = hasWorkFilter(result) || result.offset > 0 || viewState.since || Number(viewState.matching) > 1;
  return isFiltered ? "No worker matches." : "No worker has a rated task yet.";
}

function renderPagination({ offset, next_offset }) {
  const renderPageButton = (text, to) => el("button", { click: () => updateState({ rank_offset: to }), "data-key": text }, text);
  return [
    offset > 0 && renderPageButton("Higher", Math.max(offset - WORKERS_PER_PAGE, 0)),
    next_offset && renderPageButton("Lower", next_offset),
  ].filter(Boolean);
}

function renderRow(worker, index, result, onSelect) {
  const tasks = `${hasWorkFilter(result) ? `${worker.matching_tasks.toLocaleString("en")} of ` : ""}${formatCount(worker.tasks, "task")}`;
  const evidence = worker.known ? tasks : result.at ? "none by then" : "unknown";
  return el("li", {}, el("button", { click: () => onSelect(worker.worker_id), "data-key": `rank ${worker.worker_id}` },
    el("span.quiet.rank", {}, result.offset + index + 1),
    renderWorkerId(worker.worker_id),
    el("span.details", {},
      worker.provisional ? el("span.thin", { title: "Provisional" }, evidence) : el("span.quiet", {}, evidence),
      el("span.quiet", { title: "90% interval" }, formatInterval(worker)),
      el("strong.number", {}, formatScore(worker.score)))));
}
