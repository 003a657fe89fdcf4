import type { WireTensor, WireValue } from "./protocol.js";
import { Tensor } from "./tensor.js";
/** A tensor, a sequence, a map, or an optional that is absent. */
export type Value = Tensor | readonly Value[] | ReadonlyMap<string | bigint, string | number | bigint> | null;
/** Undefined for the types that JavaScript has no array for. */
export declare const typeWithCode: (code: number) => keyof Tensor.DataTypeMap | undefined;
/** Goes by the fields, so that onnxruntime-web's tensors and those of the libraries built on it also serve. */
export declare function isTensor(value: unknown): value is Tensor;
export declare function encode(name: string, value: unknown, transfer: Transferable[]): WireValue;
export declare function decodeTensor(name: string, { code, dims, data }: WireTensor): Tensor;
export declare function decode(name: string, wire: WireValue): Value;
