/** @internal Node's modules are asked for this way so that bundlers do not look for them. */
export const node = globalThis.process?.getBuiltinModule;
/** The versions are those of the interface that this package follows. */
export const env = { wasm: {}, versions: { common: "1.31.1", web: "1.31.1" }, webgl: {}, webgpu: {} };
const MOST_DEFAULT_THREADS = 8;
function threadCount() {
    if (!node && !globalThis.crossOriginIsolated)
        return 1;
    const cores = node ? node("node:os").availableParallelism() : navigator.hardwareConcurrency;
    const threads = env.wasm.numThreads || Math.min(cores || 1, MOST_DEFAULT_THREADS);
    if (!Number.isInteger(threads) || threads < 1 || threads > 256) {
        throw new RangeError(`env.wasm.numThreads is ${threads}, but must be a whole number from 0 to 256`);
    }
    return threads;
}
/** Validates a module whose one function applies a vector instruction to its argument. */
function hasInstruction(...opcode) {
    const body = [0, 0x20, 0, 0xfd, ...opcode, 0x0b];
    const header = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
    const signature = [1, 6, 1, 0x60, 1, 0x7b, 1, 0x7b, 3, 2, 1, 0];
    return WebAssembly.validate(new Uint8Array([...header, ...signature, 10, body.length + 2, 1, body.length, ...body]));
}
const NOT = [0x4d];
const RELAXED_TRUNCATE = [0x81, 0x02];
/** Each URL is spelled out, which is how bundlers know to copy the file. */
function files(relaxed) {
    return relaxed
        ? [new URL("./tercel-relaxed.mjs", import.meta.url), new URL("./tercel-relaxed.wasm", import.meta.url)]
        : [new URL("./tercel-simd.mjs", import.meta.url), new URL("./tercel-simd.wasm", import.meta.url)];
}
function startWorker(onReply) {
    // The query stops Vite from turning so small a file into a data: URL, which would have no origin.
    const url = new URL("./worker.js?no-inline", import.meta.url);
    const onError = ({ message }) => onReply({ error: message ?? `cannot load ${url}`, fatal: true });
    if (node) {
        const worker = new (node("node:worker_threads").Worker)(url, { execArgv: [] });
        worker.on("message", onReply).on("error", onError);
        return {
            send: (message, transfer) => worker.postMessage(message, transfer),
            hold: (busy) => (busy ? worker.ref() : worker.unref()),
            close: () => void worker.terminate(),
        };
    }
    // A worker cannot start from another origin, such as a CDN's, but it can import from one.
    const entry = url.origin === origin
        ? url
        : URL.createObjectURL(new Blob([`import ${JSON.stringify(url)}`], { type: "text/javascript" }));
    const worker = new Worker(entry, { type: "module", name: "tercel" });
    worker.onmessage = (event) => onReply(event.data);
    worker.onerror = onError;
    return {
        send: (message, transfer) => worker.postMessage(message, transfer),
        hold() { },
        close: () => worker.terminate(),
    };
}
export class Engine {
    static #current;
    /** One that has stopped is replaced. */
    static async get() {
        if (!Engine.#current || Engine.#current.#failure)
            Engine.#current = new Engine();
        const engine = Engine.#current;
        await engine.#ready;
        return engine;
    }
    threads = threadCount();
    simd = env.wasm.simd !== "fixed" && hasInstruction(...RELAXED_TRUNCATE) ? "relaxed" : "fixed";
    #link;
    #ready;
    #waiting = [];
    #failure;
    #lastId = 0;
    constructor() {
        if (!hasInstruction(...NOT))
            throw new Error("Tercel needs WebAssembly SIMD, which this browser lacks");
        const [script, wasm] = files(this.simd === "relaxed").map(String);
        this.#link = startWorker((reply) => this.#receive(reply));
        this.#ready = this.call("start", { script, wasm, threads: this.threads });
    }
    /** A name for an object in the worker. */
    newId() {
        return ++this.#lastId;
    }
    /** What `transfer` lists is moved to the worker. */
    call(name, request, transfer = []) {
        return new Promise((resolve, reject) => {
            if (this.#failure)
                throw this.#failure;
            this.#link.send([name, request], transfer);
            this.#waiting.push({ resolve, reject });
            this.#link.hold(true);
        });
    }
    async release(id) {
        if (!this.#failure)
            await this.call("release", { id });
    }
    #receive(reply) {
        if ("result" in reply) {
            this.#waiting.shift()?.resolve(reply.result);
        }
        else if (reply.fatal) {
            this.#failure = new Error(`the engine stopped, and its sessions must be created again: ${reply.error}`);
            this.#link.close();
            for (const { reject } of this.#waiting.splice(0))
                reject(this.#failure);
        }
        else {
            this.#waiting.shift()?.reject(new Error(reply.error));
        }
        this.#link.hold(this.#waiting.length > 0);
    }
}
/** Starts the engine if it has not started, and says how it runs. */
export async function engineInfo() {
    const { threads, simd } = await Engine.get();
    return { threads, simd };
}
/** A copy that can be moved to the worker, which leaves the program its own bytes. */
export function copyOf(view, transfer) {
    const copy = new Uint8Array(view.buffer, view.byteOffset, view.byteLength).slice();
    transfer.push(copy.buffer);
    return copy;
}
