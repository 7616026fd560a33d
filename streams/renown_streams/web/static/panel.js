// A section of the page that loads and refreshes its own data. It is loading, failed or rendered.

import { OutageError } from "./api.js";
import { preserveFocus } from "./dom.js";

const RETRY_MS = 2000;
// How long a request runs before the loading state shows. A reload of the same query is given longer.
const LOADING_DELAY_MS = 200;
const RELOADING_DELAY_MS = 2000;

/**
 * Pass the result of `load(signal)` to `render`, or its error to `renderError`. While a request is slow, `container`
 * is marked as busy, and `renderLoading` may replace its content and return true.
 *
 * `refresh` aborts the pending request and loads at once. `invalidate`, or an outage, schedules a reload at least
 * `minIntervalMs` after the previous one.
 */
export function createPanel({ container, load, render, renderError, renderLoading = () => false, minIntervalMs }) {
  let controller;
  let nextLoadTime = 0;
  let isStale = false;
  let renderedJson;

  function showLoading() {
    container.ariaBusy = "true";
    if (renderLoading()) renderedJson = undefined;
  }

  async function runRequest(loadingDelayMs) {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    const startTime = performance.now();
    nextLoadTime = Infinity;
    isStale = false;
    const loadingTimer = setTimeout(showLoading, loadingDelayMs);
    const { result, error } = await load(signal).then((result) => ({ result }), (error) => ({ error }));
    clearTimeout(loadingTimer);
    if (signal.aborted) return;
    container.ariaBusy = "false";
    const now = performance.now();
    nextLoadTime = now + (error ? RETRY_MS : Math.max(minIntervalMs, Math.min(10 * (now - startTime), 10 * minIntervalMs)));
    isStale ||= error instanceof OutageError;
    const resultJson = JSON.stringify([result, error?.message]);
    if (resultJson === renderedJson) return;
    renderedJson = resultJson;
    preserveFocus(() => (error ? renderError(error) : render(result)));
  }

  setInterval(() => isStale && !document.hidden && performance.now() > nextLoadTime && runRequest(RELOADING_DELAY_MS), 250);
  return { refresh: () => runRequest(LOADING_DELAY_MS), invalidate: () => (isStale = true) };
}
