// Shows the filter in force, the number of rows that pass it, and the attributes in it that no row has.

import { fetchJson } from "./api.js";
import { $, createElement, createIcon } from "./dom.js";
import { formatFilter } from "./filter.js";
import { formatCount } from "./format.js";
import { getFilter, getTarget, hasFilter, navigate } from "./route.js";

/** The bar's height may change until this resolves, so await it before showing tiles. */
export async function renderFilterBar(signal) {
  const where = getFilter();
  const list = $("#filters");
  list.replaceChildren(...formatFilter(where).map(createChip));
  if (!hasFilter()) return;
  const { count, unknown_attributes: unknownNames } = await fetchJson("rows/count", { body: { where }, signal });
  list.append(
    createElement("li", { className: "hint" }, formatCount(count, "image")),
    ...unknownNames.map((name) => createElement("li", { className: "warning" }, `No image has the attribute “${name}”.`)),
  );
}

function createChip({ name, text }) {
  const button = createElement("button", { className: "quiet icon" }, createIcon("cross"));
  button.ariaLabel = `Remove the filter on ${name}`;
  button.onclick = () => {
    const where = getFilter();
    delete where[name];
    navigate(getTarget(), where);
  };
  return createElement("li", { className: "chip", title: text }, createElement("span", {}, text), button);
}
