/* global layOut */
// Whatever comes from the model reaches the page through textContent alone.

const BOX_HEIGHT = 36;
const MOST_LETTERS = 32;
const MOST_LISTED = 200;

const byId = (id) => document.getElementById(id);
const [canvas, scene, panel, search, chooser] = ["canvas", "scene", "panel", "search", "graphs"].map(byId);
const { title, graphs, steps } = JSON.parse(byId("model").textContent);
const camera = { x: 0, y: 0, zoom: 1 };
let shown = null;

function element(parent, tag, text = "") {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

function shape(parent, tag, attributes) {
  const made = parent.appendChild(document.createElementNS(canvas.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// The profile

const totalTime = steps.reduce((sum, step) => sum + step.microseconds, 0);
const longestTime = steps.reduce((most, step) => Math.max(most, step.microseconds), 1e-9);
const stepsByNode = new Map();
for (const step of steps) {
  step.nodes = [...new Set(step.nodes)];
  for (const name of step.nodes) stepsByNode.set(name, [...(stepsByNode.get(name) ?? []), step]);
}
const timeOf = (some) => some.reduce((sum, step) => sum + step.microseconds, 0);
const describeTime = (time) => `${time.toFixed(time < 100 ? 1 : 0)} µs, ${((100 * time) / totalTime).toFixed(1)}%`;

// Boxes: the inputs, the nodes and the outputs of a graph

function makeBoxes(graph) {
  const { values } = graph;
  const port = (op, index, inputs, outputs) => ({ op, name: values[index].name, inputs, outputs, attributes: [], isPort: true });
  const isFed = (index) => values[index].constant === undefined;
  graph.boxes = [
    ...graph.inputs.filter(isFed).map((index) => port("input", index, [], [index])),
    ...graph.nodes,
    ...graph.outputs.map((index) => port("output", index, [index], [])),
  ];
  const shorten = (text) => (text.length > MOST_LETTERS ? text.slice(0, MOST_LETTERS - 1) + "…" : text);
  for (const box of graph.boxes) {
    const [inputs, outputs] = [box.inputs, box.outputs].map((list) => list.map((index) => values[index]).filter(Boolean));
    const sources = [...new Set(inputs.map((value) => value.maker).filter(Boolean))];
    Object.assign(box, { graph, sources, readers: [], steps: (!box.isPort && stepsByNode.get(box.name)) || [] });
    for (const source of sources) source.readers.push(box);
    for (const value of outputs) value.maker = box;
    for (const step of box.steps) (step.boxes ??= []).push(box);
    box.isWeighted = inputs.some((value) => value.constant?.endsWith("..."));
    box.isFused = box.steps.length > 0 && box.steps.every((step) => step.boxes[0] !== box);
    const type = (outputs[0] ?? inputs[0])?.type ?? "";
    const note = box.isFused ? "fused" : box.steps.length ? describeTime(timeOf(box.steps)) : type.replace(/^float32(?=\[)/, "");
    box.lines = [box.isPort ? box.name : box.op, note].map(shorten);
    box.width = Math.max(7.3 * box.lines[0].length, 6.1 * box.lines[1].length) + 18;
    box.words = [box.op, box.name, ...[...inputs, ...outputs].map((value) => value.name)].join("\n").toLowerCase();
  }
}

function wireFrom(box) {
  const join = (upper, lower) => {
    const [top, bottom] = [upper.y + BOX_HEIGHT / 2, lower.y - BOX_HEIGHT / 2];
    const middle = (top + bottom) / 2;
    const end = lower.x + Math.max(-lower.width / 3, Math.min(lower.width / 3, (upper.x - lower.x) / 4));
    return `M${upper.x | 0} ${top}C${upper.x | 0} ${middle} ${end | 0} ${middle} ${end | 0} ${bottom}${lower.width ? "" : `v${BOX_HEIGHT}`}`;
  };
  return box.lane.flatMap((upper) => upper.below.map((lower) => join(upper, lower))).join("");
}

function draw(graph) {
  layOut(graph.boxes);
  graph.drawing = shape(scene, "g", {});
  for (const box of graph.boxes) box.wire = shape(graph.drawing, "path", { class: "wire", d: wireFrom(box) });
  for (const box of graph.boxes) {
    const kind = box.isPort ? "port" : box.isFused ? "fused" : box.isWeighted && steps.length === 0 ? "weighted" : "";
    box.group = shape(graph.drawing, "g", { class: `node ${kind}`, transform: `translate(${box.x | 0} ${box.y})` });
    shape(box.group, "rect", { x: -box.width / 2, y: -BOX_HEIGHT / 2, width: box.width, height: BOX_HEIGHT, rx: box.isPort ? 18 : 5 });
    box.lines.forEach((line, row) => (shape(box.group, "text", { y: 13 * row - 2 }).textContent = line));
    const heat = Math.sqrt(Math.min(timeOf(box.steps) / longestTime, 1));
    if (box.steps.length > 0) box.group.style.setProperty("--heat", `hsl(${55 - 50 * heat} 100% ${94 - 26 * heat}%)`);
    box.group.addEventListener("click", () => select(box));
  }
}

// The camera

function look(x, y, zoom) {
  Object.assign(camera, { x, y, zoom });
  const { width, height } = canvas.getBoundingClientRect();
  scene.setAttribute("transform", `translate(${width / 2 - x * zoom} ${height / 2 - y * zoom}) scale(${zoom})`);
  scene.classList.toggle("far", zoom < 0.3);
}

const pan = (right, down) => look(camera.x + right / camera.zoom, camera.y + down / camera.zoom, camera.zoom);

/** Keeps in place the point that lies so far from the canvas's centre. */
function zoomBy(factor, right = 0, down = 0) {
  const zoom = Math.max(0.002, Math.min(4, camera.zoom * factor));
  const shift = 1 / camera.zoom - 1 / zoom;
  look(camera.x + right * shift, camera.y + down * shift, zoom);
}

function fit() {
  const { x, y, width, height } = shown.drawing.getBBox();
  look(x + width / 2, y + height / 2, Math.min(1.2, canvas.clientWidth / (width + 60), canvas.clientHeight / (height + 60)));
}

function show(graph) {
  if (graph === shown) return;
  if (!graph.drawing) draw(graph);
  scene.replaceChildren(graph.drawing);
  shown = graph;
  chooser.selectedIndex = graphs.indexOf(graph);
  fit();
  if (camera.zoom >= 0.5) return;
  const top = graph.boxes.reduce((highest, box) => (box.y < highest.y ? box : highest));
  look(top.x, top.y + canvas.clientHeight / 2 - 50, 1);
}

// The panel

function section(heading, entries) {
  if (entries.length > 0) element(panel, "h3", heading);
  for (const [text, note, action] of entries.slice(0, MOST_LISTED)) {
    const entry = element(panel, action ? "button" : "div", text);
    entry.className = "entry";
    if (note) element(entry, "small", note);
    if (action) entry.addEventListener("click", action);
  }
}

function startPanel(heading, note) {
  for (const marked of scene.querySelectorAll(".selected, .lit")) marked.classList.remove("selected", "lit");
  panel.replaceChildren();
  panel.scrollTop = 0;
  element(panel, "h2", heading);
  element(panel, "p", note);
}

const entryFor = (box) => [box.name, box.op, () => goTo(box)];

function select(box) {
  startPanel(box.op, box.name);
  box.group.classList.add("selected");
  const partners = [...new Set(box.steps.flatMap((step) => step.boxes))].filter((other) => other !== box);
  for (const lit of [box.wire, ...box.sources.map((source) => source.wire), ...partners.map((other) => other.group)]) lit?.classList.add("lit");
  const valueEntry = (index) => {
    const { name = "(left out)", type, constant, maker } = box.graph.values[index] ?? {};
    return [name, constant ? `${type} = ${constant}` : type, maker && maker !== box && (() => goTo(maker))];
  };
  const attributeEntry = ({ name, value }) => (typeof value === "number" ? [name, "open this graph", () => overview(graphs[value])] : [name, value]);
  section("Runs as", box.steps.map((step) => [step.kernel, describeTime(step.microseconds)]));
  section("Fused with", partners.map(entryFor));
  section("Attributes", box.attributes.map(attributeEntry));
  section("Inputs", box.inputs.map(valueEntry));
  section("Outputs", box.outputs.map(valueEntry));
  section("Read by", box.readers.map(entryFor));
}

function goTo(box) {
  show(box.graph);
  look(box.x, box.y, Math.max(camera.zoom, 1));
  select(box);
}

function overview(graph) {
  show(graph);
  startPanel(`${graph.nodes.length} nodes`, "Drag or scroll to move. Pinch, or scroll with Ctrl, to zoom. Click a node for its details.");
  if (steps.length > 0) element(panel, "p", `A run takes ${(totalTime / 1000).toFixed(2)} ms. Redder is slower; a dashed node is fused with an earlier one, and a white one costs nothing.`);
  const slowest = steps.filter((step) => step.boxes).sort((a, b) => b.microseconds - a.microseconds).slice(0, 10);
  section("Slowest steps", slowest.map((step) => [step.boxes[0].name, `${describeTime(step.microseconds)}: ${step.kernel}`, () => goTo(step.boxes[0])]));
  section("Inputs and outputs", graph.boxes.filter((box) => box.isPort).map(entryFor));
}

let found = [];
let nextFound = 0;

function runSearch() {
  const wanted = search.value.trim().toLowerCase();
  for (const box of found) box.group?.classList.remove("found");
  const closeness = (box) => [box.op, box.name].map((text) => text.toLowerCase()).reduce((sum, text) => sum + text.includes(wanted) + (text === wanted), 0);
  found = wanted ? graphs.flatMap((graph) => graph.boxes.filter((box) => box.words.includes(wanted))) : [];
  found.sort((a, b) => closeness(b) - closeness(a));
  nextFound = 0;
  if (!wanted) return overview(shown);
  for (const box of found) box.group?.classList.add("found");
  startPanel(`${found.length} found`, found.length > 0 ? "Enter goes to each in turn." : "");
  section("Nodes", found.map(entryFor));
}

// Events

const pointers = new Map();
const spread = () => {
  const [a, b] = pointers.values();
  return Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) || 1;
};
canvas.addEventListener("pointerdown", (event) => pointers.set(event.pointerId, event));
for (const ending of ["pointerup", "pointercancel"]) window.addEventListener(ending, (event) => pointers.delete(event.pointerId));
window.addEventListener("pointermove", (event) => {
  const last = pointers.get(event.pointerId);
  if (!last) return;
  // A drag that starts on a node is no click on it.
  if (Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) > 2) canvas.setPointerCapture(event.pointerId);
  const before = pointers.size === 2 && spread();
  pointers.set(event.pointerId, event);
  if (before) zoomBy(spread() / before);
  else pan(last.clientX - event.clientX, last.clientY - event.clientY);
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  if (!event.ctrlKey && !event.metaKey) return pan(event.deltaX * unit, event.deltaY * unit);
  const { left, top, width, height } = canvas.getBoundingClientRect();
  zoomBy(1.01 ** -Math.max(-30, Math.min(30, event.deltaY * unit)), event.clientX - left - width / 2, event.clientY - top - height / 2);
}, { passive: false });
canvas.addEventListener("keydown", ({ key }) => {
  const move = { ArrowLeft: [-80, 0], ArrowRight: [80, 0], ArrowUp: [0, -80], ArrowDown: [0, 80] }[key];
  if (move) pan(...move);
});
window.addEventListener("resize", () => pan(0, 0));
byId("zoom-in").addEventListener("click", () => zoomBy(1.5));
byId("zoom-out").addEventListener("click", () => zoomBy(1 / 1.5));
byId("fit").addEventListener("click", fit);
chooser.addEventListener("change", () => overview(graphs[chooser.selectedIndex]));
search.addEventListener("input", runSearch);
search.addEventListener("keydown", ({ key }) => {
  if (key === "Enter" && found.length > 0) goTo(found[nextFound++ % found.length]);
});

document.title = byId("title").textContent = title;
for (const graph of graphs) {
  makeBoxes(graph);
  element(chooser, "option", graph.title);
}
chooser.hidden = graphs.length === 1;
overview(graphs[0]);
