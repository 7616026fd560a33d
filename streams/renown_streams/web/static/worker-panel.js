// The panel of the selected worker: its requests, and the cards of each state.

import { OutageError, getJson } from "./api.js";
import { byId, el, isolateText, renderCard } from "./dom.js";
import { formatSentence } from "./format.js";
import { createPanel } from "./panel.js";
import { TASKS_PER_PAGE, bindTaskControls, renderDecisions, renderTasks } from "./tasks.js";
import { WORK_FIELDS, eraseWorker, getWorkFilter, isErased, onStateChange, updateState, viewState } from "./view-state.js";
import { renderWorkerCards, renderWorkerViewCard } from "./worker.js";

export function createWorkerPanel() {
  // The last result, with the `query` that produced it. Its `worker_id` is the normalized `query.worker`.
  let displayed = null;

  function render(result) {
    if (!result.worker_id) return renderMessage(...describeNoSelection(result.query));
    // Without a live feed, an erasure shows only as a record that is no longer stored.
    if (result.worker_id === displayed?.worker_id && hasRecord(displayed) && !hasRecord(result)) {
      const applicants = viewState.applicants.filter((id) => id !== result.worker_id);
      return updateState({ worker: "", erased: "1", applicants }, { replace: true });
    }
    displayed = result;
    byId("worker").replaceChildren(...renderWorkerCards(result));
    renderTasks(result);
    byId("record").replaceChildren(...[renderDecisions(result), result.known && renderWorkerViewCard(result.workerView)].filter(Boolean));
  }

  function renderMessage(title, content) {
    byId("worker").replaceChildren(renderCard(title, content));
    renderTasks(null);
    byId("record").replaceChildren();
  }

  const panel = createPanel({
    container: byId("worker-panel"),
    load: loadWorker,
    render,
    renderError: (error) => renderMessage(error instanceof OutageError ? "Unavailable" : "Request rejected",
      el("p.error", { role: "alert" }, formatSentence(error.message))),
    renderLoading() {
      if (displayed?.query.worker === viewState.worker) return false;
      displayed = null;
      renderMessage("Worker", el("p.empty", {}, "Waiting for the record of ", isolateText(viewState.worker), "."));
      return true;
    },
    minIntervalMs: 500,
  });

  bindTaskControls();
  onStateChange(["worker", ...WORK_FIELDS, "order", "search", "offset", "all_competencies", "worker_view", "erased"], () => {
    if (!viewState.worker) displayed = null;
    panel.refresh();
  });

  function handleChange({ worker_id }) {
    if (![displayed?.worker_id, viewState.worker].includes(worker_id)) return;
    if (isErased(worker_id) && displayed) eraseWorker(displayed.query.worker);
    panel.invalidate();
  }
  return { handleChange, invalidate: panel.invalidate };
}

async function loadWorker(signal) {
  const { worker, category, skills, at, order, search, offset, all_competencies, worker_view, erased } = viewState;
  const query = { worker, order, search, offset: Number(offset), all_competencies, erased };
  if (!worker) return { query };
  const result = await getJson("explain", { worker, ...getWorkFilter(), limit: TASKS_PER_PAGE, offset, order, search }, { signal });
  const startsLater = Boolean(at) && !result.known && (await getJson("score", { worker }, { signal })).known;
  const workerView = worker_view && await getJson("explain", { worker, category, skills, for: "worker" }, { signal });
  return { ...result, query, startsLater, workerView };
}

const hasRecord = ({ known, startsLater, corrections }) => known || startsLater || corrections.length > 0;

function describeNoSelection({ erased }) {
  return erased
    ? ["Worker erased", el("p.empty", {}, "The worker who was shown here was erased, or the store has lost their record.")]
    : ["No worker chosen", el("p.empty", {}, "Type a worker's id, or pick one from the changes or the ranking.")];
}
