import { Engine } from "./engine.js";
import { type FileSource, type Progress } from "./files.js";
import type { StepProfile } from "./protocol.js";
import type { Tensor } from "./tensor.js";
import { type Value } from "./values.js";
/** Frees what a program dropped without release(). */
export declare const forgotten: FinalizationRegistry<[Engine, number]>;
/** A loaded model. It runs in a worker, which takes the calls of all sessions in turn. */
export declare class InferenceSession {
    static create(model: FileSource, options?: InferenceSession.SessionOptions): Promise<InferenceSession>;
    static create(buffer: ArrayBufferLike, byteOffset: number, byteLength?: number, options?: InferenceSession.SessionOptions): Promise<InferenceSession>;
    readonly inputNames: readonly string[];
    readonly outputNames: readonly string[];
    readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
    readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
    /** The model's own keys and values. */
    readonly metadata: Readonly<Record<string, string>>;
    private steps;
    private constructor();
    /** The inputs are copied before this returns. An output that is not a tensor is a Value. */
    run(feeds: InferenceSession.FeedsType, options?: InferenceSession.RunOptions): Promise<InferenceSession.ReturnType>;
    run(feeds: InferenceSession.FeedsType, fetches: InferenceSession.FetchesType, options?: InferenceSession.RunOptions): Promise<InferenceSession.ReturnType>;
    startProfiling(): void;
    /** Returns the steps of the runs that ended since profiling started. */
    endProfiling(): StepProfile[];
    release(): Promise<void>;
}
export declare namespace InferenceSession {
    type OnnxValueMapType = {
        readonly [name: string]: Tensor;
    };
    type FeedsType = {
        readonly [name: string]: Value;
    };
    type FetchesType = readonly string[] | {
        readonly [name: string]: Tensor | null;
    };
    type ReturnType = OnnxValueMapType;
    /** `path` is the location as the model spells it. */
    type ExternalDataFile = string | {
        path: string;
        data: FileSource;
    };
    type ValueMetadata = {
        readonly name: string;
        readonly isTensor: false;
    } | {
        readonly name: string;
        readonly isTensor: true;
        readonly type: Tensor.Type;
        readonly shape: readonly (number | string)[];
    };
    /** onnxruntime-web's other options, `executionProviders` among them, are accepted and have no effect. */
    interface SessionOptions {
        /** At most env.wasm.numThreads. */
        intraOpNumThreads?: number;
        /** "disabled" runs the plain reference kernels; all the others mean "all". */
        graphOptimizationLevel?: "disabled" | "basic" | "extended" | "layout" | "all";
        freeDimensionOverrides?: {
            readonly [name: string]: number;
        };
        externalData?: readonly ExternalDataFile[];
        enableProfiling?: boolean;
        /** "fast" allows 16-bit products. */
        precision?: "default" | "fast";
        /** Called as a model that is given by URL arrives. */
        onProgress?: Progress;
        [option: string]: unknown;
    }
    interface RunOptions {
        terminate?: boolean;
        logSeverityLevel?: number;
        logVerbosityLevel?: number;
        tag?: string;
        extra?: Record<string, unknown>;
    }
}
