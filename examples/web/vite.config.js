// These isolate the page, which lets it use threads. Without them it works on one.
const headers = {
  "Cross-Origin-Opener-Policy": "same-origin",
  "Cross-Origin-Embedder-Policy": "require-corp",
};

export default {
  base: "./",
  // The model and the package lie outside this folder.
  server: { headers, fs: { allow: [".", "../digits", "../../bindings/web/dist"] } },
  preview: { headers },
};
