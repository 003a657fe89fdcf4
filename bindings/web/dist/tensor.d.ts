import { type ImageOptions, type ImageSource } from "./image.js";
/** ONNX's number for each type, and the array that holds it. An array's own type is the first that uses it. */
export declare const TYPES: {
    readonly float32: readonly [1, Float32ArrayConstructor];
    readonly uint8: readonly [2, Uint8ArrayConstructor];
    readonly int8: readonly [3, Int8ArrayConstructor];
    readonly uint16: readonly [4, Uint16ArrayConstructor];
    readonly int16: readonly [5, Int16ArrayConstructor];
    readonly int32: readonly [6, Int32ArrayConstructor];
    readonly int64: readonly [7, BigInt64ArrayConstructor];
    readonly string: readonly [8, ArrayConstructor];
    readonly bool: readonly [9, Uint8ArrayConstructor];
    readonly float16: readonly [10, Uint16ArrayConstructor];
    readonly float64: readonly [11, Float64ArrayConstructor];
    readonly uint32: readonly [12, Uint32ArrayConstructor];
    readonly uint64: readonly [13, BigUint64ArrayConstructor];
    readonly uint4: readonly [21, Uint8ArrayConstructor];
    readonly int4: readonly [22, Int8ArrayConstructor];
};
export declare const TYPE_NAMES: Tensor.Type[];
/** These hold two elements in each byte, the first in the low half. */
export declare const isPacked: (type: Tensor.Type) => boolean;
type Given = Tensor.DataType | Uint8ClampedArray | readonly (number | bigint | boolean | string)[];
export declare class Tensor<T extends Tensor.Type = Tensor.Type> {
    readonly type: T;
    readonly dims: readonly number[];
    /** The number of elements. */
    readonly size: number;
    private held;
    /** A typed array is shared, not copied. With no `dims` the tensor is a vector. */
    constructor(type: T, data: Given, dims?: readonly number[]);
    constructor(data: Given, dims?: readonly number[]);
    /** Gives float32 levels as (level + bias) / mean, which by default is from 0 to 1. */
    static fromImage(image: ImageSource, options?: ImageOptions): Promise<Tensor<"float32">>;
    static fromPinnedBuffer<T extends Tensor.Type>(type: T, data: Tensor.DataTypeMap[T], dims?: readonly number[]): Tensor<T>;
    get data(): Tensor.DataTypeMap[T];
    get location(): "cpu" | "none";
    getData(_releaseData?: boolean): Promise<Tensor.DataTypeMap[T]>;
    dispose(): void;
    reshape(dims: readonly number[]): Tensor<T>;
    /** Gives levels as (value - bias) * mean. */
    toImageData(options?: ImageOptions): ImageData;
    toDataURL(options?: ImageOptions): string;
}
export type TypedTensor<T extends Tensor.Type> = Tensor<T>;
export declare namespace Tensor {
    /** float16 is held in a Float16Array where there is one, and else as bits. */
    interface DataTypeMap {
        float32: Float32Array;
        uint8: Uint8Array;
        int8: Int8Array;
        uint16: Uint16Array;
        int16: Int16Array;
        int32: Int32Array;
        int64: BigInt64Array;
        string: string[];
        bool: Uint8Array;
        float16: Uint16Array;
        float64: Float64Array;
        uint32: Uint32Array;
        uint64: BigUint64Array;
        uint4: Uint8Array;
        int4: Int8Array;
    }
    type Type = keyof DataTypeMap;
    type DataType = DataTypeMap[Type];
}
export {};
