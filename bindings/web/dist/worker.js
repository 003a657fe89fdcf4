const node = globalThis.process?.getBuiltinModule;
const parent = node?.("node:worker_threads").parentPort;
let module;
let canvas = null;
async function compile(url) {
    if (parent)
        return WebAssembly.compile(await node("node:fs/promises").readFile(new URL(url)));
    const response = await fetch(url);
    if (!response.ok)
        throw new Error(`cannot fetch ${url}: status ${response.status}`);
    // Streaming lets the browser cache the compiled code, but insists on the media type.
    return response.headers.get("Content-Type") === "application/wasm"
        ? WebAssembly.compileStreaming(response)
        : WebAssembly.compile(await response.arrayBuffer());
}
async function start({ script, wasm, threads }) {
    const [code, { default: instantiate }] = await Promise.all([
        compile(wasm),
        import(/* @vite-ignore */ script),
    ]);
    module = await new Promise((resolve, reject) => {
        instantiate({
            helperThreads: threads - 1,
            // A bundler may have renamed the script, and a worker cannot start from another origin.
            mainScriptUrlOrBlob: parent
                ? undefined
                : new URL(script).origin === origin
                    ? script
                    : new Blob([`import ${JSON.stringify(script)}`], { type: "text/javascript" }),
            instantiateWasm(imports, done) {
                WebAssembly.instantiate(code, imports).then((instance) => done(instance, code), reject);
            },
        }).then(resolve, reject);
    });
}
/** External data lies in the module's own file system while the model loads. */
function load(request) {
    const folder = `/model${request.id}`;
    const written = new Set();
    try {
        for (const { path, data } of request.files) {
            const file = folder +
                decodeURIComponent(new URL(path.split("/").map(encodeURIComponent).join("/"), "file:///").pathname);
            module.FS.mkdirTree(file.slice(0, file.lastIndexOf("/")));
            module.FS.writeFile(file, data, { canOwn: true });
            written.add(file);
        }
    }
    catch {
        return new Error(`externalData has a path that is no file's: ${request.files.map(({ path }) => path).join(", ")}`);
    }
    const result = module.load({ ...request, folder: written.size > 0 ? folder : undefined });
    for (const file of written)
        module.FS.unlink(file);
    return result;
}
function readPixels(picture) {
    if (picture.data instanceof Uint8Array)
        return;
    const { data: bitmap, width, height } = picture;
    try {
        if (canvas?.canvas.width !== width || canvas.canvas.height !== height) {
            canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
            canvas.globalCompositeOperation = "copy";
        }
        canvas.drawImage(bitmap, 0, 0);
        picture.data = new Uint8Array(canvas.getImageData(0, 0, width, height).data.buffer);
    }
    catch (error) {
        canvas = null;
        return error;
    }
    finally {
        bitmap.close();
    }
}
function buffersIn(value) {
    if (value instanceof Uint8Array)
        return [value.buffer];
    return typeof value === "object" && value !== null ? Object.values(value).flatMap(buffersIn) : [];
}
async function answer([name, request]) {
    let reply;
    try {
        const unreadable = "picture" in request ? readPixels(request.picture) : undefined;
        const result = name === "start"
            ? await start(request)
            : (unreadable ?? (name === "load" ? load(request) : module[name](request)));
        reply = result instanceof Error ? { error: result.message, fatal: false } : { result };
    }
    catch (error) {
        reply = { error: String(error), fatal: true };
    }
    if (parent)
        parent.postMessage(reply, buffersIn(reply));
    else
        postMessage(reply, { transfer: buffersIn(reply) });
}
if (parent)
    parent.on("message", answer);
else
    onmessage = (event) => answer(event.data);
export {};
