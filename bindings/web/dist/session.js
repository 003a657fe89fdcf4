import { Engine } from "./engine.js";
import { readFile } from "./files.js";
import { decode, encode, isTensor, typeWithCode } from "./values.js";
function describe({ name, code, shape }) {
    const type = typeWithCode(code);
    return type ? { name, isTensor: true, type, shape } : { name, isTensor: false };
}
/** Copies a result into the tensor that the program gave for it. */
function fill(name, given, result) {
    if (!isTensor(result) || result.type !== given.type || `${result.dims}` !== `${given.dims}`) {
        const actual = isTensor(result) ? `${result.type}[${result.dims}]` : "no tensor";
        throw new Error(`output "${name}" is ${actual}, but the tensor given for it is ${given.type}[${given.dims}]`);
    }
    if (Array.isArray(given.data))
        Object.assign(given.data, result.data);
    else
        given.data.set(result.data);
    return given;
}
/** Frees what a program dropped without release(). */
export const forgotten = new FinalizationRegistry(([engine, id]) => void engine.release(id));
/** A loaded model. It runs in a worker, which takes the calls of all sessions in turn. */
export class InferenceSession {
    static async create(model, ...rest) {
        const [offset, length] = rest.filter((item) => typeof item === "number");
        const options = rest.find((item) => typeof item === "object") ?? {};
        const source = offset === undefined ? model : new Uint8Array(model, offset, length);
        const threads = options.intraOpNumThreads ?? 0;
        if (!Number.isInteger(threads) || threads < 0)
            throw new RangeError(`intraOpNumThreads cannot be ${threads}`);
        if (![undefined, "default", "fast"].includes(options.precision)) {
            throw new TypeError(`precision is "${options.precision}", but must be "default" or "fast"`);
        }
        const transfer = [];
        const readExternal = async (file) => {
            const { path, data } = typeof file === "string" ? { path: file, data: file } : file;
            return { path, data: await readFile(data, transfer) };
        };
        const [engine, bytes, files] = await Promise.all([
            Engine.get(),
            readFile(source, transfer, options.onProgress),
            Promise.all((options.externalData ?? []).map(readExternal)),
        ]);
        const request = {
            id: engine.newId(),
            model: bytes,
            files,
            threads: Math.min(threads || engine.threads, engine.threads),
            optimize: options.graphOptimizationLevel !== "disabled",
            fast: options.precision === "fast",
            fixedSizes: Object.entries(options.freeDimensionOverrides ?? {}),
        };
        const session = new InferenceSession(engine, request.id, await engine.call("load", request, transfer));
        if (options.enableProfiling)
            session.startProfiling();
        return session;
    }
    inputNames;
    outputNames;
    inputMetadata;
    outputMetadata;
    /** The model's own keys and values. */
    metadata;
    /** @internal A function, so that a UI framework that wraps the session in a proxy leaves the engine alone. */
    place;
    steps;
    constructor(engine, id, { inputs, outputs, metadata }) {
        this.inputNames = inputs.map(({ name }) => name);
        this.outputNames = outputs.map(({ name }) => name);
        this.inputMetadata = inputs.map(describe);
        this.outputMetadata = outputs.map(describe);
        this.metadata = Object.fromEntries(metadata);
        this.place = () => ({ engine, id });
        forgotten.register(this, [engine, id]);
    }
    async run(feeds, second = {}, third) {
        if (typeof feeds !== "object" || !feeds || Array.isArray(feeds) || isTensor(feeds)) {
            throw new TypeError(`feeds must be an object with a tensor for each of: ${this.inputNames.join(", ")}`);
        }
        // An object holds fetches if its values are tensors or null, and else options.
        const fetches = new Map(Array.isArray(second)
            ? second.map((name) => [String(name), null])
            : Object.entries(second).filter(([, value]) => value === null || isTensor(value)));
        if (Array.isArray(second) && fetches.size === 0)
            throw new TypeError("fetches must name at least one output");
        const options = fetches.size > 0 ? third : second;
        if (options?.terminate)
            throw new Error("the run was terminated");
        const names = fetches.size > 0 ? [...fetches.keys()] : Array.from(this.outputNames);
        const transfer = [];
        const encoded = Object.entries(feeds)
            .filter(([, value]) => value !== undefined)
            .map(([name, value]) => [name, encode(name, value, transfer)]);
        const { engine, id } = this.place();
        const request = { id, feeds: encoded, names, profile: this.steps !== undefined };
        const { outputs, steps } = await engine.call("infer", request, transfer);
        for (const step of steps)
            this.steps?.push(step);
        return Object.fromEntries(names.map((name, i) => {
            const [given, result] = [fetches.get(name), decode(name, outputs[i])];
            return [name, given ? fill(name, given, result) : result];
        }));
    }
    startProfiling() {
        this.steps ??= [];
    }
    /** Returns the steps of the runs that ended since profiling started. */
    endProfiling() {
        const steps = this.steps ?? [];
        this.steps = undefined;
        return steps;
    }
    release() {
        const { engine, id } = this.place();
        return engine.release(id);
    }
}
