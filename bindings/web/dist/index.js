import { env } from "./engine.js";
import { InferenceSession } from "./session.js";
import { Tensor } from "./tensor.js";
export { engineInfo } from "./engine.js";
export * from "./vision.js";
export { env, InferenceSession, Tensor };
export default { env, InferenceSession, Tensor };
