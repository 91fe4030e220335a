import { readFileSync } from "node:fs";
import { defineConfig, type Plugin } from "vite";

// `license` below covers the code alone.
const fontLicence: Plugin = {
  name: "font-licence",
  generateBundle() {
    const source = readFileSync("node_modules/@fontsource-variable/inter/LICENSE");
    this.emitFile({ type: "asset", fileName: "INTER-LICENSE.txt", source });
  },
};

export default defineConfig({
  base: "./",
  plugins: [fontLicence],
  build: {
    outDir: "../src/stepwell/inspector/page",
    emptyOutDir: true,
    license: { fileName: "THIRD-PARTY-LICENSES.txt" },
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 700,
    rolldownOptions: {
      // The files are committed, so their names stay the same.
      output: {
        entryFileNames: "[name].js",
        chunkFileNames: "[name].js",
        assetFileNames: "[name][extname]",
      },
      checks: { pluginTimings: false },
      onLog(level, log, next) {
        if (log.code !== "MODULE_LEVEL_DIRECTIVE") next(level, log);
      },
    },
  },
});
