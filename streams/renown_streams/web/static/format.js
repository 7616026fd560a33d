// Formatting of numbers, dates and names.

import { el, isolateText } from "./dom.js";

export const scale = { lowest: 0, highest: 1, decimals: 2 };

export const formatScore = (value) => value?.toFixed(scale.decimals) ?? "–";
export const roundScore = (value) => Number(formatScore(value));
export const formatInterval = ({ low, high }) => `${formatScore(low)}–${formatScore(high)}`;
/** Return the words that mark the rating of `task` as imputed, or "" if someone gave it. */
export const describeImputation = (task) => (task.is_imputed ? ` (imputed for ${task.outcome})` : "");

export const formatRating = (value) => (value == null ? "–" : String(Number(value.toFixed(2))));
export const formatCount = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const formatSentence = (text) => `${text[0].toUpperCase()}${text.slice(1).replaceAll("`", "")}.`;

export function formatDate(time, parts = { day: "numeric", month: "short", year: "numeric" }) {
  return new Date(time).toLocaleDateString("en-GB", { ...parts, timeZone: "UTC" });
}

export const formatTime = (time) => `${new Date(time).toISOString().slice(11, 16)} UTC`;
export const formatDateTime = (time) => `${formatDate(time)} at ${formatTime(time)}`;

export function renderDelta(value) {
  const magnitude = formatScore(Math.abs(value));
  if (Number(magnitude) === 0) return el("span.delta", {}, magnitude);
  return value > 0 ? el("span.delta.up", {}, `+${magnitude}`) : el("span.delta.down", {}, `−${magnitude}`);
}

/** Return a warning for each `unknown` category or skill, with its `nearest` known name. */
export function renderUnknownNames({ unknown, nearest }) {
  return (unknown ?? []).map((name) => el("span.unknown", {},
    "Nobody is known to have worked in “", isolateText(name), "”.",
    Object.hasOwn(nearest, name) && [" Did you mean “", isolateText(nearest[name]), "”?"]));
}

export const hasWorkFilter = ({ category, skills }) => Boolean(category || skills.length);

export function renderWorkFilter({ category, skills, at }) {
  const names = [category, ...skills].filter(Boolean);
  const items = names.flatMap((name, i) => [i ? ", " : "", isolateText(name)]);
  return [names.length ? items : "their usual work", at && `, as of ${formatDateTime(at)}`];
}
