// SVG charts: a score's history, and an inline interval.

import { el, isolateText, svg } from "./dom.js";
import { describeImputation, formatDate, formatInterval, formatScore, formatRating, scale } from "./format.js";

const HEIGHT = 260;
const MARGIN = { top: 10, right: 10, bottom: 26, left: 34 };
const DAY_MS = 86_400_000;
const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };
// A pointer within this many pixels of a rating selects it. Elsewhere it selects by time.
const HIT_RADIUS = 14;

// The task at the cursor, which a redraw keeps.
let selectedTaskId = null;

const clamp = (value, lowest, highest) => Math.min(Math.max(value, lowest), highest);
const normalizeScore = (value) => (value - scale.lowest) / (scale.highest - scale.lowest);

/** The interval as a bar, the score as a dot and the plain average as a tick. */
export function renderRange({ score, low, high, average }) {
  const formatPercent = (fraction) => `${100 * fraction}%`;
  const left = normalizeScore(low);
  const right = normalizeScore(high);
  const tick = formatPercent(normalizeScore(average));
  return svg("svg", { class: "range", "aria-hidden": "true" },
    svg("line", { class: "track", x1: 0, x2: "100%", y1: 7, y2: 7 }),
    svg("rect", { class: "band", x: formatPercent(left), width: formatPercent(right - left), y: 3, height: 8, rx: 4 }),
    average != null && svg("line", { class: "average", x1: tick, x2: tick, y1: 0, y2: 14 }),
    svg("circle", { class: "dot", cx: formatPercent(normalizeScore(score)), cy: 7, r: 4 }));
}

/** Return a chart of `history` that redraws when its width changes. A pointer or the arrow keys select a task. */
export function renderHistoryChart(history) {
  let plot = null;
  let index = history.findIndex((point) => point.task_id === selectedTaskId);
  if (index < 0) index = history.length - 1;

  function selectPoint(newIndex) {
    index = clamp(newIndex, 0, history.length - 1);
    chart.ariaValueNow = index + 1;
    chart.ariaValueText = describePoint(history[index]).join(". ");
    plot?.moveCursor(index);
  }
  const moveSelection = (newIndex) => {
    selectPoint(newIndex);
    selectedTaskId = history[index].task_id;
  };
  const selectAtPointer = (event) => moveSelection(plot.findPoint(event));
  const chart = el("div.chart", {
    role: "slider", tabindex: 0, "data-key": "chart", "aria-valuemin": 1, "aria-valuemax": history.length,
    "aria-label": "The score over time, with its interval, the plain average and each rating",
    pointermove: selectAtPointer,
    pointerdown(event) {
      chart.focus({ preventScroll: true });
      selectAtPointer(event);
    },
    keydown(event) {
      if (!Object.hasOwn(KEY_STEPS, event.key) || event.altKey || event.metaKey) return;
      event.preventDefault();
      moveSelection(index + KEY_STEPS[event.key]);
    },
  });
  const observer = new ResizeObserver(() => {
    if (!chart.isConnected) return observer.disconnect();
    if (!chart.clientWidth) return;
    plot = createPlot(history, chart.clientWidth);
    chart.replaceChildren(...plot.elements);
    selectPoint(index);
  });
  observer.observe(chart);
  return chart;
}

function createPlot(history, width) {
  const times = history.map((point) => Date.parse(point.at));
  const padding = Math.max((times.at(-1) - times[0]) / 50, times.at(-1) > times[0] ? 0 : DAY_MS);
  const first = times[0];
  const last = times.at(-1) + padding;
  const right = width - MARGIN.right;
  const x = (time) => MARGIN.left + ((time - first) / (last - first)) * (right - MARGIN.left);
  const y = (value) => MARGIN.top + (1 - normalizeScore(value)) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  // A score is constant until the next task, so the lines are step functions.
  const buildStepPoints = (field) => history.flatMap((point, i) => point[field] == null ? [] :
    [times[i], times[i + 1] ?? last].map((time) => `${x(time)},${y(point[field])}`));
  const cursorLine = svg("line", { y1: MARGIN.top, y2: y(scale.lowest) });
  const cursorRing = svg("circle", { r: 6 });
  const cursor = svg("g", { class: "cursor" }, cursorLine, cursorRing);
  const tooltip = el("div.tip");
  const image = svg("svg", { width, height: HEIGHT, "aria-hidden": "true" },
    renderGridLines(y, right),
    renderDateAxis(x, first, last, width),
    svg("polygon", { class: "band", points: [...buildStepPoints("high"), ...buildStepPoints("low").reverse()].join(" ") }),
    history.map((point, i) => point.rating != null && svg("circle", { class: "rating", cx: x(times[i]), cy: y(point.rating), r: 2.5 })),
    svg("polyline", { class: "average", points: buildStepPoints("average").join(" ") }),
    svg("polyline", { class: "score", points: buildStepPoints("score").join(" ") }),
    svg("circle", { class: "dot", cx: right, cy: y(history.at(-1).score), r: 4 }),
    cursor);
  const getPointY = (point) => y(point.rating ?? point.score);

  function findPoint({ clientX, clientY }) {
    const { left, top } = image.getBoundingClientRect();
    const distances = history.map((point, i) => Math.hypot(left + x(times[i]) - clientX, top + getPointY(point) - clientY));
    const minDistance = Math.min(...distances);
    return minDistance <= HIT_RADIUS ? distances.lastIndexOf(minDistance) : times.findLastIndex((time) => left + x(time) <= clientX);
  }

  function moveCursor(index) {
    const [title, ...lines] = describePoint(history[index]);
    const cursorX = x(times[index]);
    const cursorY = getPointY(history[index]);
    cursor.setAttribute("transform", `translate(${cursorX})`);
    cursorRing.setAttribute("cy", cursorY);
    tooltip.replaceChildren(el("strong", {}, isolateText(title)), ...lines.map((line) => el("div", {}, line)));
    tooltip.style.left = `${clamp(cursorX - tooltip.offsetWidth / 2, 0, width - tooltip.offsetWidth)}px`;
    tooltip.classList.toggle("above", cursorY > HEIGHT / 2);
  }
  return { elements: [image, tooltip], findPoint, moveCursor };
}

function renderGridLines(y, right) {
  const span = scale.highest - scale.lowest;
  const parts = [4, 5, 3].find((n) => span % n === 0) ?? 4;
  return Array.from({ length: parts + 1 }, (_, i) => scale.lowest + (span * i) / parts).map((level) => [
    svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(level), y2: y(level) }),
    svg("text", { x: MARGIN.left - 10, y: y(level) + 4, "text-anchor": "end" }, formatRating(level)),
  ]);
}

function renderDateAxis(x, first, last, width) {
  const labels = Math.max(Math.min(Math.floor(width / 150), Math.floor((last - first) / DAY_MS)), 1);
  const parts = last - first > 300 * DAY_MS ? { month: "short", year: "numeric" } : undefined;
  return Array.from({ length: labels + 1 }, (_, i) => {
    const time = first + ((last - first) * i) / labels;
    const anchor = i === 0 ? "start" : i === labels ? "end" : "middle";
    return svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": anchor }, formatDate(time, parts));
  });
}

/** Return the lines of the tooltip of `point`. */
function describePoint(point) {
  return [
    `Task ${point.task_id}`,
    `${formatDate(point.at)}: rated ${point.rating == null ? "in private" : formatRating(point.rating)}${describeImputation(point)}`,
    `Score ${formatScore(point.score)} (${formatInterval(point)})`,
    `Plain average ${formatScore(point.average)}`,
  ];
}
