import { fileURLToPath } from "node:url";

import js from "@eslint/js";
import { defineConfig, includeIgnoreFile } from "eslint/config";
import globals from "globals";

export default defineConfig(includeIgnoreFile(fileURLToPath(new URL(".gitignore", import.meta.url))), {
  extends: [js.configs.recommended],
  languageOptions: { globals: globals.browser },
  rules: {
    eqeqeq: "error",
    "no-multi-assign": "error",
    "no-shadow": "error",
    "no-var": "error",
    "prefer-const": "error",
    // Ids and attributes are untrusted, so nothing may be parsed as HTML.
    "no-restricted-properties": [
      "error",
      ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
    ],
  },
});
