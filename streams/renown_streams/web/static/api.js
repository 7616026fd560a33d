// The HTTP client. The token is sent only in a header, and is kept in session storage.

import { el } from "./dom.js";

export const TOKEN_KEY = "renown-token";
// The server sends a heartbeat every 15 s, so a stream that is idle for this long has failed.
const STREAM_TIMEOUT_MS = 40_000;
// The first `top` of a large store waits for its index.
const REQUEST_TIMEOUT_MS = 120_000;
const PROBE_TIMEOUT_MS = 3000;
const TOKEN_ERRORS = {
  401: "The server does not know that token.",
  403: "That is the public token, which cannot read workers' records. This page needs the staff token.",
};
let pendingPrompt = null;

/** Move a token from the URL's fragment into storage. */
export function storeFragmentToken() {
  const parts = location.hash.slice(1).split("&");
  const tokenPart = parts.find((part) => part.startsWith("token="));
  if (!tokenPart) return;
  // In a token, "+" is not a space.
  sessionStorage.setItem(TOKEN_KEY, new URLSearchParams(tokenPart.replaceAll("+", "%2B")).get("token"));
  history.replaceState(null, "", `#${parts.filter((part) => part !== tokenPart).join("&")}`);
}

/** `error` says why the previous token was rejected, if there was one. */
function promptForToken(error) {
  pendingPrompt ??= new Promise((resolve) => {
    const input = el("input", { type: "password", autocomplete: "current-password", required: "", pattern: "\\s*[!-~]+\\s*" });
    const close = () => {
      sessionStorage.setItem(TOKEN_KEY, input.value.trim());
      dialog.remove();
      pendingPrompt = null;
      resolve();
    };
    const dialog = el("dialog.card", { close }, el("form", { method: "dialog" },
      el("h2", {}, "Sign in to Renown"),
      error ? el("p.error", { role: "alert" }, error) : el("p.note", {}, "This server needs its access token."),
      el("label", {}, "Token", input),
      el("button.primary", {}, "Continue")));
    document.body.append(dialog);
    dialog.showModal();
  });
  return pendingPrompt;
}

/** The server or its store is unavailable, so a retry may succeed. */
export class OutageError extends Error {}

export class TimeoutError extends OutageError {}

function throwOutage(cause) {
  if (cause.name === "TimeoutError") throw new TimeoutError("the server did not respond in time");
  throw new OutageError("the server cannot be reached");
}

/** Return whether the server responds to a request that does not read the store. */
export const probeServer = () =>
  fetch("static/icon.svg", { method: "HEAD", signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) }).then(({ ok }) => ok, () => false);

/** Fetch `path` until `signal` aborts or `timeoutMs` passes. If the server rejects the token, prompt for one and retry. */
async function sendRequest(path, { signal, timeoutMs = REQUEST_TIMEOUT_MS, ...options } = {}) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN_KEY);
    const headers = { ...options.headers };
    if (/^[!-~]+$/.test(token ?? "")) headers.Authorization = `Bearer ${token}`;
    const signals = [signal, timeoutMs && AbortSignal.timeout(timeoutMs)].filter(Boolean);
    const response = await fetch(path, { ...options, headers, signal: AbortSignal.any(signals) }).catch(throwOutage);
    if (response.ok) return response;
    if (response.status !== 401 && (response.status !== 403 || !token)) {
      const problem = await response.json().catch(() => ({ detail: `the server answered with status ${response.status}` }));
      throw new (response.status >= 500 ? OutageError : Error)(problem.detail);
    }
    if (token === sessionStorage.getItem(TOKEN_KEY)) await promptForToken(token && TOKEN_ERRORS[response.status]);
  }
}

const getNonEmptyEntries = (fields) => Object.entries(fields).filter(([, value]) => value);

export async function getJson(path, fields, options) {
  return (await sendRequest(`api/${path}?${new URLSearchParams(getNonEmptyEntries(fields))}`, options)).json().catch(throwOutage);
}

export async function postJson(path, fields, options) {
  const body = JSON.stringify(Object.fromEntries(getNonEmptyEntries(fields)));
  const headers = { "Content-Type": "application/json" };
  return (await sendRequest(`api/${path}`, { ...options, method: "POST", headers, body })).json().catch(throwOutage);
}

/** Yield [name, data] for each server-sent event from `path`. EventSource cannot send a header. */
export async function* readServerEvents(path) {
  const reader = (await sendRequest(`api/${path}`, { timeoutMs: null })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let buffer = ""; ; ) {
    const idleTimer = setTimeout(() => reader.cancel(), STREAM_TIMEOUT_MS);
    const { done, value } = await reader.read().catch(throwOutage).finally(() => clearTimeout(idleTimer));
    if (done) return;
    const events = (buffer + value).split("\n\n");
    buffer = events.pop();
    for (const [, name, data] of events.map((event) => event.match(/^event: (\w+)\ndata: (.*)$/s)).filter(Boolean)) {
      yield [name, JSON.parse(data)];
    }
  }
}
