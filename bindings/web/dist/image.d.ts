export type ImageSource = ImageData | HTMLImageElement | ImageBitmap | string;
export type ImageFormat = "RGB" | "RGBA" | "BGR" | "RBG";
export interface ImageOptions {
    /** The tensor's channels, when it is read from an image. */
    tensorFormat?: ImageFormat;
    /** The tensor's channels, when it is turned into one. */
    format?: ImageFormat;
    tensorLayout?: "NCHW" | "NHWC";
    resizedWidth?: number;
    resizedHeight?: number;
    dataType?: "float32";
    /** For red, green, blue and alpha. */
    norm?: {
        mean?: number | readonly number[];
        bias?: number | readonly number[];
    };
}
export declare function readImage(image: ImageSource, options: ImageOptions): Promise<[Float32Array, number[]]>;
export declare function writeImage(values: ArrayLike<number>, dims: readonly number[], options: ImageOptions): ImageData;
