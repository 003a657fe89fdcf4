import type { Calls, Request } from "./protocol.js";
export interface Env {
    /** Read when the first model loads. onnxruntime-web's other flags are accepted and have no effect. */
    readonly wasm: {
        /** 0 or absent means one for each core, 8 at most. A page that is not isolated gets one. */
        numThreads?: number;
        /** "fixed" rules out relaxed SIMD, whose last bits depend on the processor. */
        simd?: boolean | "fixed" | "relaxed";
        [flag: string]: unknown;
    };
    readonly versions: {
        readonly common: string;
        readonly web: string;
    };
    readonly webgl: Record<string, unknown>;
    readonly webgpu: Record<string, unknown>;
    [flag: string]: unknown;
}
/** The versions are those of the interface that this package follows. */
export declare const env: Env;
export declare class Engine {
    #private;
    /** One that has stopped is replaced. */
    static get(): Promise<Engine>;
    readonly threads: number;
    readonly simd: string;
    private constructor();
    /** A name for an object in the worker. */
    newId(): number;
    /** What `transfer` lists is moved to the worker. */
    call<Name extends keyof Calls>(name: Name, request: Request<Name>, transfer?: Transferable[]): Promise<ReturnType<Calls[Name]>>;
    release(id: number): Promise<void>;
}
/** Starts the engine if it has not started, and says how it runs. */
export declare function engineInfo(): Promise<{
    threads: number;
    simd: "fixed" | "relaxed";
}>;
/** A copy that can be moved to the worker, which leaves the program its own bytes. */
export declare function copyOf(view: ArrayBufferView, transfer: Transferable[]): Uint8Array;
