// Performs the actions on a row other than labelling it.

import { fetchJson } from "./api.js";
import { Concept } from "./concept.js";
import { openDetailsDialog } from "./details-dialog.js";
import { confirmAction } from "./dialog.js";
import { getBaseName, getFileStem } from "./format.js";
import { showError, showNotice } from "./notices.js";
import { navigate } from "./route.js";
import { statusMonitor } from "./status.js";

const ACTIONS = {
  open: (row, workspace) => openDetailsDialog(row, workspace.concept, (action) => runRowAction(action, row, workspace)),
  yes: (row, workspace) => workspace.labelRows([row], true),
  no: (row, workspace) => workspace.labelRows([row], false),
  similar: startFromRow,
  remove: removeRow,
  "remove-example": removeExample,
};

export async function runRowAction(action, row, workspace) {
  try {
    await ACTIONS[action](row, workspace);
  } catch (error) {
    showError(error);
  }
}

async function startFromRow({ id }, workspace) {
  const concept = new Concept({ name: `Like ${getFileStem(id)}` });
  workspace.grid.isLoading = true; // a second click would create a second concept
  try {
    await concept.setLabels(new Map([[id, true]]));
  } finally {
    workspace.grid.isLoading = false;
  }
  navigate({ concept: concept.name });
}

function removeRow(row, workspace) {
  return confirmAction({
    title: `Remove ${getBaseName(row.id)}?`,
    message: "This removes the row from the collection for everyone. Its image file is not deleted.",
    buttonText: "Remove row",
    onConfirm: async () => {
      await fetchJson("rows/delete", { body: { ids: [row.id] } });
      workspace.grid.markDeleted(row);
      showNotice(`Removed ${getBaseName(row.id)}.`);
      statusMonitor.refresh();
    },
  });
}

function removeExample({ exampleKey }, workspace) {
  return confirmAction({
    title: "Remove this example?",
    message: "It is not in the collection, so to use it again you need its file.",
    buttonText: "Remove example",
    onConfirm: async () => {
      await workspace.concept.removeExample(exampleKey);
      workspace.restartView();
    },
  });
}
