// A program as it would be written for onnxruntime-web must pass the type check.
import * as ort from "tercel";

ort.env.wasm.wasmPaths = "/ort/";
const options: ort.InferenceSession.SessionOptions = {
  executionProviders: ["wasm"],
  enableCpuMemArena: true,
};
const session: ort.InferenceSession = await ort.InferenceSession.create("model.onnx", options);
const feeds: Record<string, ort.Tensor> = { ids: new ort.Tensor("int64", [1n, 2n], [1, 2]) };
const results = await session.run(feeds, ["logits"]);
export const logits = results.logits.data as Float32Array;
export const floats: Float32Array = new ort.Tensor("float32", logits).data;
export const boxes: ort.Detection[] = await (await ort.VisionModel.create(session)).detect(new Image());
