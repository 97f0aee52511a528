"use strict";
// Names and sources are the user's text. They reach the page only through textContent and fillText.

const $ = (id) => document.getElementById(id);
const { schedule, devices, sources } = JSON.parse($("data").textContent);
const canvas = $("chart");
const pen = canvas.getContext("2d");

const FILLS = ["#8fbcf0", "#8fd49a", "#f5c377", "#c5a8ec", "#84d3d8", "#f0a3c3"];
const LINK_FILL = "#b9c0c9";
const GUTTER = 130, AXIS = 24, GAP = 10, MEMORY_HEIGHT = 52, MOST_LISTED = 200, MOST_LINES = 24;

function scaled(amount, step, units) {
  let power = 0;
  for (; amount >= step && power < units.length - 1; power++) amount /= step;
  return `${+amount.toPrecision(4)} ${units[power]}`;
}
const time = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// The model: every step by its id, a lane for each device and link, and each memory's use over time.

const steps = new Map();
(function index(list, parent) {
  for (const step of list) {
    steps.set(step.id, Object.assign(step, { parent, before: [] }));
    for (const id of step.after) steps.get(id).before.push(step.id);
    for (const body of step.bodies ?? []) index(body, step);
  }
})(schedule.steps, null);
const buffers = new Map(schedule.buffers.map((buffer) => [buffer.id, buffer]));
const critical = new Set(schedule.critical_path);
const span = Math.max(schedule.makespan_ns, 1);

const lanes = new Map(devices.map((name, at) => [name, { name, fill: FILLS[at % FILLS.length], ends: [] }]));
const bars = [];
for (const step of schedule.steps) {
  if (!lanes.has(step.device)) lanes.set(step.device, { name: step.device, fill: LINK_FILL, ends: [] });
  const lane = lanes.get(step.device);
  // A link has no workers, so a transfer takes the first row that is free.
  const free = lane.ends.findIndex((end) => end <= step.start_ns);
  const rows = step.kind === "transfer" ? [free < 0 ? lane.ends.length : free] : step.workers;
  rows.forEach((row, at) => {
    lane.ends[row] = step.end_ns;
    if (at > 0 && rows[at - 1] === row - 1) bars.at(-1).rows++;
    else bars.push({ step, lane, row, rows: 1 });
  });
}
let height = AXIS;
for (const lane of lanes.values()) {
  const rows = Math.max(lane.ends.length, 1);
  Object.assign(lane, { top: height, rowHeight: Math.min(rows > 1 ? 20 : 32, 280 / rows) });
  lane.height = rows * lane.rowHeight;
  height += lane.height + GAP;
}
const lanesBottom = height;

const lives = new Map();
for (const step of schedule.steps) {
  for (const id of [...step.reads, ...step.writes]) {
    const [start, end] = lives.get(id) ?? [step.start_ns, 0];
    lives.set(id, [start, Math.max(end, step.end_ns)]);
  }
}
const memories = Object.entries(schedule.arenas).filter(([, bytes]) => bytes > 0).map(([name, arena]) => {
  const temps = schedule.buffers.filter((buffer) => buffer.role === "temp" && buffer.memory === name);
  const changes = temps.flatMap(({ id, bytes }) => [[lives.get(id)[0], bytes], [lives.get(id)[1], -bytes]]);
  changes.sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  let live = 0;
  // The temporaries inside one branch or loop share bytes, so their sum can pass the arena.
  const levels = changes.map(([ns, change]) => [ns, Math.min((live += change), arena)]);
  const top = height + GAP;
  height = top + MEMORY_HEIGHT + 2;
  return { name, arena, levels, top };
});

// The chart.

const view = { from: 0, length: span, selected: null, query: "" };
const plotWidth = () => canvas.clientWidth - GUTTER - 2;
const xOf = (ns) => GUTTER + ((ns - view.from) / view.length) * plotWidth();
const timeAt = (x) => view.from + ((x - GUTTER) / plotWidth()) * view.length;
const outermost = (step) => (step?.parent ? outermost(step.parent) : step);
const matches = (step) => [step.title, ...step.names].some((name) => name.toLowerCase().includes(view.query));

function box({ step, lane, row, rows }) {
  const x = Math.max(xOf(step.start_ns), GUTTER - 4), right = Math.min(xOf(step.end_ns), canvas.clientWidth + 4);
  return { x, y: lane.top + row * lane.rowHeight, width: Math.max(right - x, 1), height: rows * lane.rowHeight, right };
}

function label(text, x, y, width) {
  const fitting = Math.floor(width / 6.8), letters = [...text];
  if (fitting >= 4 || letters.length <= fitting) {
    pen.fillText(letters.length > fitting ? letters.slice(0, fitting - 1).join("") + "…" : text, x, y, width);
  }
}

