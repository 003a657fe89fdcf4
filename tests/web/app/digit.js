import * as ort from "tercel";

/** Reads an upright stroke. */
export async function readDigit() {
  const session = await ort.InferenceSession.create(new URL("../digits/digits.onnx", import.meta.url));
  const stroke = Float32Array.from({ length: 64 }, (_, i) => ([3, 4].includes(i % 8) ? 16 : 0));
  const { label } = await session.run({ pixels: new ort.Tensor("float32", stroke, [1, 64]) });
  await session.release();
  return { digit: Number(label.data[0]), ...(await ort.engineInfo()) };
}
