// Picture in, answer out: pixels to a model's input, and its outputs to classes or boxes.
import { copyOf, Engine } from "./engine.js";
import { forgotten, InferenceSession } from "./session.js";
import { decodeTensor } from "./values.js";
// In the order of tercel/vision.h.
const FORMATS = ["rgb", "bgr", "rgba", "bgra", "gray"];
const LAYOUTS = ["nchw", "nhwc"];
const CHANNELS = ["rgb", "bgr", "gray"];
const SCALINGS = ["stretch", "fit", "fit_top_left", "fill"];
const TASKS = ["automatic", "classify", "yolox", "yolo", "yolo_end_to_end"];
function numberOf(choice, choices) {
    if (!choices.includes(choice))
        throw new TypeError(`"${choice}" is not one of ${choices.join(", ")}`);
    return choices.indexOf(choice);
}
function encodePreprocessing(given) {
    const levels = (level) => typeof level === "number" ? [level, level, level] : level && [level[0], level[1], level[2]];
    return {
        ...given,
        layout: given.layout && numberOf(given.layout, LAYOUTS),
        channels: given.channels && numberOf(given.channels, CHANNELS),
        scaling: given.scaling && numberOf(given.scaling, SCALINGS),
        mean: levels(given.mean),
        deviation: levels(given.deviation),
    };
}
/** Leaves reading a bitmap's pixels to the worker. */
async function encodePicture(picture, turn, transfer) {
    const { rotation = 0, flip = false } = turn;
    if ("data" in picture && ArrayBuffer.isView(picture.data)) {
        const { data, width, height, format = "rgba" } = picture;
        const depth = format === "gray" ? 1 : format.length;
        return {
            data: copyOf(data, transfer),
            width,
            height,
            depth,
            format: numberOf(format, FORMATS),
            rotation,
            flip,
        };
    }
    const data = await createImageBitmap(picture);
    transfer.push(data);
    return {
        data,
        width: data.width,
        height: data.height,
        depth: 4,
        format: FORMATS.indexOf("rgba"),
        rotation,
        flip,
    };
}
/** Gives a batch of one. */
export async function preprocess(source, preprocessing, orientation = {}) {
    const transfer = [];
    const [engine, picture] = await Promise.all([Engine.get(), encodePicture(source, orientation, transfer)]);
    const request = { picture, preprocessing: encodePreprocessing(preprocessing), threads: engine.threads };
    return decodeTensor("picture", await engine.call("preprocess", request, transfer));
}
/** A classifier or a detector. Results are best first. */
export class VisionModel {
    task;
    labels;
    summary;
    place;
    /** A session that is given may be released afterwards. */
    static async create(model, options = {}) {
        const task = numberOf(options.task ?? "automatic", TASKS);
        const preprocessing = encodePreprocessing(options.preprocessing ?? {});
        const session = model instanceof InferenceSession ? model : await InferenceSession.create(model, options.session);
        try {
            const { engine, id } = session.place();
            const visionId = engine.newId();
            const facts = await engine.call("createVision", { id, visionId, task, preprocessing });
            const place = () => ({ engine, id: visionId });
            const vision = new VisionModel(TASKS[facts.task], options.labels ?? facts.labels, facts.summary, place);
            forgotten.register(vision, [engine, visionId]);
            return vision;
        }
        finally {
            if (session !== model)
                await session.release();
        }
    }
    constructor(task, labels, 
    /** The preprocessing, in words. */
    summary, place) {
        this.task = task;
        this.labels = labels;
        this.summary = summary;
        this.place = place;
    }
    async classify(source, options = {}) {
        const { engine, id } = this.place();
        const transfer = [];
        const picture = await encodePicture(source, options, transfer);
        return this.named(await engine.call("classify", { id, picture, count: options.count ?? 5 }, transfer));
    }
    async detect(source, options = {}) {
        const { minScore = 0.25, maxOverlap = 0.45, maxCount = 300 } = options;
        const { engine, id } = this.place();
        const transfer = [];
        const picture = await encodePicture(source, options, transfer);
        return this.named(await engine.call("detect", { id, picture, minScore, maxOverlap, maxCount }, transfer));
    }
    release() {
        const { engine, id } = this.place();
        return engine.release(id);
    }
    named(results) {
        return results.map((result) => ({ ...result, label: this.labels[result.index] ?? "" }));
    }
}
