// Shows one row with a large image and its attributes, each of which can become a filter.

import { openDialog } from "./dialog.js";
import { $, $$, createElement } from "./dom.js";
import { addCondition } from "./filter.js";
import { formatNumber, formatValue } from "./format.js";
import { getFilter, getTarget, navigate } from "./route.js";
import { createRowImage, explainMissingImage, getVisibleAttributes } from "./row-image.js";

const dialog = $("#details-dialog");

// The attributes of the file signature, as [display name, formatter].
const FILE_ATTRIBUTES = new Map([
  ["size_bytes", ["file size", (sizeBytes) => `${formatNumber(Math.ceil(sizeBytes / 1000))} kB`]],
  ["modified_us", ["modified", (timeUs) => new Date(timeUs / 1000).toLocaleString()]],
]);

/** Calls `onAction` with the value of the pressed button. `concept` is null on the start screen. */
export function openDetailsDialog(row, concept, onAction) {
  const url = row.picture?.startsWith("api/") ? `${row.picture}&size=large` : row.picture;
  const isInCollection = row.exampleKey === undefined && !row.isDeleted;
  $("figure", dialog).replaceChildren(createRowImage(row, url, createExplanation));
  $("h2", dialog).textContent = row.id;
  $("dl", dialog).replaceChildren(...getVisibleAttributes(row).flatMap(createAttributeEntry));
  for (const button of $$("footer [value]", dialog)) {
    button.hidden = !isInCollection || (concept === null && button.matches(".yes, .no"));
  }
  return openDialog(dialog, {
    onSubmit: (action) => {
      dialog.close();
      onAction(action);
    },
  });
}

function createExplanation(row) {
  const explanation = explainMissingImage(row);
  return explanation ? createElement("p", { className: "warning" }, `${explanation.title}. ${explanation.remedy}`) : "";
}

function createAttributeEntry([name, value]) {
  if (FILE_ATTRIBUTES.has(name) && typeof value === "number") {
    const [displayName, format] = FILE_ATTRIBUTES.get(name);
    return [createElement("dt", {}, displayName), createElement("dd", {}, format(value))];
  }
  const items = Array.isArray(value) ? value : [value];
  return [createElement("dt", {}, name), createElement("dd", {}, ...items.map((item) => createValue(name, item)))];
}

function createValue(name, value) {
  const text = formatValue(value);
  if (value === null || Array.isArray(value) || value.constructor === Object) return createElement("span", {}, text);
  const button = createElement("button", { type: "button", className: "link", title: "Show only these" }, text);
  button.ariaLabel = `Show only images where ${name} is ${text}`;
  button.onclick = () => {
    dialog.close();
    navigate(getTarget(), addCondition(getFilter(), name, { in: [value] }));
  };
  return button;
}
