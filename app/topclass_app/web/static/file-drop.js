// Receives dropped and pasted image files, and asks what they are for unless the collection is empty.

import { openDialog } from "./dialog.js";
import { $ } from "./dom.js";
import { addExampleImages, startFromImages } from "./examples.js";
import { formatCount } from "./format.js";
import { showError, showNotice } from "./notices.js";
import { statusMonitor } from "./status.js";
import { uploadImages } from "./uploads.js";

export function connectFileDrop(workspace) {
  addEventListener("paste", ({ clipboardData, target }) => {
    // Cells copied from a spreadsheet carry an image of themselves besides their text.
    const isTextPaste = target.matches("input, textarea") && clipboardData.types.includes("text/plain");
    if (!isTextPaste) receiveFiles(workspace, [...clipboardData.files]);
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") receiveDrop(workspace, event.dataTransfer).catch(showError);
    });
  }
}

async function receiveDrop(workspace, { items }) {
  const files = [...items].map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? listFiles(entry) : (item.getAsFile() ?? []);
  });
  receiveFiles(workspace, (await Promise.all(files)).flat());
}

/** Returns the files at or under a FileSystemEntry, except hidden ones. */
async function listFiles(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const files = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return files.flat();
    files.push(...(await Promise.all(batch.map(listFiles))));
  }
}

function receiveFiles(workspace, files) {
  if (!files.length || $("dialog[open]")) return;
  if (!statusMonitor.current.takes_images) showNotice("This collection has no describer, so it cannot use images.");
  else if (statusMonitor.isEmpty) uploadImages(files);
  else openDropDialog(workspace, files);
}

function openDropDialog(workspace, files) {
  const dialog = $("#drop-dialog");
  const actions = {
    search: () => startFromImages(files),
    example: () => addExampleImages(workspace, files),
    upload: () => uploadImages(files),
  };
  $("h2", dialog).textContent = `Use ${formatCount(files.length, "image")} to…`;
  $("[value=example]", dialog).hidden = workspace.concept === null;
  $("[value=example] span", dialog).textContent = `Add examples to “${workspace.concept?.name}”`;
  openDialog(dialog, { onSubmit: (action) => actions[action]() });
}
