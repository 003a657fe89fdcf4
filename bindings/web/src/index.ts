import { env } from "./engine.js";
import { InferenceSession } from "./session.js";
import { Tensor } from "./tensor.js";

export { engineInfo, type Env } from "./engine.js";
export type { FileSource } from "./files.js";
export type { ImageOptions } from "./image.js";
export type { NodePlacement, StepProfile } from "./protocol.js";
export type { TypedTensor } from "./tensor.js";
export type { Value } from "./values.js";
export * from "./vision.js";
export { env, InferenceSession, Tensor };
export default { env, InferenceSession, Tensor };
