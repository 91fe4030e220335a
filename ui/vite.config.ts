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

const NOTICES = "THIRD-PARTY-LICENSES.txt";

// These packages have no licence file where Vite looks for one.
const LICENCE_FILES: Record<string, string[]> = {
  "@cfworker/json-schema": [
    "licences/cfworker.txt",
    "node_modules/@cfworker/json-schema/src/UNICODE-LICENSE.txt",
  ],
  "react-compiler-runtime": ["node_modules/react/LICENSE"],
};

const missingLicences: Plugin = {
  name: "missing-licences",
  generateBundle: {
    order: "post",
    handler(_, bundle) {
      const notices = bundle[NOTICES];
      if (notices.type !== "asset") return;
      const withoutText = /^## (\S+) - .*\n(?=\n## |\s*(?![^]))/gm;
      notices.source = String(notices.source).replace(withoutText, (heading, name) => {
        const files = LICENCE_FILES[name] ?? this.error(`Add ${name} to LICENCE_FILES.`);
        return [heading, ...files.map((file) => `${readFileSync(file, "utf8").trim()}\n`)].join(
          "\n",
        );
      });
    },
  },
};

export default defineConfig({
  base: "./",
  plugins: [fontLicence, missingLicences],
  build: {
    outDir: "../src/stepwell/inspector/page",
    emptyOutDir: true,
    license: { fileName: NOTICES },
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
