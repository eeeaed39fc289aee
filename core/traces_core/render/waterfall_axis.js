"use strict";
// The time axis. A position is a fraction of the whole axis, and `view` is its visible range.

const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const MIN_TICK_PIXELS = 84;
const MIN_GAP_LABEL_PIXELS = 10;
const MIN_VIEW_SPAN = 1e-5;

const getElement = (id) => document.getElementById(id);
const { rows, segments, utc_offsets: utcOffsets } = JSON.parse(getElement("data").textContent);
const view = { left: 0, span: 1 };

/** Append an element to `parent`. This is the only way in which recorded text enters the page. */
function appendElement(parent, tag, className = "", text = "") {
  const element = parent.appendChild(document.createElement(tag));
  if (className) element.className = className;
  element.textContent = text;
  return element;
}

function getPosition(ts) {
  const { start, end, left, right } = segments.findLast((each) => each.start <= ts) ?? segments[0];
  return left + (right - left) * Math.min(1, (ts - start) / (end - start));
}

const getViewFraction = (position) => (position - view.left) / view.span;

function setRange(element, left, right) {
  const [start, end] = [left, right].map((each) => Math.max(-1, Math.min(2, getViewFraction(each))));
  // An element at the end of the axis stays visible.
  element.style.left = start <= 1.000001 ? `min(${start * 100}%, 100% - 8px)` : "200%";
  if (right > left) element.style.width = `${(end - start) * 100}%`;
}

function formatGap(seconds) {
  if (seconds >= 172800) return `${Math.round(seconds / 86400)} d`;
  return seconds >= 7200 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 60)} min`;
}

/** Return the visible ticks of an axis that is `width` pixels wide. Their labels do not overlap. */
function listTicks(width) {
  const ticks = [];
  let previousDate = null;
  segments.forEach(({ start, end, left, right }, index) => {
    const secondsPerUnit = (end - start) / (right - left);
    const minStep = (secondsPerUnit * view.span * MIN_TICK_PIXELS) / width;
    const step = TICK_SECONDS.find((each) => each >= minStep) ?? Math.ceil(minStep / 86400) * 86400;
    const first = start + Math.max(0, view.left - left) * secondsPerUnit;
    const last = Math.min(end, start + (view.left + view.span - left) * secondsPerUnit);
    const offset = utcOffsets[index];
    const times = first === start ? [start] : [];
    for (let ts = Math.ceil((first + offset) / step) * step - offset; ts <= last; ts += step) times.push(ts);
    for (const ts of times) {
      const x = getViewFraction(getPosition(ts)) * width;
      if (x < (ticks.at(-1)?.labelEnd ?? 0)) continue;
      const isoTime = new Date((ts + offset) * 1000).toISOString();
      const date = isoTime.slice(5, 10);
      const prefix = previousDate && date !== previousDate ? `${date} ` : "";
      const label = prefix + isoTime.slice(11, step < 60 ? 19 : 16);
      const labelEnd = x + label.length * 7 + 12;
      if (labelEnd > width + 8) continue;
      ticks.push({ x, label, labelEnd });
      previousDate = date;
    }
  });
  return ticks;
}

function drawAxis() {
  const [axis, grid] = [getElement("axis"), getElement("grid")];
  const width = Math.max(1, axis.clientWidth);
  axis.replaceChildren();
  grid.replaceChildren();
  segments.slice(1).forEach((segment, index) => {
    const previous = segments[index];
    const gap = appendElement(grid, "div", "gap");
    setRange(gap, previous.right, segment.left);
    if (((segment.left - previous.right) / view.span) * width >= MIN_GAP_LABEL_PIXELS) {
      appendElement(gap, "span", "gap-label", `${formatGap(segment.start - previous.end)} idle`);
    }
  });
  for (const { x, label } of listTicks(width)) {
    appendElement(axis, "div", "tick", label).style.left = `${x}px`;
    appendElement(grid, "div", "tick").style.left = `${x}px`;
  }
}

/** Show `span` of the axis around the position `center`. */
function setView(center, span) {
  view.span = Math.max(MIN_VIEW_SPAN, Math.min(1, span));
  view.left = Math.max(0, Math.min(1 - view.span, center - view.span / 2));
  for (const row of rows) {
    for (const bar of row.drawnBars) setRange(bar.element, bar.left, bar.right);
  }
  drawAxis();
}
