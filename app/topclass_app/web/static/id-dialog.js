// Labels rows by pasted ids. The server parses the text, with the reader that the command line uses.

import { fetchJson } from "./api.js";
import { Concept } from "./concept.js";
import { openDialog } from "./dialog.js";
import { $ } from "./dom.js";
import { formatCount } from "./format.js";
import { showNotice } from "./notices.js";
import { navigate } from "./route.js";

/** Labels the pasted ids in the open concept, or in a new one on the start screen. */
export function openIdDialog(workspace) {
  const dialog = $("#id-dialog");
  const textArea = $("textarea", dialog);
  const concept = workspace.concept ?? new Concept({ name: "Pasted ids" });
  $("h2", dialog).textContent = workspace.concept ? `Label ids in “${concept.name}”` : "Start a concept from ids";

  async function onSubmit(answer, signal) {
    const { ids, unknown_ids: unknownIds } = await fetchJson("rows/parse-ids", {
      body: new Blob([textArea.value]),
      signal,
    });
    if (ids.length) {
      await concept.setLabels(new Map(ids.map((id) => [id, answer === "yes"])));
      if (concept === workspace.concept) workspace.restartView();
      else navigate({ concept: concept.name });
    }
    const summary = `Labelled ${formatCount(ids.length, "image")} ${answer}.`;
    if (unknownIds.length) {
      textArea.value = unknownIds.join("\n");
      throw new Error(`${summary} The collection does not have the ${formatCount(unknownIds.length, "id")} above.`);
    }
    showNotice(summary);
  }

  return openDialog(dialog, { onSubmit });
}
