import { readImage, writeImage } from "./image.js";
const Halves = globalThis.Float16Array ?? Uint16Array;
/** ONNX's number for each type, and the array that holds it. An array's own type is the first that uses it. */
export const TYPES = {
    float32: [1, Float32Array],
    uint8: [2, Uint8Array],
    int8: [3, Int8Array],
    uint16: [4, Uint16Array],
    int16: [5, Int16Array],
    int32: [6, Int32Array],
    int64: [7, BigInt64Array],
    string: [8, Array],
    bool: [9, Uint8Array],
    float16: [10, Halves],
    float64: [11, Float64Array],
    uint32: [12, Uint32Array],
    uint64: [13, BigUint64Array],
    uint4: [21, Uint8Array],
    int4: [22, Int8Array],
};
export const TYPE_NAMES = Object.keys(TYPES);
/** These hold two elements in each byte, the first in the low half. */
export const isPacked = (type) => type === "uint4" || type === "int4";
function typeOf(data) {
    if (data instanceof Uint8ClampedArray)
        return "uint8";
    if (Array.isArray(data)) {
        if (typeof data[0] === "string")
            return "string";
        if (typeof data[0] === "boolean")
            return "bool";
    }
    else {
        const type = TYPE_NAMES.find((name) => data instanceof TYPES[name][1]);
        if (type)
            return type;
    }
    throw new TypeError('cannot tell the type from this data: name it, as in new Tensor("float32", data, dims)');
}
function dataOf(type, data) {
    if (!Object.hasOwn(TYPES, type))
        throw new TypeError(`"${type}" is not one of ${TYPE_NAMES.join(", ")}`);
    const Holder = TYPES[type][1];
    if (data instanceof TYPES[type][1])
        return data;
    if (type === "uint8" && data instanceof Uint8ClampedArray)
        return new Uint8Array(data);
    if (type === "float16" && data instanceof Uint16Array)
        return new Holder(data.buffer, data.byteOffset, data.length);
    if (Array.isArray(data) && !isPacked(type) && !(type === "float16" && Holder === Uint16Array)) {
        return Holder.from(type.endsWith("int64") ? data.map(BigInt) : data);
    }
    throw new TypeError(`the data of a ${type} tensor must be a ${Holder.name}`);
}
export class Tensor {
    type;
    dims;
    /** The number of elements. */
    size;
    // Not a #field, which would be out of reach of the proxies that UI frameworks wrap state in.
    held;
    constructor(first, second, third) {
        const isNamed = typeof first === "string";
        this.type = isNamed ? first : typeOf(first);
        const data = dataOf(this.type, isNamed ? second : first);
        const dims = (isNamed ? third : second) ?? [data.length];
        if (!Array.isArray(dims) || !dims.every((size) => Number.isSafeInteger(size) && size >= 0)) {
            throw new TypeError(`dims must be an array of whole numbers that are not negative, not [${dims}]`);
        }
        this.dims = dims;
        this.size = dims.reduce((product, size) => product * size, 1);
        const length = isPacked(this.type) ? Math.ceil(this.size / 2) : this.size;
        if (data.length !== length)
            throw new Error(`${this.type}[${dims}] takes ${length} values, not ${data.length}`);
        this.held = data;
    }
    /** Gives float32 levels as (level + bias) / mean, which by default is from 0 to 1. */
    static async fromImage(image, options = {}) {
        return new Tensor("float32", ...(await readImage(image, options)));
    }
    static fromPinnedBuffer(type, data, dims) {
        return new Tensor(type, data, dims);
    }
    get data() {
        if (!this.held)
            throw new Error("the tensor is disposed");
        return this.held;
    }
    get location() {
        return this.held ? "cpu" : "none";
    }
    async getData(_releaseData) {
        return this.data;
    }
    dispose() {
        this.held = undefined;
    }
    reshape(dims) {
        return new Tensor(this.type, this.data, dims);
    }
    /** Gives levels as (value - bias) * mean. */
    toImageData(options = {}) {
        return writeImage(this.data, this.dims, options);
    }
    toDataURL(options = {}) {
        const image = this.toImageData(options);
        const canvas = Object.assign(document.createElement("canvas"), {
            width: image.width,
            height: image.height,
        });
        canvas.getContext("2d").putImageData(image, 0, 0);
        return canvas.toDataURL();
    }
}
