// A program on onnxruntime-node; programs.py describes the arguments.
import { readFileSync, writeFileSync } from "node:fs";
import ort from "onnxruntime-node";

const [model, inputFile, folder, seconds] = process.argv.slice(2);
const session = await ort.InferenceSession.create(model);
const [{ name, shape }] = session.inputMetadata;
const data = new Float32Array(new Uint8Array(readFileSync(inputFile)).buffer);
const feeds = { [name]: new ort.Tensor(data, shape.map((size) => (size > 0 ? size : 1))) };

const times = [];
const end = performance.now() + seconds * 1000;
let outputs;
do {
  const start = performance.now();
  outputs = await session.run(feeds);
  times.push(performance.now() - start);
} while (performance.now() < end);
const warm = times.slice(times.length >> 1).sort((a, b) => a - b);
console.log("run", Math.round(warm[warm.length >> 1] * 1e6).toString());
writeFileSync(`${folder}/run`, outputs[session.outputNames[0]].data);
await session.release();