function drawFrame(colour) {
  for (const lane of lanes.values()) {
    pen.fillStyle = colour("panel");
    pen.fillRect(GUTTER, lane.top, plotWidth(), lane.height);
    pen.fillStyle = colour("ink");
    label(lane.name.replace("->", " → "), 0, lane.top + lane.height / 2, GUTTER - 8);
  }
  for (const { name, arena, top } of memories) {
    pen.fillStyle = colour("panel");
    pen.fillRect(GUTTER, top, plotWidth(), MEMORY_HEIGHT);
    pen.fillStyle = colour("ink");
    label(`${name} arena`, 0, top + 18, GUTTER - 8);
    pen.fillStyle = colour("faint");
    label(size(arena), 0, top + 35, GUTTER - 8);
  }
  const rough = Math.max((view.length * 90) / plotWidth(), 1), power = 10 ** Math.floor(Math.log10(rough));
  const tick = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  for (let ns = Math.ceil(view.from / tick) * tick; ns <= view.from + view.length; ns += tick) {
    pen.fillStyle = colour("rule");
    pen.fillRect(xOf(ns), AXIS - 16, 1, height);
    pen.fillStyle = colour("faint");
    if (xOf(ns) < canvas.clientWidth - 55) pen.fillText(ns ? time(ns) : "0", xOf(ns) + 4, AXIS - 11);
  }
}

function drawBars(colour) {
  const [red, ink] = [colour("critical"), colour("ink")], selected = outermost(view.selected);
  const near = new Set([...(selected?.after ?? []), ...(selected?.before ?? [])]);
  for (const bar of bars) {
    const { x, y, width, height, right } = box(bar), { step } = bar;
    if (right < GUTTER || x > canvas.clientWidth) continue;
    const [across, down] = [width > 3 ? width - 1 : width, height > 3 ? height - 1 : height];
    pen.globalAlpha = matches(step) ? 1 : 0.18;
    pen.fillStyle = bar.lane.fill;
    pen.fillRect(x, y, across, down);
    pen.fillStyle = red;
    if (critical.has(step.id)) pen.fillRect(x, y + down - 3, across, 3);
    pen.fillStyle = "#14181d";
    if (height >= 13) label(step.title, Math.max(x, GUTTER) + 4, y + height / 2 - 1, width - 8);
    if (step === selected || near.has(step.id)) {
      Object.assign(pen, { strokeStyle: ink, lineWidth: step === selected ? 2 : 1 });
      pen.setLineDash(step === selected ? [] : [3, 2]);
      pen.strokeRect(x, y, across, down);
    }
  }
  pen.globalAlpha = 1;
}

function drawMemories() {
  pen.fillStyle = "#8a94a0";
  for (const { arena, levels, top } of memories) {
    const bottom = top + MEMORY_HEIGHT;
    let y = bottom;
    pen.beginPath();
    for (const [ns, live] of levels) {
      const x = Math.min(Math.max(xOf(ns), 0), canvas.clientWidth);
      pen.lineTo(x, y);
      pen.lineTo(x, (y = bottom - (live / arena) * MEMORY_HEIGHT));
    }
    pen.fill();
  }
}

function draw() {
  const style = getComputedStyle(document.body), colour = (name) => style.getPropertyValue(`--${name}`);
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
  drawFrame(colour);
  pen.beginPath();
  pen.rect(GUTTER, 0, canvas.clientWidth, height);
  pen.clip();
  drawBars(colour);
  drawMemories();
}

function look(from, length) {
  view.length = Math.min(Math.max(length, 10), span);
  view.from = Math.min(Math.max(from, 0), span - view.length);
  draw();
}

function zoom(factor, around = view.from + view.length / 2) {
  look(around - (around - view.from) * factor, view.length * factor);
}

function stepAt({ offsetX, offsetY }) {
  if (offsetX < GUTTER || offsetY > lanesBottom) return null;
  const within = (slack) => (bar) => {
    const { x, y, width, height } = box(bar);
    return offsetY >= y && offsetY < y + height && offsetX >= x - slack && offsetX <= x + width + slack;
  };
  return (bars.find(within(0)) ?? bars.find(within(3)))?.step ?? null;
}

// The panel of details.

function stepLink(step) {
  const button = element("button", step.title);
  button.onclick = () => select(step);
  return element("span", button, ` ${time(step.end_ns - step.start_ns)}`);
}

function section(heading, items, show) {
  const shown = items.slice(0, MOST_LISTED).map(show);
  if (items.length > shown.length) shown.push(`and ${items.length - shown.length} more`);
  return items.length ? [element("h3", heading), element("ul", ...shown.map((item) => element("li", item)))] : [];
}

