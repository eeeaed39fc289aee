// The tree, the details panel and their input. This file follows waterfall_axis.js in one script.

const RESULT_SYMBOLS = { failed: "✕ ", stopped: "■ ", approved: "✓ ", running: "▸ " };
const panel = getElement("details");
let selectedRow = rows[0];

function createRow(row) {
  const element = (row.element = appendElement(getElement("tree"), "div", "row"));
  Object.assign(element, { role: "treeitem", ariaLevel: row.level, ariaSelected: false, tabIndex: -1 });
  const label = appendElement(element, "div", "label");
  label.style.setProperty("--depth", row.level - 1);
  label.title = `${row.name} ${row.task}`;
  const toggle = appendElement(label, "span", "toggle");
  appendElement(label, "span", "name", row.name);
  if (row.result_label && row.result_label !== "clean") {
    const text = (RESULT_SYMBOLS[row.result] ?? "") + row.result_label;
    appendElement(label, "span", `badge ${row.result}`, text);
  }
  const nestedFailureCount = row.failed_count - (row.result === "failed");
  if (nestedFailureCount) {
    appendElement(label, "span", "badge failed subtree-failures", `✕ ${nestedFailureCount} nested`);
  }
  appendElement(label, "span", "task", row.task);
  for (const column of ["model", "duration", "cost"]) appendElement(element, "div", column, row[column]);
  const track = appendElement(element, "div", "track");
  row.drawnBars = row.bars.map(([start, end, result]) => ({
    element: appendElement(track, "div", `bar ${result}${end > start ? "" : " instant"}`),
    left: getPosition(start),
    right: getPosition(end),
  }));
  element.addEventListener("click", (event) => {
    if (event.target === toggle && element.ariaExpanded) setExpanded(row, element.ariaExpanded === "false");
    else panel.hidden = false;
    selectRow(row);
  });
}

function setExpanded(row, isExpanded) {
  row.element.ariaExpanded = isExpanded;
  for (const { element, parent } of rows) {
    element.hidden = Boolean(parent) && (parent.element.hidden || parent.element.ariaExpanded === "false");
  }
}

const getRowRange = (row) => [row.drawnBars[0].left, row.drawnBars.at(-1).right];

function selectRow(row) {
  if (!row) return;
  Object.assign(selectedRow.element, { ariaSelected: false, tabIndex: -1 });
  Object.assign(row.element, { ariaSelected: true, tabIndex: 0 });
  selectedRow = row;
  drawDetails(row);
  row.element.focus({ preventScroll: true });
  row.element.scrollIntoView({ block: "nearest" });
  const [left, right] = getRowRange(row);
  if (right < view.left || left > view.left + view.span) setView(left, view.span);
}

function selectNextFailure() {
  const index = rows.indexOf(selectedRow) + 1;
  const row = [...rows.slice(index), ...rows.slice(0, index)].find((each) => each.result === "failed");
  if (!row) return;
  for (let ancestor = row.parent; ancestor; ancestor = ancestor.parent) setExpanded(ancestor, true);
  panel.hidden = false;
  selectRow(row);
}

function closeDetails() {
  panel.hidden = true;
  selectedRow.element.focus();
}

function drawDetails({ name, task, short_id: shortId, details }) {
  const hint = `traces-client show ${shortId} --full prints everything.`;
  panel.replaceChildren();
  panel.scrollTop = 0;
  appendElement(panel, "button", "", "Close").addEventListener("click", closeDetails);
  appendElement(panel, "h2", "", name);
  appendElement(panel, "p", "", task);
  const list = appendElement(panel, "dl");
  for (const [label, value] of details.fields) {
    appendElement(list, "dt", "", label);
    appendElement(list, "dd", "", value);
  }
  for (const note of details.notes) appendElement(panel, "p", "", note);
  const isBeforeSteps = ({ title }) => ["Error", "Reason", "Prompt"].includes(title);
  const drawSection = ({ title, text, omitted_count: omittedCount }) => {
    appendElement(panel, "h3", "", title);
    appendElement(panel, "pre", title === "Error" ? "error" : "", text);
    if (omittedCount) appendElement(panel, "p", "", `Shortened by ${omittedCount} characters; ${hint}`);
  };
  details.sections.filter(isBeforeSteps).forEach(drawSection);
  if (details.step_count) drawSteps(details, hint);
  details.sections.filter((section) => !isBeforeSteps(section)).forEach(drawSection);
}

