import type { FileSource } from "./files.js";
import type { Located, Scored } from "./protocol.js";
import { InferenceSession } from "./session.js";
import type { Tensor } from "./tensor.js";
declare const FORMATS: readonly ["rgb", "bgr", "rgba", "bgra", "gray"];
declare const LAYOUTS: readonly ["nchw", "nhwc"];
declare const CHANNELS: readonly ["rgb", "bgr", "gray"];
declare const SCALINGS: readonly ["stretch", "fit", "fit_top_left", "fill"];
declare const TASKS: readonly ["automatic", "classify", "yolox", "yolo", "yolo_end_to_end"];
export type Task = (typeof TASKS)[number];
/** Rows of bytes with no gaps, as in ImageData. The format is "rgba" unless given. */
export interface Pixels {
    data: Uint8Array | Uint8ClampedArray;
    width: number;
    height: number;
    format?: (typeof FORMATS)[number];
}
/** In a browser also a video, an image, a canvas, a bitmap or a file. */
export type Picture = Pixels | ImageBitmapSource;
export interface Orientation {
    /** The clockwise turn that makes the picture upright: a multiple of 90 degrees. */
    rotation?: number;
    /** Mirrors it left to right, after the turn. */
    flip?: boolean;
}
/** What a model wants of a picture. A level from 0 to 255 becomes (level - mean) / deviation. */
export interface Preprocessing {
    width: number;
    height: number;
    layout?: (typeof LAYOUTS)[number];
    channels?: (typeof CHANNELS)[number];
    scaling?: (typeof SCALINGS)[number];
    antialias?: boolean;
    padding?: number;
    mean?: number | readonly [number, number, number];
    deviation?: number | readonly [number, number, number];
}
export interface Classification extends Scored {
    /** Empty if the model has no name for the class. */
    label: string;
}
export interface Detection extends Classification, Located {
}
/** Gives a batch of one. */
export declare function preprocess(source: Picture, preprocessing: Preprocessing, orientation?: Orientation): Promise<Tensor<"float32">>;
export interface VisionOptions {
    task?: Task;
    /** By default from the model's metadata. */
    labels?: readonly string[];
    /** These fields replace what the model's family is usually trained with. */
    preprocessing?: Partial<Preprocessing>;
    /** For a model that is not yet a session. */
    session?: InferenceSession.SessionOptions;
}
/** A classifier or a detector. Results are best first. */
export declare class VisionModel {
    readonly task: Task;
    labels: readonly string[];
    /** The preprocessing, in words. */
    readonly summary: string;
    private readonly place;
    /** A session that is given may be released afterwards. */
    static create(model: InferenceSession | FileSource, options?: VisionOptions): Promise<VisionModel>;
    private constructor();
    classify(source: Picture, options?: Orientation & {
        count?: number;
    }): Promise<Classification[]>;
    detect(source: Picture, options?: Orientation & {
        minScore?: number;
        maxOverlap?: number;
        maxCount?: number;
    }): Promise<Detection[]>;
    release(): Promise<void>;
    private named;
}
export {};
