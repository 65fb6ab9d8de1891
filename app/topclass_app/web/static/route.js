// Keeps the page's state in the URL fragment, so that reloading, Back and bookmarks work.
//
// A route has a filter, `where`, and at most one target: `concept` (a stored concept), or `text` or `model`
// (a search that is not stored yet). Without a target it is the start screen.

import { parseJson } from "./api.js";

const TARGET_KEYS = ["concept", "text", "model"];

export function getTarget() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const key = TARGET_KEYS.find((name) => parameters.get(name));
  return key ? { [key]: parameters.get(key) } : {};
}

export function getFilter() {
  try {
    return { ...parseJson(new URLSearchParams(location.hash.slice(1)).get("where")) };
  } catch {
    return {}; // the URL was truncated or edited
  }
}

export const hasFilter = () => Object.keys(getFilter()).length > 0;

export function formatRoute(target, where = getFilter()) {
  const filter = Object.keys(where).length ? { where: JSON.stringify(where) } : {};
  return `#${new URLSearchParams({ ...target, ...filter })}`;
}

/** Adds a history entry for the route, and notifies the listeners of `onRouteChange`. */
export function navigate(target, where = getFilter()) {
  location.hash = formatRoute(target, where);
}

/** Changes the target without notifying listeners: the same concept has a new address. */
export function replaceTarget(target) {
  history.replaceState(null, "", formatRoute(target));
}

export function onRouteChange(listener) {
  addEventListener("hashchange", listener);
}
