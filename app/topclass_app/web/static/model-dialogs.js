// Saves a concept's model, and starts a search from a registered model.

import { fetchJson, fetchResponse } from "./api.js";
import { confirmAction, openDialog, runInDialog } from "./dialog.js";
import { $, createElement, createIcon, downloadBlob, pickFiles } from "./dom.js";
import { showNotice } from "./notices.js";
import { navigate } from "./route.js";

export function openSaveModelDialog(concept) {
  const dialog = $("#save-model-dialog");

  async function onSubmit(action, signal) {
    const name = $("input", dialog).value.trim();
    if (action === "save" && !name) throw new Error("Enter a name for the model.");
    await concept.save();
    const file = await (await fetchResponse(`${concept.path}/model`, { signal })).blob();
    if (action === "save") return registerModel(name, file, signal);
    downloadBlob(file, `${name || concept.name}.json`);
    return true;
  }

  return openDialog(dialog, { onSubmit });
}

/** Returns whether the model was registered. POST refuses a name that is in use; PUT replaces its model. */
async function registerModel(name, file, signal) {
  let isRegistered = false;
  async function sendModel(method) {
    await fetchJson(`models/${encodeURIComponent(name)}`, { method, body: file, signal });
    isRegistered = true;
    showNotice(`Saved the model as “${name}”.`);
  }

  try {
    await sendModel("POST");
  } catch (error) {
    if (error.code !== "conflict") throw error;
    await confirmAction({
      title: `Replace the model “${name}”?`,
      message: "A model with this name exists. Everything that uses the name will get the new model.",
      buttonText: "Replace model",
      onConfirm: () => sendModel("PUT"),
    });
  }
  return isRegistered;
}

export function openModelListDialog() {
  const dialog = $("#model-list-dialog");

  async function onOpen(signal) {
    $("#open-model-file").onclick = () => runInDialog(dialog, () => openModelFile(signal));
    const { models } = await fetchJson("models", { signal });
    const createItem = (name) => createElement("li", {}, createElement("button", { value: name }, createIcon("model"), name));
    $("ul", dialog).replaceChildren(...models.map(createItem));
    $(".placeholder", dialog).hidden = models.length > 0;
  }

  async function openModelFile(signal) {
    const [file] = await pickFiles();
    if (!file) return;
    const { name } = await fetchJson(`models?${new URLSearchParams({ name: file.name })}`, { body: file, signal });
    showNotice(`Saved the model as “${name}”.`);
    navigate({ model: name });
    dialog.close();
  }

  return openDialog(dialog, { onOpen, onSubmit: (model) => navigate({ model }) });
}
