// Holds the WebAssembly module, off the program's thread. Bundlers copy this file as it is, so it imports only types.
import type { Calls, Reply, Request, WirePicture } from "./protocol.js";

type Module = Record<keyof Calls | "linger" | "useWebGpu", (request: object) => unknown> & {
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

async function findGpu({ script }: Request<"findGpu">): Promise<string | undefined> {
  const webgpu: typeof import("./webgpu.js") | Error = await import(/* @vite-ignore */ script).catch(
    (error) => new Error(`cannot load ${script}: ${error}`),
  );
  if (webgpu instanceof Error) return webgpu.message;
  const obstacle = await webgpu.obstacle();
  if (!obstacle) Object.assign(module, module.useWebGpu(webgpu.open));
  return obstacle;
}

/** External data lies in the module's own file system while the model loads. */
async function load(request: Request<"load">): Promise<unknown> {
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
  const result = await module.load({ ...request, folder: written.size > 0 ? folder : undefined });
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

const OWN_CALLS: Partial<Record<keyof Calls, (request: never) => unknown>> = { start, findGpu, load };

async function answer([name, request]: [keyof Calls, object]): Promise<void> {
  try {
    const unreadable = "picture" in request ? readPixels(request.picture as WirePicture) : undefined;
    post(replyWith(unreadable ?? (await (OWN_CALLS[name] ?? module[name])(request as never))));
    const late = name === "infer" ? await module.linger({}) : undefined;
    if (late) post(replyWith(late));
  } catch (error) {
    post({ error: String(error), fatal: true });
  }
}

// A call that waits for the GPU holds up those after it.
let turn = Promise.resolve();
const receive = (message: [keyof Calls, object]) => void (turn = turn.then(() => answer(message)));

if (parent) parent.on("message", receive);
else onmessage = (event) => receive(event.data);
