// The menu of the open concept.

import { fetchResponse } from "./api.js";
import { confirmAction, promptText } from "./dialog.js";
import { $, $$, downloadBlob, pickFiles, pickImages } from "./dom.js";
import { addExampleImages } from "./examples.js";
import { formatCount } from "./format.js";
import { openIdDialog } from "./id-dialog.js";
import { openSaveModelDialog } from "./model-dialogs.js";
import { reportErrors, showNotice } from "./notices.js";
import { navigate } from "./route.js";
import { statusMonitor } from "./status.js";

const ACTIONS = {
  rename: ({ concept }) =>
    promptText({
      title: "Rename the concept",
      label: "Name",
      value: concept.name,
      onSubmit: (name) => concept.update({ name }),
    }),
  text: (workspace) =>
    promptText({
      title: "Describe the concept",
      label: "A phrase, which is combined with your labels",
      value: workspace.concept.text ?? "",
      isRequired: false,
      onSubmit: async (text) => {
        await workspace.concept.update({ text: text || null });
        workspace.restartView();
      },
    }),
  example: async (workspace) => addExampleImages(workspace, await pickImages()),
  ids: openIdDialog,
  import: importLabels,
  download: downloadLabels,
  model: ({ concept }) => openSaveModelDialog(concept),
  delete: deleteConcept,
};

export function connectConceptMenu(workspace) {
  const menu = $("#concept-menu");
  menu.addEventListener("beforetoggle", () => {
    $("[value=text]", menu).hidden = !statusMonitor.current.takes_text;
    $("[value=example]", menu).hidden = !statusMonitor.current.takes_images;
    $("[value=model]", menu).disabled = !workspace.concept.canTrain;
  });
  for (const button of $$("button", menu)) {
    button.onclick = reportErrors(async () => {
      menu.hidePopover();
      await ACTIONS[button.value](workspace);
    });
  }
}

async function importLabels(workspace) {
  const { concept } = workspace;
  const [file] = await pickFiles();
  if (!file) return;
  await concept.importLabels(file);
  showNotice(`Imported the labels in ${file.name}.`);
  workspace.restartView();
}

async function downloadLabels({ concept }) {
  await concept.save();
  const response = await fetchResponse(`${concept.path}/labels.csv`);
  downloadBlob(await response.blob(), `${concept.name}-labels.csv`);
}

function deleteConcept({ concept }) {
  const labels = formatCount(concept.countLabels(true) + concept.countLabels(false), "label");
  return confirmAction({
    title: `Delete “${concept.name}”?`,
    message: `This deletes its ${labels} for everyone, and cannot be undone. The images stay in the collection.`,
    buttonText: "Delete concept",
    onConfirm: async () => {
      await concept.delete();
      navigate({});
    },
  });
}