function excerpt({ file, line, last_line }) {
  const lines = sources[file].split(/\r?\n/).slice(line - 1, Math.min(last_line, line - 1 + MOST_LINES));
  const indent = Math.min(...lines.filter((text) => text.trim()).map((text) => text.search(/\S/)));
  return [element("h3", `${file}:${line}`), element("pre", lines.map((text) => text.slice(indent)).join("\n"))];
}

function describe(step) {
  const byId = (id) => stepLink(steps.get(id));
  const buffer = (id) => {
    const { name, role, memory, bytes } = buffers.get(id);
    return `${name}: ${size(bytes)}, ${role} in ${memory}`;
  };
  const facts = [
    `${step.kind} on ${step.device}` + (step.workers.length > 1 ? `, ${step.workers.length} workers` : ""),
    `${time(step.end_ns - step.start_ns)}${step.worst_case ? " at worst" : ""}, from ${time(step.start_ns)}`,
    step.max_rounds !== undefined && `up to ${step.max_rounds} rounds`,
    step.level !== undefined && `slowed to ${Math.round(step.level * 100)}%`,
    step.priority !== 0 && `priority ${step.priority}`,
    step.deadline_ns !== undefined && `due by ${time(step.deadline_ns)}`,
    critical.has(step.id) && "on the critical path",
  ];
  const headings = { when: ["Then", "Else"], call: ["Fallback"], repeat: ["Test", "Each round"] }[step.action];
  return [
    element("h2", step.title),
    ...facts.filter(Boolean).map((fact) => element("p", fact)),
    ...(step.source ? excerpt(step.source) : []),
    ...section("Why", step.reasons, String),
    ...section("Definitions", step.names.length ? [step.names.join(", ")] : [], String),
    ...section("Inside", step.parent ? [step.parent] : [], stepLink),
    ...(step.bodies ?? []).flatMap((body, at, all) => section(headings.at(at - all.length), body, stepLink)),
    ...section("After", step.after, byId),
    ...section("Before", step.before, byId),
    ...section("Reads", step.reads, buffer),
    ...section("Writes", step.writes, buffer),
  ];
}

function select(step) {
  view.selected = step;
  const path = () => section("Critical path", schedule.critical_path, (id) => stepLink(steps.get(id)));
  const found = () => section("Found", [...steps.values()].filter(matches), stepLink);
  const overview = () => [element("h2", "No step selected"), ...(view.query ? found() : path())];
  $("details").replaceChildren(...(step ? describe(step) : overview()));
  history.replaceState(null, "", step ? `#${step.id}` : "#");
  const shown = outermost(step);
  const hidden = shown && (shown.end_ns < view.from || shown.start_ns > view.from + view.length);
  look(hidden ? shown.start_ns - view.length / 3 : view.from, view.length);
}

// Events.

let drag = null;
canvas.onpointerdown = (event) => {
  drag = { x: event.offsetX, from: view.from, moved: false };
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (drag) {
    drag.moved ||= Math.abs(event.offsetX - drag.x) > 3;
    look(drag.from - ((event.offsetX - drag.x) / plotWidth()) * view.length, view.length);
    return;
  }
  const step = stepAt(event);
  canvas.style.cursor = step ? "pointer" : "grab";
  canvas.title = step ? `${step.title}: ${time(step.end_ns - step.start_ns)}` : "";
};
canvas.onpointerup = (event) => {
  if (drag && !drag.moved) select(stepAt(event));
  drag = null;
};
canvas.onpointercancel = () => (drag = null);
canvas.onwheel = (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(event.deltaY > 0 ? 1.25 : 0.8, timeAt(event.offsetX));
};
canvas.onkeydown = (event) => {
  const move = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  if (move) select(schedule.steps[schedule.steps.indexOf(outermost(view.selected)) + move] ?? null);
  if (event.key === "Escape") select(null);
};
$("closer").onclick = () => zoom(0.5);
$("further").onclick = () => zoom(2);
$("fit").onclick = () => look(0, span);
$("find").oninput = () => {
  view.query = $("find").value.trim().toLowerCase();
  $("found").textContent = view.query && `${[...steps.values()].filter(matches).length} found`;
  select(null);
};
onresize = draw;
matchMedia("(prefers-color-scheme: dark)").onchange = draw;

document.title = $("heading").textContent = `${schedule.pipeline} on ${schedule.target}`;
const totals = {
  "Predicted time": time(schedule.makespan_ns),
  ...(schedule.joules !== undefined && { "Modelled energy": `${schedule.joules.toPrecision(3)} J` }),
  "Lower bound": time(schedule.lower_bound_ns),
  Steps: String(steps.size),
  Arenas: size(memories.reduce((sum, memory) => sum + memory.arena, 0)),
};
for (const [name, value] of Object.entries(totals)) {
  $("totals").append(element("div", element("dt", name), element("dd", value)));
}
select(steps.get(parseInt(location.hash.slice(1))) ?? null);
