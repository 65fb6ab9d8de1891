// DOM helpers. Strings are always inserted as text nodes, so an id or an attribute cannot become markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const OBJECT_URL_LIFETIME_MS = 60_000;

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

/** Returns a new element. Children that are null, undefined or false are skipped. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => (child ?? false) !== false));
  return element;
}

export function createIcon(name) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  svg.appendChild(document.createElementNS(SVG_NAMESPACE, "use")).setAttribute("href", `static/icons.svg#${name}`);
  return svg;
}

export function downloadUrl(href, fileName = "") {
  createElement("a", { href, download: fileName }).click();
}

export function downloadBlob(blob, fileName) {
  const url = URL.createObjectURL(blob);
  downloadUrl(url, fileName);
  setTimeout(() => URL.revokeObjectURL(url), OBJECT_URL_LIFETIME_MS);
}

/** Opens the file picker, and resolves to the selected files: none if the user cancels. */
export function pickFiles(properties = {}) {
  const input = createElement("input", { type: "file", ...properties });
  return new Promise((resolve) => {
    input.onchange = () => resolve([...input.files]);
    input.oncancel = () => resolve([]);
    input.click();
  });
}

export const pickImages = () => pickFiles({ accept: "image/*,.heic,.heif", multiple: true });

/** Makes the browser ask for confirmation before it leaves the page while `hasPendingWork()` is true. */
export function guardUnload(hasPendingWork) {
  addEventListener("beforeunload", (event) => {
    if (hasPendingWork()) event.preventDefault();
  });
}

export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));
