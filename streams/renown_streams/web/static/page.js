// The page: one worker, the live changes and a ranking.

import { storeFragmentToken } from "./api.js";
import { subscribeToChanges, pollServer } from "./connection.js";
import { byId, el } from "./dom.js";
import { createChangeList } from "./feed.js";
import { scale } from "./format.js";
import { createRankingPanel } from "./ranking.js";
import { bindForm, bindSwitch, eraseWorker, onStateChange, readViewState, updateState, viewState } from "./view-state.js";
import { createWorkerPanel } from "./worker-panel.js";

const form = byId("question");
const worker = createWorkerPanel();
const ranking = createRankingPanel(selectWorker);
const changes = createChangeList(selectWorker);
let model = null;

function selectWorker(workerId) {
  updateState({ worker: workerId, view: "worker" });
  form.scrollIntoView({ behavior: "smooth", block: "nearest" });
}

function handleChange(change) {
  if (change.cause === "erased") eraseWorker(change.worker_id);
  changes.add(change);
  worker.handleChange(change);
  ranking.handleChange(change);
}

function invalidatePanels() {
  if (!model) return;
  worker.invalidate();
  ranking.invalidate();
}

function handleGap(missedCount) {
  changes.markGap(missedCount);
  invalidatePanels();
}

function handleAbout(about) {
  if (about.model === model) return;
  const [lowest, highest] = about.scale;
  Object.assign(scale, { lowest, highest, decimals: Math.max(about.decimals - 1, 0) });
  byId("about").textContent = `Ratings from ${lowest} to ${highest} · model ${about.model}`;
  for (const names of ["categories", "skills"]) {
    byId(names).replaceChildren(...about[names].map((value) => el("option", { value })));
  }
  if (model) invalidatePanels();
  else startRendering();
  model = about.model;
}

/** Rendering needs the rating scale, so this runs after the first response of /api/about. */
function startRendering() {
  document.querySelector("main").hidden = false;
  byId("connecting").remove();
  addEventListener("hashchange", readViewState);
  readViewState();
  subscribeToChanges({ onChange: handleChange, onGap: handleGap, onStale: invalidatePanels });
}

bindForm(form);
form.elements.worker.addEventListener("change", () => updateState({ view: "worker" }, { replace: true }));
form.addEventListener("submit", invalidatePanels);
onStateChange(["view"], () => (document.body.dataset.view = viewState.view));
bindSwitch(byId("views"), "view");
storeFragmentToken();
pollServer({ onAbout: handleAbout, onStale: invalidatePanels });
