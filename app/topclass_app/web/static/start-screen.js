// The search box, and the other ways to start a concept.

import { findConceptByText } from "./concept-list.js";
import { $, pickImages } from "./dom.js";
import { startFromImages } from "./examples.js";
import { openIdDialog } from "./id-dialog.js";
import { openModelListDialog } from "./model-dialogs.js";
import { navigate, onRouteChange } from "./route.js";
import { statusMonitor } from "./status.js";

export function connectStartScreen(workspace) {
  $("#search").onsubmit = (event) => {
    event.preventDefault();
    const text = $("#search input").value.trim();
    const concept = findConceptByText(text);
    if (text) navigate(concept ? { concept } : { text });
  };
  $("#start-image").onclick = async () => startFromImages(await pickImages());
  $("#start-ids").onclick = () => openIdDialog(workspace);
  $("#start-model").onclick = openModelListDialog;
  statusMonitor.addEventListener("update", renderCapabilities);
  renderCapabilities();
  onRouteChange(focusSearchBox);
  focusSearchBox();
}

/** Does nothing while the box is hidden, or on a touch screen, where the focus would open a keyboard. */
function focusSearchBox() {
  if (!matchMedia("(pointer: fine)").matches) return;
  $("#search input").focus();
  $("#search input").select();
}

function renderCapabilities() {
  const { takes_text: takesText, takes_images: takesImages, describer } = statusMonitor.current;
  for (const control of $("#search").elements) control.disabled = !takesText;
  $("#start-image").hidden = !takesImages;
  $("#add-images").hidden = !takesImages;
  $("#search input").placeholder = takesText ? "a dog on a beach" : "Text search is not available";
  $("#search-hint").textContent = describeSearch(takesText, takesImages, describer);
}

function describeSearch(takesText, takesImages, describer) {
  if (takesText) return "Describe it, answer yes or no for a few images, then export every match.";
  if (statusMonitor.isEmpty) return "Add some images first.";
  if (!takesImages) return "These vectors were computed elsewhere, so start from a row below, from ids or from a model.";
  return `The ${describer} describer cannot read text, so start from an image: your own, or one below.`;
}
