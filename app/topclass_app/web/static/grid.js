// The grid of tiles, operated by pointer or keyboard. It keeps two invariants:
//
// 1. Tiles change only in `setRows`, which is called for an explicit request. A label changes no layout.
// 2. Only a visible tile can be labelled.

import { $ } from "./dom.js";
import { createTile, renderTileLabel, setTileTabbable } from "./tile.js";

const MIN_PAGE_SIZE = 12;
const MAX_PAGE_SIZE = 60;
const MAX_ASPECT_RATIO = 1.5;
const LABEL_BY_ACTION = { yes: true, no: false };

export class Grid {
  rows = [];
  element = $("#grid");
  #concept = null;
  #activeIndex = 0; // only this tile is in the tab order
  #handlers;

  /** `handlers` has `onLabel(rows, label)`, where null removes the label, and `onAction(name, row)`. */
  constructor(handlers) {
    this.#handlers = handlers;
    this.element.addEventListener("click", (event) => this.#handleClick(event));
    this.element.addEventListener("focusin", ({ target }) => this.#setActiveIndex(this.#findIndex(target)));
  }

  get isLoading() {
    return this.element.ariaBusy === "true";
  }

  /** While it is loading, the grid ignores input, because its tiles are about to be replaced. */
  set isLoading(value) {
    this.element.ariaBusy = String(value);
  }

  get #tiles() {
    return [...this.element.children];
  }

  get #columnWidths() {
    return getComputedStyle(this.element).gridTemplateColumns.split(" ").map(parseFloat);
  }

  /** Sizes the tiles so that whole rows fill the window, and returns the number of tiles to request. */
  fitToWindow() {
    const columnWidths = this.#columnWidths;
    const style = getComputedStyle(this.element);
    const rowOverheadPx = parseFloat(style.getPropertyValue("--tile-actions-height")) + parseFloat(style.rowGap);
    const heightPx = innerHeight - (this.element.getBoundingClientRect().top + scrollY) - $("#action-bar").offsetHeight;
    const visibleRowCount = Math.max(1, Math.round(heightPx / (columnWidths[0] + rowOverheadPx)));
    const imageHeightPx = Math.max(heightPx / visibleRowCount - rowOverheadPx, columnWidths[0] / MAX_ASPECT_RATIO);
    this.element.style.setProperty("--tile-aspect-ratio", Math.max(1, columnWidths[0] / imageHeightPx));
    const tileCount = Math.min(Math.max(visibleRowCount * columnWidths.length, MIN_PAGE_SIZE), MAX_PAGE_SIZE);
    return Math.ceil(tileCount / columnWidths.length) * columnWidths.length;
  }

  /** Replaces the tiles. `concept` supplies their labels, and is null if they cannot be labelled. */
  setRows(rows, concept) {
    const hadFocus = this.element.contains(document.activeElement);
    this.rows = rows;
    this.#concept = concept;
    this.element.replaceChildren(...rows.map((row) => createTile(row, { canLabel: concept !== null })));
    this.#setActiveIndex(0);
    this.isLoading = false;
    this.renderLabels();
    scrollTo(0, 0);
    if (hadFocus) this.#focusTile(0);
  }

  renderLabels() {
    this.#tiles.forEach((tile, index) => renderTileLabel(tile, this.#concept?.labels.get(this.rows[index].id)));
  }

  /** Replaces the tile of a deleted row with a placeholder, so that the other tiles keep their positions. */
  markDeleted(row) {
    Object.assign(row, { isDeleted: true, picture: null });
    this.element.children[this.rows.indexOf(row)]?.replaceWith(createTile(row, { canLabel: false }));
  }

  /** Scrolls to the tile of `id` if it is not visible, and focuses it. */
  focusRow(id) {
    this.#focusTile(this.rows.findIndex((row) => row.id === id));
  }

  /** Moves the focus by whole columns and rows. If no visible tile has it, the first visible tile gets it. */
  moveFocus(columnOffset, rowOffset) {
    if (this.#ensureVisibleFocus()) {
      this.#focusTile(this.#activeIndex + columnOffset + rowOffset * this.#columnWidths.length);
    }
  }

  /** Labels the focused tile and advances. If no visible tile has the focus, this only moves the focus. */
  labelFocusedTile(label) {
    if (!this.#ensureVisibleFocus()) return;
    this.#labelTiles([this.#activeIndex], label);
    this.#focusTile(this.#activeIndex + 1);
  }

  /** Labels every visible tile that has no label. */
  labelRemainingTiles(label) {
    this.#labelTiles([...this.rows.keys()].filter((index) => !this.#concept?.labels.has(this.rows[index].id)), label);
  }

  #labelTiles(indices, label) {
    if (this.isLoading || this.#concept === null) return;
    const rows = indices.filter((index) => this.#isVisible(index)).map((index) => this.rows[index]);
    const collectionRows = rows.filter((row) => row.exampleKey === undefined && !row.isDeleted);
    if (collectionRows.length) this.#handlers.onLabel(collectionRows, label);
  }

  #handleClick({ target }) {
    const action = target.closest("button")?.value;
    if (!action || this.isLoading) return;
    const index = this.#findIndex(target);
    const label = LABEL_BY_ACTION[action];
    if (label === undefined) this.#handlers.onAction(action, this.rows[index]);
    else if (!this.#isVisible(index)) this.#focusTile(index);
    else this.#labelTiles([index], this.#concept.labels.get(this.rows[index].id) === label ? null : label);
  }

  /** Returns whether the centre of the tile's image is in the viewport, and not under a bar or an overlay. */
  #isVisible(index) {
    const tile = this.element.children[index];
    const { left, top, width, height } = $(".tile-image", tile).getBoundingClientRect();
    return tile.contains(document.elementFromPoint(left + width / 2, top + height / 2));
  }

  /** Returns whether a visible tile has the focus. If none does, focuses the first visible tile. */
  #ensureVisibleFocus() {
    if (this.element.contains(document.activeElement) && this.#isVisible(this.#activeIndex)) return true;
    this.#focusTile(Math.max(0, this.rows.findIndex((row, index) => this.#isVisible(index))));
    return false;
  }

  #focusTile(index) {
    const tile = this.element.children[index];
    tile?.firstElementChild.focus({ preventScroll: true, focusVisible: true });
    tile?.scrollIntoView({ block: "nearest" });
  }

  #findIndex(descendant) {
    return this.#tiles.indexOf(descendant.closest(".tile"));
  }

  #setActiveIndex(activeIndex) {
    this.#activeIndex = activeIndex;
    this.#tiles.forEach((tile, index) => setTileTabbable(tile, index === activeIndex));
  }
}
