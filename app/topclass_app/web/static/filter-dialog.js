// Adds a condition to the filter. It suggests attribute names and values from a random sample of rows.

import { fetchJson } from "./api.js";
import { openDialog } from "./dialog.js";
import { $, $$, createElement } from "./dom.js";
import { addCondition, parseBound, parseValues } from "./filter.js";
import { formatValue } from "./format.js";
import { getFilter, getTarget, navigate } from "./route.js";
import { getVisibleAttributes } from "./row-image.js";

const SAMPLE_SIZE = 200;
const MAX_SUGGESTED_VALUES = 50;

const dialog = $("#filter-dialog");
const fields = $("form", dialog).elements;
let sampledAttributes = []; // [name, value] pairs

export function openFilterDialog() {
  fields.attribute.oninput = renderFields;
  fields.operator.onchange = renderFields;
  return openDialog(dialog, { onOpen, onSubmit });
}

async function onOpen(signal) {
  renderFields();
  const { rows } = await fetchJson("sample", { body: { n: SAMPLE_SIZE }, signal });
  sampledAttributes = rows.flatMap(getVisibleAttributes);
  renderFields();
}

async function onSubmit(action, signal) {
  const where = addCondition(getFilter(), fields.attribute.value.trim(), readCondition());
  await fetchJson("rows/count", { body: { where }, signal }); // the server validates the filter
  navigate(getTarget(), where);
}

function readCondition() {
  const operator = fields.operator.value;
  if (operator === "missing") return { missing: true };
  if (operator === "range") {
    const isStringAttribute = getSampledValues().some((value) => typeof value === "string");
    const bounds = Object.entries({ gte: fields.minimum.value.trim(), lte: fields.maximum.value.trim() });
    const givenBounds = bounds.filter(([, text]) => text);
    if (!givenBounds.length) throw new Error("Enter a minimum, a maximum or both.");
    return Object.fromEntries(givenBounds.map(([name, text]) => [name, parseBound(text, isStringAttribute)]));
  }
  const values = parseValues(fields.values.value);
  if (!values.length) throw new Error("Enter at least one value.");
  return { [operator]: values };
}

function getSampledValues() {
  return sampledAttributes
    .filter(([name]) => name === fields.attribute.value.trim())
    .flatMap(([, value]) => value)
    .filter((value) => value !== null);
}

function renderFields() {
  for (const group of $$("[data-operators]", dialog)) {
    group.hidden = !group.dataset.operators.split(" ").includes(fields.operator.value);
  }
  const names = [...new Set(sampledAttributes.map(([name]) => name))].sort();
  renderSuggestions($("#attribute-suggestions"), names.filter((name) => name !== fields.attribute.value), (name) => {
    fields.attribute.value = name;
    renderFields();
  });
  const values = [...new Set(getSampledValues().map(formatValue))].sort(new Intl.Collator("en", { numeric: true }).compare);
  renderSuggestions($("#value-suggestions"), values.slice(0, MAX_SUGGESTED_VALUES), (value) => {
    fields.values.value = `${fields.values.value.trim()}\n${value}`.trim();
  });
  fields.minimum.placeholder = values[0] ?? "";
}

function renderSuggestions(container, texts, onSelect) {
  const createButton = (text) =>
    createElement("button", { type: "button", title: text, onclick: () => onSelect(text) }, createElement("span", {}, text));
  container.replaceChildren(...texts.map(createButton));
}
