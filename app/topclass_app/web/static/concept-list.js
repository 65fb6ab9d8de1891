// Shows the collection's concepts with their label counts.

import { fetchJson, LatestRequest } from "./api.js";
import { $, createElement, createIcon } from "./dom.js";
import { formatNumber } from "./format.js";
import { formatRoute, getTarget } from "./route.js";

const latestRequest = new LatestRequest();
let summaries = [];
let renderedState = null;

export async function refreshConceptList() {
  try {
    summaries = (await fetchJson("concepts", { signal: latestRequest.start() })).concepts;
  } catch {
    return; // the status monitor reports the outage, and the list is refreshed when it ends
  }
  // An unchanged list keeps its elements, and with them the focus.
  const state = JSON.stringify([summaries, location.hash]);
  if (state === renderedState) return;
  renderedState = state;
  $("#concept-list").replaceChildren(...summaries.map(createListItem));
  $("#no-concepts").hidden = summaries.length > 0;
}

/** Returns the name of a concept whose text is `text`, or undefined. */
export function findConceptByText(text) {
  return summaries.find((summary) => summary.text?.toLowerCase() === text.toLowerCase())?.name;
}

function createListItem({ name, positive_count: positives, negative_count: negatives, example_count: examples }) {
  const link = createElement(
    "a",
    { href: formatRoute({ concept: name }), title: name, ariaCurrent: name === getTarget().concept ? "page" : null },
    createElement("span", { className: "name", dir: "auto" }, name),
    examples > 0 && createCount(examples, "image", "example images"),
    createCount(positives, "check", "labelled yes"),
    createCount(negatives, "cross", "labelled no"),
  );
  return createElement("li", {}, link);
}

function createCount(count, iconName, description) {
  const properties = { className: `count ${iconName}`, role: "img", title: `${count} ${description}` };
  return createElement("span", properties, createIcon(iconName), formatNumber(count));
}
