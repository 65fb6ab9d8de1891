// Offers to import the labels that topclass 0.1 kept in localStorage.
//
// The stored value is {marks, model, where}. A mark is {id, right, picture}, with a `vector` if its image is
// outside the collection. The key has the collection's path, not its identity, so the user decides.

import { fetchJson, parseJson } from "./api.js";
import { Concept } from "./concept.js";
import { confirmAction, openDialog } from "./dialog.js";
import { $ } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { navigate } from "./route.js";
import { statusMonitor } from "./status.js";

export function offerBrowserLabels() {
  const key = `topclass:${statusMonitor.current.name}`;
  const state = readState(key);
  if (!state?.marks?.length) return;
  const dialog = $("#import-dialog");
  const concept = new Concept({ name: "" });
  const examples = state.marks.filter((mark) => mark.vector);
  const labels = new Map(state.marks.filter((mark) => !mark.vector).map(({ id, right }) => [id, right]));

  async function onOpen(signal) {
    const positiveCount = state.marks.filter((mark) => mark.right).length;
    const counts = `${formatNumber(positiveCount)} yes, ${formatNumber(state.marks.length - positiveCount)} no`;
    const modelNote = state.model ? ` They refined the model “${state.model}”, which stays under Saved model.` : "";
    $("#import-summary").textContent = `This browser has ${formatCount(state.marks.length, "label")} (${counts}).${modelNote}`;
    const { rows } = await fetchJson("rows/find", { body: { ids: [...labels.keys()] }, signal });
    const missingCount = labels.size - rows.length;
    $(".warning", dialog).textContent = missingCount
      ? `This collection lacks ${formatCount(missingCount, "labelled image")}, so they may belong to another one.`
      : "";
  }

  async function importLabels() {
    if (readState(key) === null) throw new Error("Another tab has already imported or discarded these labels.");
    if (!concept.isStored) concept.name = $("input", dialog).value;
    await concept.setLabels(labels);
    for (const { vector, picture, right } of examples) await concept.addExample({ vector, picture, label: right });
    localStorage.removeItem(key);
    navigate({ concept: concept.name }, state.where ?? {});
  }

  async function discardLabels() {
    await confirmAction({
      title: "Discard these labels?",
      message: "They exist only in this browser, and cannot be recovered.",
      buttonText: "Discard labels",
      onConfirm: () => localStorage.removeItem(key),
    });
    return readState(key) === null;
  }

  openDialog(dialog, { onOpen, onSubmit: (action) => (action === "import" ? importLabels() : discardLabels()) });
}

function readState(key) {
  try {
    return parseJson(localStorage.getItem(key));
  } catch {
    return null; // storage is disabled, or the value is not JSON
  }
}
