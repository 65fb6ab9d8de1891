// Renders one row of the grid. A button's `value` names its action, which the grid handles.

import { $, $$, createElement, createIcon } from "./dom.js";
import { createRowImage } from "./row-image.js";

export function createTile(row, { canLabel }) {
  const image = createElement("button", { className: "tile-image", value: "open", title: row.id }, createRowImage(row));
  image.ariaLabel = `Open ${row.id}`;
  const tile = createElement("li", { className: "tile" }, image, createActions(row, canLabel));
  tile.dataset.id = row.id;
  return tile;
}

/** Shows `label`, which is true, false or undefined. The tile's size does not depend on it. */
export function renderTileLabel(tile, label) {
  for (const [value, expected] of Object.entries({ yes: true, no: false })) {
    tile.classList.toggle(value, label === expected);
    $(`[value=${value}]`, tile)?.setAttribute("aria-pressed", label === expected);
  }
}

export function setTileTabbable(tile, isTabbable) {
  for (const button of $$("button", tile)) button.tabIndex = isTabbable ? 0 : -1;
}

function createActions(row, canLabel) {
  function createButton(value, iconName, text) {
    return createElement("button", { value, className: value, ariaLabel: `${text}: ${row.id}` }, createIcon(iconName), text);
  }

  const actions = createElement("div", { className: "tile-actions" });
  if (row.isDeleted) return actions;
  if (row.exampleKey !== undefined) actions.append(createButton("remove-example", "trash", "Remove example"));
  else if (canLabel) actions.append(createButton("yes", "check", "Yes"), createButton("no", "cross", "No"));
  else actions.append(createButton("similar", "search", "Find similar"));
  return actions;
}
