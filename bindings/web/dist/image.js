// Tensor's conversions to and from images, with the options of onnxruntime-web.
/** For each channel of the tensor: where its values lie, its byte in a pixel, and its normalization. */
function channelsOf(format, pixels, { tensorLayout, norm }) {
    if (!["RGB", "RGBA", "BGR", "RBG"].includes(format))
        throw new TypeError(`"${format}" is not an image format`);
    return [...format].map((letter, channel) => {
        const byte = "RGBA".indexOf(letter);
        const pick = (given) => (typeof given === "number" ? given : given?.[byte]);
        const [first, step] = tensorLayout === "NHWC" ? [channel, format.length] : [channel * pixels, 1];
        return { first, step, byte, mean: pick(norm?.mean) ?? 255, bias: pick(norm?.bias) ?? 0 };
    });
}
async function pixelsOf(image, { resizedWidth, resizedHeight }) {
    if (typeof image !== "string" && "data" in image && !resizedWidth && !resizedHeight)
        return image;
    const bitmap = await createImageBitmap(typeof image === "string" ? await (await fetch(image)).blob() : image);
    const [width, height] = [resizedWidth ?? bitmap.width, resizedHeight ?? bitmap.height];
    const context = new OffscreenCanvas(width, height).getContext("2d");
    context.drawImage(bitmap, 0, 0, width, height);
    bitmap.close();
    return context.getImageData(0, 0, width, height);
}
export async function readImage(image, options) {
    const { data, width, height } = await pixelsOf(image, options);
    // In onnxruntime-web an element keeps its alpha, and the other sources lose theirs.
    const format = options.tensorFormat ?? (typeof image !== "string" && "naturalWidth" in image ? "RGBA" : "RGB");
    const pixels = width * height;
    const values = new Float32Array(pixels * format.length);
    for (const { first, step, byte, mean, bias } of channelsOf(format, pixels, options)) {
        for (let i = 0; i < pixels; ++i)
            values[first + i * step] = (data[4 * i + byte] + bias) / mean;
    }
    return [
        values,
        options.tensorLayout === "NHWC" ? [1, height, width, format.length] : [1, format.length, height, width],
    ];
}
export function writeImage(values, dims, options) {
    const [height, width, depth] = options.tensorLayout === "NHWC" ? dims.slice(1) : [dims[2], dims[3], dims[1]];
    const format = options.format ?? "RGB";
    if (dims.length !== 4 || depth < format.length)
        throw new Error(`a tensor of [${dims}] is no ${format} image`);
    const image = new ImageData(width, height);
    image.data.fill(255);
    for (const { first, step, byte, mean, bias } of channelsOf(format, width * height, options)) {
        const stride = step === 1 ? 1 : depth;
        for (let i = 0; i < width * height; ++i)
            image.data[4 * i + byte] = (values[first + i * stride] - bias) * mean;
    }
    return image;
}
