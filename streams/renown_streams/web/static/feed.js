// The list of live changes. Rendering is throttled, and shows only the latest few.

import { getJson } from "./api.js";
import { byId, el, renderWorkerId, preserveFocus, isolateText } from "./dom.js";
import { formatCount, formatScore, formatTime, renderDelta } from "./format.js";
import { isErased } from "./view-state.js";

const MAX_ROWS = 8;
const RENDER_INTERVAL_MS = 500;
const TASK_TIMEOUT_MS = 3000;

/** `onSelect` receives the id of the clicked worker. */
export function createChangeList(onSelect) {
  const list = byId("feed");
  const changeByRow = new WeakMap();
  let pendingChanges = [];
  let gapCount = 0;

  // Updates pause while the list is hovered or focused, so that a row can be selected.
  const isPaused = () => document.hidden
    || (matchMedia("(hover: hover)").matches && list.matches(":hover")) || list.querySelector(":focus-visible");

  async function renderPendingChanges() {
    const initialGapCount = gapCount;
    const changes = pendingChanges.splice(0);
    const labels = await Promise.all(changes.map(fetchTaskLabel));
    if (gapCount !== initialGapCount) return;
    for (const [index, change] of changes.entries()) {
      if (isObsolete(change)) continue;
      list.prepend(renderRow(change, labels[index], onSelect));
      changeByRow.set(list.firstChild, change);
    }
    while (list.children.length > MAX_ROWS) list.lastChild.remove();
  }

  async function runRenderLoop() {
    if (!isPaused()) await renderPendingChanges();
    setTimeout(runRenderLoop, RENDER_INTERVAL_MS);
  }
  runRenderLoop();

  return {
    add(change) {
      pendingChanges = [...pendingChanges.slice(1 - MAX_ROWS), change];
      if (change.cause !== "erased") return;
      const obsoleteRows = [...list.children].filter((row) => changeByRow.has(row) && isObsolete(changeByRow.get(row)));
      preserveFocus(() => obsoleteRows.forEach((row) => row.remove()));
    },
    /** Replace the earlier changes with a marker, since their workers may have been erased during the gap. */
    markGap(missedCount) {
      gapCount++;
      pendingChanges = [];
      const text = missedCount ? `${formatCount(missedCount, "change")} skipped` : "The feed was interrupted, and changes may be missing";
      preserveFocus(() => list.replaceChildren(el("li.gap", {}, `${text} before ${formatTime(Date.now())}`)));
    },
  };
}

const isObsolete = (change) => change.cause !== "erased" && isErased(change.worker_id);

/** Return the category of the task of `change`, or else its first skill. A change's `competencies` include other tasks'. */
async function fetchTaskLabel(change) {
  if (!change.task_id || isObsolete(change)) return null;
  return getJson("task", { worker: change.worker_id, task: change.task_id }, { timeoutMs: TASK_TIMEOUT_MS })
    .then((task) => task?.category ?? task?.skills[0], () => "(category unavailable)");
}

function renderRow(change, label, onSelect) {
  if (change.cause === "erased") return el("li.erased.quiet", {}, "A worker was erased");
  const cause = change.cause === "completed" && label ? null : `${change.cause} `;
  return el("li", {}, el("button", { click: () => onSelect(change.worker_id) },
    renderWorkerId(change.worker_id),
    el("span.details", {},
      el("span.quiet.clip", {}, cause, label && isolateText(label)),
      el("span.number", {}, formatScore(change.score)),
      change.previous == null ? el("span.delta", {}, "new") : renderDelta(change.score - change.previous))));
}
