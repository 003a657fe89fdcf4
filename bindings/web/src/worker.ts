// Holds the WebAssembly module, off the program's thread. Bundlers copy this file as it is, so it imports only types.
import type { Calls, Reply, Request, WirePicture } from "./protocol.js";

type Module = Record<keyof Calls | "linger", (request: object) => unknown> & {
  FS: {
    mkdirTree(path: string): void;
    writeFile(path: string, data: Uint8Array, options: { canOwn: boolean }): void;
    unlink(path: string): void;
  };
};

const node = globalThis.process?.getBuiltinModule;
const parent = node?.("node:worker_threads").parentPort;
let module: Module;
let canvas: OffscreenCanvasRenderingContext2D | null = null;

async function compile(url: string): Promise<WebAssembly.Module> {
  if (parent) return WebAssembly.compile(await node("node:fs/promises").readFile(new URL(url)));
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${url}: status ${response.status}`);
  // Streaming lets the browser cache the compiled code, but insists on the media type.
  return response.headers.get("Content-Type") === "application/wasm"
    ? WebAssembly.compileStreaming(response)
    : WebAssembly.compile(await response.arrayBuffer());
}

async function start({ script, wasm, threads }: Request<"start">): Promise<undefined> {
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
      instantiateWasm(imports: WebAssembly.Imports, done: (...made: unknown[]) => void) {
        WebAssembly.instantiate(code, imports).then((instance) => done(instance, code), reject);
      },
    }).then(resolve, reject);
  });
}

/** External data lies in the module's own file system while the model loads. */
function load(request: Request<"load">): unknown {
  const folder = `/model${request.id}`;
  const written = new Set<string>();
  try {
    for (const { path, data } of request.files) {
      const file =
        folder +
        decodeURIComponent(new URL(path.split("/").map(encodeURIComponent).join("/"), "file:///").pathname);
      module.FS.mkdirTree(file.slice(0, file.lastIndexOf("/")));
      module.FS.writeFile(file, data, { canOwn: true });
      written.add(file);
    }
  } catch {
    return new Error(
      `externalData has a path that is no file's: ${request.files.map(({ path }) => path).join(", ")}`,
    );
  }
  const result = module.load({ ...request, folder: written.size > 0 ? folder : undefined });
  for (const file of written) module.FS.unlink(file);
  return result;
}

function readPixels(picture: WirePicture): Error | undefined {
  if (picture.data instanceof Uint8Array) return;
  const { data: bitmap, width, height } = picture;
  try {
    if (canvas?.canvas.width !== width || canvas.canvas.height !== height) {
      canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true })!;
      canvas.globalCompositeOperation = "copy";
    }
    canvas.drawImage(bitmap, 0, 0);
    picture.data = new Uint8Array(canvas.getImageData(0, 0, width, height).data.buffer);
  } catch (error) {
    canvas = null;
    return error as Error;
  } finally {
    bitmap.close();
  }
}

function buffersIn(value: unknown): ArrayBuffer[] {
  if (value instanceof Uint8Array) return value.buffer instanceof ArrayBuffer ? [value.buffer] : [];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(buffersIn) : [];
}

function post(reply: Reply): void {
  if (parent) parent.postMessage(reply, buffersIn(reply));
  else postMessage(reply, { transfer: buffersIn(reply) });
}

const replyWith = (result: unknown): Reply =>
  result instanceof Error ? { error: result.message, fatal: false } : { result };

async function answer([name, request]: [keyof Calls, object]): Promise<void> {
  try {
    const unreadable = "picture" in request ? readPixels(request.picture as WirePicture) : undefined;
    const result =
      name === "start"
        ? await start(request as Request<"start">)
        : (unreadable ?? (name === "load" ? load(request as Request<"load">) : module[name](request)));
    post(replyWith(result));
    const late = name === "infer" ? module.linger({}) : undefined;
    if (late) post(replyWith(late));
  } catch (error) {
    post({ error: String(error), fatal: true });
  }
}

if (parent) parent.on("message", answer);
else onmessage = (event) => answer(event.data);
