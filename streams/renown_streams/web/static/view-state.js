// The view state. It is stored only in the URL's fragment, so a reload, a link and Back each restore the view.

import { storeFragmentToken } from "./api.js";

const DEFAULTS = {
  view: "worker", worker: "", category: "", skills: "", at: "",
  order: "latest", search: "", offset: "0", all_competencies: "", worker_view: "", erased: "",
  by: "expected", matching: "1", since: "", rank_offset: "0", applicants: [],
};
const CHOICES = { order: ["latest", "costliest", "best"], by: ["expected", "cautious"], view: ["worker", "ranking", "changes"] };

export const WORK_FIELDS = ["category", "skills", "at"];
export const RANKING_FIELDS = [...WORK_FIELDS, "by", "matching", "since", "applicants"];
// Each of these fields is reset to its default when one of its dependencies changes.
const DEPENDENCIES = {
  search: ["worker"],
  erased: ["worker"],
  offset: ["worker", ...WORK_FIELDS, "order", "search"],
  rank_offset: RANKING_FIELDS,
};

const listeners = [];
const erasedIds = new Set();

export const viewState = {};

const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);

/** Call `callback` whenever one of `fields` changes. */
export function onStateChange(fields, callback) {
  listeners.push([fields, callback]);
}

/** Set the `changed` fields in a new history entry, or with `replace` in the current one. */
export function updateState(changed, { replace = false } = {}) {
  const state = applyChanges(viewState, changed);
  if (formatFragment(state) === formatFragment(viewState)) return;
  history[replace ? "replaceState" : "pushState"](null, "", formatFragment(state));
  readViewState();
}

/** Parse the URL into `viewState`, and notify the listeners of the fields that changed. */
export function readViewState() {
  storeFragmentToken();
  const parsedState = parseFragment(location.hash);
  const state = applyChanges(parsedState, {
    applicants: parsedState.applicants.filter((id) => !erasedIds.has(id)),
    ...(erasedIds.has(parsedState.worker) && { worker: "", erased: "1" }),
  });
  if (!isEqual(state, parsedState)) history.replaceState(null, "", formatFragment(state));
  const changedFields = Object.keys(DEFAULTS).filter((field) => !isEqual(state[field], viewState[field]));
  Object.assign(viewState, state);
  for (const [fields, callback] of listeners) if (fields.some((field) => changedFields.includes(field))) callback();
}

/** Remove `workerId` from the URL, and from any other history entry when that is opened. */
export function eraseWorker(workerId) {
  erasedIds.add(workerId);
  readViewState();
}

export const isErased = (workerId) => erasedIds.has(workerId);

function applyChanges(state, changed) {
  const isChanged = (field) => field in changed && !isEqual(changed[field], state[field]);
  const resetFields = Object.keys(DEPENDENCIES).filter((field) => DEPENDENCIES[field].some(isChanged));
  return { ...state, ...Object.fromEntries(resetFields.map((field) => [field, DEFAULTS[field]])), ...changed };
}

function parseFragment(fragment) {
  const parameters = new URLSearchParams(fragment.slice(1));
  const entries = Object.entries(DEFAULTS).map(([field, fallback]) => {
    const value = parameters.get(field) || fallback;
    return [field, CHOICES[field]?.includes(value) === false ? fallback : value];
  });
  return { ...Object.fromEntries(entries), applicants: parameters.getAll("applicant") };
}

function formatFragment({ applicants, ...fields }) {
  const entries = Object.entries(fields).filter(([field, value]) => value !== "" && String(value) !== DEFAULTS[field]);
  return `#${new URLSearchParams([...entries, ...applicants.map((id) => ["applicant", id])])}`;
}

export const getWorkFilter = () => Object.fromEntries(WORK_FIELDS.map((field) => [field, viewState[field]]));

/** Toggle the boolean `field`. */
export const toggleField = (field) => updateState({ [field]: viewState[field] ? "" : "1" }, { replace: true });

/** Bind the radio buttons in `group` to `field` of the view state, in both directions. */
export function bindSwitch(group, field) {
  group.addEventListener("change", (event) => updateState({ [field]: event.target.value }));
  onStateChange([field], () => (group.querySelector(`[value=${viewState[field]}]`).checked = true));
}

/** Bind each input of `form` to the field of its name. An edit applies on Enter, and when its input loses focus. */
export function bindForm(form) {
  for (const input of form.querySelectorAll("input")) {
    // A date input also fires "change" for each digit of the year, which its `min` makes invalid.
    input.addEventListener("change", () => input.validity.valid && updateState({ [input.name]: input.value.trim() }));
    onStateChange([input.name], () => input.value === viewState[input.name] || (input.value = viewState[input.name]));
  }
  form.addEventListener("submit", (event) => event.preventDefault());
}
