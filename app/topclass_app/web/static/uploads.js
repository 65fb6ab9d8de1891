// Adds image files to the collection, and reports the outcome for all of them.

import { fetchJson } from "./api.js";
import { $, createElement, guardUnload } from "./dom.js";
import { formatNumber } from "./format.js";
import { statusMonitor } from "./status.js";

// Browsers open six connections to a host. Two stay free for labels and the status.
const MAX_CONCURRENT_UPLOADS = 4;

const panel = $("#uploads");
const queue = [];
let activeCount = 0;
let totals = null;

guardUnload(() => activeCount > 0);
$("#uploads-stop").onclick = () => {
  totals.cancelled += queue.splice(0).length;
  renderProgress();
};
$("#uploads-close").onclick = () => {
  panel.hidden = true;
};

/** Queues `files`. The totals accumulate until the user closes the report. */
export function uploadImages(files) {
  if (!files.length) return;
  if (panel.hidden) {
    totals = { added: 0, present: 0, refused: 0, cancelled: 0 };
    $("ul", panel).replaceChildren();
    panel.hidden = false;
  }
  for (const file of files) queue.push(file);
  while (queue.length && activeCount < MAX_CONCURRENT_UPLOADS) drainQueue();
}

async function drainQueue() {
  activeCount += 1;
  while (queue.length) {
    const file = queue.shift();
    renderProgress();
    await uploadFile(file);
  }
  activeCount -= 1;
  renderProgress();
  if (activeCount === 0) statusMonitor.refresh();
}

async function uploadFile(file) {
  try {
    const query = new URLSearchParams({ name: file.name, wait: false });
    const { is_new: isNew } = await fetchJson(`images?${query}`, { body: file });
    totals[isNew ? "added" : "present"] += 1;
  } catch (error) {
    totals.refused += 1;
    $("ul", panel).append(createElement("li", {}, createElement("strong", {}, file.name), ` ${error.message}`));
  }
}

function renderProgress() {
  const { added, present, refused, cancelled } = totals;
  const doneCount = added + present + refused + cancelled;
  const totalCount = doneCount + activeCount + queue.length;
  const outcomes = Object.entries({ added, "already present": present, refused, cancelled })
    .filter(([outcome, count]) => count > 0 || outcome === "added")
    .map(([outcome, count]) => `${formatNumber(count)} ${outcome}`);
  const isActive = activeCount > 0;
  $("h2", panel).textContent = isActive ? `Adding images: ${doneCount} of ${totalCount}` : "Upload finished";
  $("p", panel).textContent = outcomes.join(", ");
  Object.assign($("progress", panel), { max: totalCount, value: doneCount, hidden: !isActive });
  $("#uploads-stop").hidden = !isActive;
  $("#uploads-close").hidden = isActive;
}
