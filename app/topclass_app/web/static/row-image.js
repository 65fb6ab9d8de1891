// Renders a row's image, or says why it has none.

import { createElement } from "./dom.js";
import { formatValue } from "./format.js";

const MAX_PLACEHOLDER_ATTRIBUTES = 4;
const INTERNAL_ATTRIBUTES = new Set(["thumbnail", "content_hash"]);
const IMAGE_NAME_PATTERN = /\.(jpe?g|png|gif|webp|avif|hei[cf]|tiff?|bmp)$/i;
const URL_PATTERN = /^https?:\/\//i;

/** Returns the attributes to show and to filter on, as [name, value] pairs. */
export function getVisibleAttributes(row) {
  return Object.entries(row.attributes).filter(([name]) => !INTERNAL_ATTRIBUTES.has(name));
}

/** Returns the image at `url`, which is replaced by `createFallback(row)` if it is null or fails to load. */
export function createRowImage(row, url = row.picture, createFallback = createPlaceholder) {
  if (!url) return createFallback(row);
  const image = createElement("img", { alt: "", draggable: false, src: url });
  image.onerror = () => image.replaceWith(createFallback(row));
  return image;
}

/** Returns {title, remedy} for a row whose image is not shown, or null if nothing suggests that it has one. */
export function explainMissingImage({ id, attributes, picture, isDeleted }) {
  if (isDeleted) {
    return { title: "Removed", remedy: "This row is no longer in the collection. Its label is kept." };
  }
  if (picture) {
    return { title: "Image did not load", remedy: "The file is unreadable, or the server that has it does not answer." };
  }
  if (URL_PATTERN.test(id)) {
    return { title: "Image not loaded", remedy: "To load images from their ids, serve with --url-attribute id." };
  }
  if ("modified_us" in attributes) {
    const remedy = "The file was moved, changed or deleted after it was indexed. Run topclass relocate or topclass add.";
    return { title: "File missing", remedy };
  }
  if (IMAGE_NAME_PATTERN.test(id)) {
    return { title: "File not found", remedy: "Serve with --images set to the directory that contains this file." };
  }
  return null;
}

function createPlaceholder(row) {
  const explanation = explainMissingImage(row);
  const attributeLines = getVisibleAttributes(row)
    .slice(0, MAX_PLACEHOLDER_ATTRIBUTES)
    .map(([name, value]) => createElement("span", {}, `${name} `, createElement("b", {}, formatValue(value))));
  return createElement(
    "span",
    { className: "row-text", title: explanation?.remedy ?? "" },
    explanation && createElement("em", {}, explanation.title),
    createElement("strong", {}, row.id),
    ...(explanation ? [] : attributeLines),
  );
}
