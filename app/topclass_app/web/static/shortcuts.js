// Maps keys to actions. The help dialog in index.html lists them.

import { $ } from "./dom.js";

const BUTTON_BY_KEY = { u: "#undo", r: "#next", f: "#add-filter", "?": "#help" };
const LABEL_BY_KEY = { y: true, n: false };
const OFFSET_BY_KEY = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

export function connectShortcuts(grid) {
  addEventListener("keydown", (event) => {
    if (event.altKey || event.target.matches("input") || $("dialog[open], :popover-open")) return;
    const action = findAction(event, grid);
    if (!action) return;
    event.preventDefault();
    // A key that is held down would label tiles faster than the user can see them.
    if (!event.repeat || event.key.startsWith("Arrow")) action();
  });
}

function findAction({ key: rawKey, ctrlKey, metaKey, shiftKey }, grid) {
  const key = rawKey.toLowerCase();
  if (ctrlKey || metaKey) return key === "z" && !shiftKey ? () => $("#undo").click() : null;
  if (key in BUTTON_BY_KEY) return () => $(BUTTON_BY_KEY[key]).click();
  if (key in OFFSET_BY_KEY) return () => grid.moveFocus(...OFFSET_BY_KEY[key]);
  if (!(key in LABEL_BY_KEY)) return null;
  return () => (shiftKey ? grid.labelRemainingTiles(LABEL_BY_KEY[key]) : grid.labelFocusedTile(LABEL_BY_KEY[key]));
}
