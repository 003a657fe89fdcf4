/** A string is a URL, or in Node also a path. */
export type FileSource = string | URL | Blob | ArrayBufferLike | ArrayBufferView;
/** `total` is 0 if the server does not say. */
export type Progress = (loaded: number, total: number) => void;
/** Gives bytes of its own, and adds them to `transfer`. */
export declare function readFile(source: FileSource, transfer: Transferable[], onProgress?: Progress): Promise<Uint8Array>;
