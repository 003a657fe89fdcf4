// The page's side of browser.py. The same code drives Tercel and onnxruntime-web.

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  int4: Int8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

export async function start(script, flags) {
  const engine = await import(script);
  Object.assign(engine.env.wasm, flags);
  const sessions = [];
  let lastFeeds;

  async function decode(value) {
    if (value === null || Array.isArray(value)) return value && Promise.all(value.map(decode));
    const { type, data, dims, route } = value;
    if (type === "string") return new engine.Tensor(type, data, dims);
    const buffer = route
      ? await (await fetch(`/${route}`, { cache: "no-store" })).arrayBuffer()
      : Uint8Array.fromBase64(data).buffer;
    return new engine.Tensor(type, new (ARRAYS[type] ?? Uint8Array)(buffer), dims);
  }

  async function encode(value, mostInline) {
    if (value === null || Array.isArray(value))
      return value && Promise.all(value.map((item) => encode(item, mostInline)));
    if (value instanceof Map) return { entries: [...value] };
    const { type, data, dims } = value;
    if (type === "string") return { type, dims, data };
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    if (bytes.length <= mostInline) return { type, dims, data: bytes.toBase64() };
    const route = `tensor-${crypto.randomUUID()}`;
    // The debugger would be sent a copy of any body but a Blob.
    await fetch(`/${route}`, { method: "PUT", body: new Blob([bytes]) });
    return { type, dims, route };
  }

  return {
    async load(url, options) {
      const session = await engine.InferenceSession.create(url, options);
      return {
        id: sessions.push(session) - 1,
        inputs: session.inputMetadata,
        outputs: session.outputMetadata,
      };
    },
    async run(id, feeds, names, mostInline) {
      lastFeeds = {};
      for (const [name, value] of Object.entries(feeds)) lastFeeds[name] = await decode(value);
      names ??= sessions[id].outputNames;
      const outputs = await sessions[id].run(lastFeeds, names);
      return Promise.all(names.map((name) => encode(outputs[name], mostInline)));
    },
    /** Repeats the last run for about `seconds`. Quick runs go in batches, as the page's clock is coarse. */
    async time(id, seconds) {
      const samples = [];
      const end = performance.now() + seconds * 1000;
      do {
        const begin = performance.now();
        let count = 0;
        for (; performance.now() - begin < 2; ++count) await sessions[id].run(lastFeeds);
        samples.push((performance.now() - begin) / count / 1000);
      } while (performance.now() < end);
      return samples;
    },
    async profile(id) {
      sessions[id].startProfiling();
      await sessions[id].run(lastFeeds);
      return sessions[id].endProfiling();
    },
    placement: (id) => sessions[id].getPlacement(),
    release: (id) => sessions[id].release(),
    info: () => engine.engineInfo(),
  };
}
