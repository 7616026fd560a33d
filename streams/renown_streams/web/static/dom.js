// Element builders. A string always becomes a text node, which prevents markup injection.

function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

/** `tag` may end in classes, as in "span.pill.good". */
export function el(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = populateNode(document.createElement(name), attributes, children);
  node.classList.add(...classes);
  return node;
}

export function svg(tag, attributes = {}, ...children) {
  return populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const byId = (id) => document.getElementById(id);

/** Wrap user-supplied `text` in a bidi isolate. */
export const isolateText = (text) => el("bdi", {}, text);

export const renderWorkerId = (id) => el("strong.id", {}, isolateText(id));

export const renderCard = (title, ...content) => el("section.card", {}, el("h2", {}, title), content);

export function onSubmit(form, callback) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    callback();
  });
}

/**
 * Call `redraw`, then restore focus to the element with the same `data-key`. If there is none, focus its
 * container, so that the tab order continues from there.
 */
export function preserveFocus(redraw) {
  const focused = document.activeElement;
  const container = focused.parentElement.closest("[id]");
  const scrollTop = focused.scrollTop;
  redraw();
  if (focused.isConnected) return;
  const replacement = [...container.querySelectorAll("[data-key]")].find((node) => node.dataset.key === focused.dataset.key);
  if (replacement) replacement.scrollTop = scrollTop;
  else container.tabIndex = -1;
  (replacement ?? container).focus({ preventScroll: true });
}

/** A heading that starts with ">" marks a column of numbers. */
export function renderTable(headings, rows) {
  const renderCell = (tag, column, content) =>
    el(headings[column].startsWith(">") ? `${tag}.number` : tag, { "data-label": headings[column].replace(">", "") }, content);
  const head = headings.map((heading, column) => renderCell("th", column, heading.replace(">", "")));
  const body = rows.map((row) => el("tr", {}, row.map((content, i) => renderCell("td", i, content))));
  return el("div.scroll", {}, el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body)));
}