function drawSteps({ steps, step_count: stepCount }, hint) {
  appendElement(panel, "h3", "", `Steps (${stepCount})`);
  const list = appendElement(panel, "ol", "steps");
  let previousNumber = 0;
  for (const [number, time, tool, target, duration, error] of steps) {
    if (number > previousNumber + 1) appendElement(list, "li", "step", `… ${number - previousNumber - 1} omitted`);
    previousNumber = number;
    const item = appendElement(list, "li", error === null ? "step" : "step failed");
    appendElement(item, "span", "", time);
    const call = appendElement(item, "span");
    appendElement(call, "b", "", `${tool} `);
    appendElement(call, "code", "", target);
    appendElement(item, "span", "", duration);
    if (error !== null) appendElement(item, "span", "failure", `✕ ${error || "failed"}`);
  }
  if (steps.length < stepCount) appendElement(panel, "p", "", `Shortened to ${steps.length} steps; ${hint}`);
}

function zoomView(factor) {
  const [left, right] = getRowRange(selectedRow);
  setView((left + right) / 2, view.span * factor);
}

function zoomToSelection() {
  const [left, right] = getRowRange(selectedRow);
  setView((left + right) / 2, (right - left) * 1.1 || view.span / 2);
}

function moveSelection(offset) {
  const visibleRows = rows.filter((row) => !row.element.hidden);
  const index = visibleRows.indexOf(selectedRow) + offset;
  selectRow(visibleRows[Math.max(0, Math.min(visibleRows.length - 1, index))]);
}

function openDetails() {
  panel.hidden = false;
  selectRow(selectedRow);
}

const TREE_ACTIONS = {
  ArrowDown: () => moveSelection(1),
  ArrowUp: () => moveSelection(-1),
  PageDown: () => moveSelection(20),
  PageUp: () => moveSelection(-20),
  Home: () => moveSelection(-Infinity),
  End: () => moveSelection(Infinity),
  ArrowLeft() {
    if (selectedRow.element.ariaExpanded === "true") setExpanded(selectedRow, false);
    else selectRow(selectedRow.parent);
  },
  ArrowRight() {
    if (selectedRow.element.ariaExpanded === "false") setExpanded(selectedRow, true);
    else if (selectedRow.element.ariaExpanded) moveSelection(1);
  },
  Enter: openDetails,
  " ": openDetails,
};
const PAGE_ACTIONS = {
  Escape: closeDetails,
  f: selectNextFailure,
  "+": () => zoomView(0.5),
  "=": () => zoomView(0.5),
  "-": () => zoomView(2),
  z: zoomToSelection,
  0: () => setView(0.5, 1),
};
const KEYS_BY_BUTTON = { "next-failure": "f", "zoom-in": "+", "zoom-out": "-", "zoom-selection": "z", "zoom-reset": "0" };

function bindKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

function initializePage() {
  const rowsByLevel = [];
  for (const row of rows) {
    createRow(row);
    row.parent = rowsByLevel[row.level - 1];
    rowsByLevel[row.level] = row;
    if (row.parent) row.parent.element.ariaExpanded = true;
  }
  bindKeys(getElement("tree"), TREE_ACTIONS);
  bindKeys(document, PAGE_ACTIONS);
  for (const [id, key] of Object.entries(KEYS_BY_BUTTON)) getElement(id).addEventListener("click", PAGE_ACTIONS[key]);
  getElement("waterfall").addEventListener("wheel", (event) => {
    if (Math.abs(event.deltaX) <= Math.abs(event.deltaY) || view.span === 1) return;
    event.preventDefault();
    setView(view.left + view.span * (0.5 + event.deltaX / getElement("axis").clientWidth), view.span);
  }, { passive: false });
  getElement("gap-legend").hidden = segments.length === 1;
  setView(0.5, 1);
  new ResizeObserver(drawAxis).observe(getElement("axis"));
  selectRow(selectedRow);
}

initializePage();
