import { readDigit } from "./digit.js";

const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
const inWorker = new Promise((resolve) => (worker.onmessage = (event) => resolve(event.data)));
globalThis.answers = Promise.all([readDigit(), inWorker]);
