// Uses image files as positive examples of a concept. They are not added to the collection.

import { fetchJson } from "./api.js";
import { Concept } from "./concept.js";
import { formatCount, getFileStem } from "./format.js";
import { showError, showNotice } from "./notices.js";
import { navigate } from "./route.js";

/** Opens a new concept whose only examples are `files`. */
export async function startFromImages(files) {
  if (!files.length) return;
  const concept = new Concept({ name: `Like ${getFileStem(files[0].name)}` });
  if (await addFiles(concept, files)) navigate({ concept: concept.name });
}

/** Adds `files` to the examples of the open concept. */
export async function addExampleImages(workspace, files) {
  const { concept } = workspace;
  const addedCount = await addFiles(concept, files);
  if (!addedCount) return;
  showNotice(`Added ${formatCount(addedCount, "example")} to “${concept.name}”.`);
  workspace.restartView();
}

async function addFiles(concept, files) {
  let addedCount = 0;
  document.body.classList.add("busy");
  for (const file of files) {
    try {
      await concept.addExample(await fetchJson("describe", { body: file }));
      addedCount += 1;
    } catch (error) {
      showError(new Error(`${file.name}: ${error.message}`));
    }
  }
  document.body.classList.remove("busy");
  return addedCount;
}
