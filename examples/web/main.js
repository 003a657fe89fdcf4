import { engineInfo } from "tercel";
import { loadDigits, loadFiles } from "./models.js";
import { drawResults, nameOf, percent } from "./overlay.js";

const $ = (id) => document.getElementById(id);
const view = $("view");
const MOST_LISTED = 8;
const SAMPLE_DIGIT = "M170 130 C230 70 340 110 300 185 C285 212 255 226 225 232 C350 225 360 400 165 365";

const pad = Object.assign(document.createElement("canvas"), { width: 480, height: 480 });
const pen = Object.assign(pad.getContext("2d"), {
  lineWidth: 24,
  lineCap: "round",
  lineJoin: "round",
  fillStyle: "white",
});
const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });

let model = null;
// The choices that gave `model`.
let chosen = { id: "digits", load: loadDigits, provider: "wasm" };
let source = pad;
let showsSample = true;
let isStale = false;
let isRunning = false;
// Each counts the user's choices, so that a slow one cannot undo a later one.
let modelChoice = 0;
let sourceChoice = 0;

function showError(error) {
  $("error").hidden = !error;
  $("error").textContent = error?.message ?? "";
}

function choose(id) {
  for (const choice of $(id).parentElement.children) choice.classList.toggle("chosen", choice.id === id);
}

function listResults(results) {
  const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  const items = results.slice(0, MOST_LISTED).map((result) => {
    const item = element("li", "");
    item.style.setProperty("--score", percent(result.score));
    item.append(element("span", nameOf(result)), element("span", percent(result.score)));
    return item;
  });
  $("results").replaceChildren(...(items.length > 0 ? items : ["Nothing found"]));
}

/** Runs the model until the view is up to date, which with the camera is never. */
async function refresh() {
  isStale = true;
  if (isRunning) return;
  isRunning = true;
  const frameTimes = [];
  try {
    while (isStale || source === video) {
      isStale = false;
      const [used, from] = [model, source];
      const picture = await createImageBitmap(from);
      const start = performance.now();
      // A model that is replaced meanwhile is released, and may fail for that.
      const results =
        (await used?.find(picture).catch((error) => (used === model ? Promise.reject(error) : []))) ?? [];
      const milliseconds = performance.now() - start;
      drawResults(view, picture, results);
      picture.close();
      if (used) listResults(results);
      frameTimes.push(start);
      frameTimes.splice(0, frameTimes.length - 30);
      const rate =
        from === video && frameTimes.length > 1 && (1000 * (frameTimes.length - 1)) / (start - frameTimes[0]);
      if (used)
        $("speed").textContent =
          `${milliseconds.toFixed(1)} ms a picture${rate ? `, ${rate.toFixed(1)} frames a second` : ""}`;
      if (source === video) await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    showError(error);
  } finally {
    isRunning = false;
  }
}

function describePlacement(placement) {
  const onGpu = placement.filter(({ piece }) => piece >= 0);
  const left = placement.find(({ piece, reason }) => piece < 0 && reason);
  const share = onGpu.length
    ? `${onGpu.length} of ${placement.length} nodes run on ${onGpu[0].device}.`
    : "Every node runs on the CPU.";
  return left ? `${share} WebGPU left ${left.opType}: ${left.reason.replace(/^\w+: /, "")}.` : share;
}

/** Loads the model again, with some of the choices changed. */
async function setModel(changes) {
  const wanted = { ...chosen, ...changes };
  const choice = ++modelChoice;
  const progress = $("progress");
  const onProgress = (loaded, total) =>
    total > loaded ? (progress.value = loaded / total) : progress.removeAttribute("value");
  progress.hidden = false;
  $("model-name").textContent = "Loading…";
  showError(null);
  try {
    const loaded = await wanted.load({ onProgress, executionProviders: [wanted.provider] });
    if (choice !== modelChoice) return loaded.release();
    model?.release();
    [model, chosen] = [loaded, wanted];
    choose(wanted.id);
    choose(wanted.provider);
    $("placement").textContent = describePlacement(model.placement);
    refresh();
    const { threads, simd } = await engineInfo();
    $("engine").textContent = `WebAssembly with ${simd} SIMD, on ${threads} thread${threads > 1 ? "s" : ""}`;
  } catch (error) {
    if (choice === modelChoice) showError(error);
  }
  if (choice !== modelChoice) return;
  progress.hidden = true;
  $("model-name").textContent = model?.description ?? "";
}

async function setSource(id, open) {
  const choice = ++sourceChoice;
  const stop = (stream) => stream?.getTracks?.().forEach((track) => track.stop());
  showError(null);
  try {
    const opened = await open();
    if (choice !== sourceChoice) return stop(opened);
    const isCamera = opened instanceof MediaStream;
    if (!isCamera) source = opened;
    stop(video.srcObject);
    video.srcObject = isCamera ? opened : null;
    if (isCamera) await video.play();
    if (isCamera) source = video;
    choose(id);
    view.classList.toggle("drawable", source === pad);
    $("hint").textContent = source === pad ? "Draw a digit here. Press Draw to start again." : "";
    refresh();
  } catch (error) {
    if (choice === sourceChoice) showError(error);
  }
}

function clearPad() {
  pen.fillRect(0, 0, pad.width, pad.height);
  showsSample = false;
  return pad;
}

function drawStroke(event) {
  if (source !== pad || event.buttons !== 1) return;
  if (event.type === "pointerdown") {
    if (showsSample) clearPad();
    view.setPointerCapture(event.pointerId);
    pen.beginPath();
  }
  const scale = pad.width / view.clientWidth;
  pen.lineTo(event.offsetX * scale, event.offsetY * scale);
  pen.stroke();
  refresh();
}

function openCamera() {
  if (!navigator.mediaDevices)
    throw new Error("Browsers lend the camera only to pages on https or localhost.");
  return navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
}

/** Clears the choice, so that the same file can be opened again. */
function onFiles(id, use) {
  $(id).onchange = ({ target }) => {
    const files = [...target.files];
    target.value = "";
    if (files.length > 0) use(files);
  };
}

view.onpointerdown = view.onpointermove = drawStroke;
$("digits").onclick = () => setModel({ id: "digits", load: loadDigits });
for (const provider of ["wasm", "webgpu"]) $(provider).onclick = () => setModel({ provider });
$("draw").onclick = () => setSource("draw", clearPad);
$("camera").onclick = () => setSource("camera", openCamera);
onFiles("model-file", (files) =>
  setModel({ id: "model-choice", load: (options) => loadFiles(files, options) }),
);
onFiles("picture-file", ([file]) => setSource("picture-choice", () => createImageBitmap(file)));

pen.fillRect(0, 0, pad.width, pad.height);
pen.stroke(new Path2D(SAMPLE_DIGIT));
setSource("draw", () => pad);
setModel({});
